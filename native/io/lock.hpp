// The store's lock, and the record of who is alive.
//
// Each process that has the store open for writing holds a byte-range lock at a random offset, its number, which
// the kernel drops when it dies. The store's lock is one shared word that holds the owner's number.
// So taking it needs no system call, and a waiter takes it over from a dead owner. Every change made
// under it is published by one atomic store, so that the next owner has nothing to undo.
//
// A reader may not write that word. It *pauses* the writers instead, by a byte-range lock, and waits for the word's
// owner to finish. A writer looks for readers every few milliseconds, and while there is one, it looks for a pause
// each time that it has taken the word. It then marks the word as *yielding* until the pause is over.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/bytes.hpp"

namespace stepwell {

// Byte 0, the gate, lets one process at a time open or close the store for writing.
bool try_gate(int fd, bool writable);
void release_gate(int fd);

class Lock {
public:
    Lock(int fd, std::atomic<u64>& shared_word, bool readonly);

    bool try_acquire();
    // Calls `waiting(owner's pid)` about every 50 ms; it may throw to give up.
    void acquire(const std::function<void(u32)>& waiting);
    void release();
    bool held() const { return thread_.load(std::memory_order_relaxed) == std::this_thread::get_id(); }
    bool held_once() const { return held() && depth_ == 1; }
    bool held_by_any_thread() const { return thread_.load(std::memory_order_relaxed) != std::thread::id(); }

    // A writer's number, or the lowest that no other reader had.
    u32 user() const { return user_; }
    bool alive(u32 writer) const;
    bool has_other_writers() const;
    bool has_other_readers() const;
    // Whether some process has the store open that can read only format 1.
    bool has_older_users() const;
    // In a forked child: becomes a user of its own, which keeps nothing of its parent alive.
    void after_fork();
    // In a parent: takes locks of its own, since a child that hasn't yet called `after_fork` shares the old ones, and
    // so wouldn't count as another user.
    void part_from_children();

private:
    class Wait;

    void enrol(int fd);
    u64 owned_word() const;
    bool is_abandoned(u64 word) const;
    bool take_word(u64 expected);
    void drop_word();
    // These return the pid that is in the way, or 0. Their caller has the word.
    u32 settle_with_other_side(Wait* wait);
    u32 pause_writers(Wait* wait);
    u32 yield_to_readers(Wait* wait);
    u32 pausing_reader();
    void own();

    int fd_;
    const bool readonly_;
    std::atomic<u64>& shared_word_;
    std::atomic<u64> own_word_{0};  // what a reader's threads take turns on
    std::atomic<u64>& word_;
    u32 user_ = 0, pid_ = 0;
    // Goes up when a full disk keeps the word from being cleared. A word with an earlier turn is abandoned.
    std::atomic<u8> turn_{0};
    std::atomic<std::thread::id> thread_{};
    int depth_ = 0;
    u64 next_look_ = 0;
    bool has_readers_ = false;
};

}  // namespace stepwell
