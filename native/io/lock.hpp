// The store's lock, and the record of who is alive.
//
// Each process that has the store open holds a byte-range lock at a random offset, its number, which
// the kernel drops when it dies. The store's lock is one shared word that holds the owner's number.
// So taking it needs no system call, and a waiter takes it over from a dead owner. Every change made
// under it is published by one atomic store, so that the next owner has nothing to undo.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/bytes.hpp"

namespace stepwell {

constexpr u32 MAX_USER = (1u << 31) - 1;

// Byte 0, the gate, lets one process at a time open or close the store.
bool try_gate(int fd, bool writable);
void release_gate(int fd);

class Lock {
public:
    // A user with a private copy of the word stays unseen: it keeps no shared state alive.
    Lock(int fd, std::atomic<u64>& word, bool unseen) : fd_(fd), word_(word), unseen_(unseen) { enrol(fd); }

    bool try_acquire();
    // Calls `waiting(owner's pid)` about every 50 ms; it may throw to give up.
    void acquire(const std::function<void(u32)>& waiting);
    void release();
    bool held() const { return thread_.load(std::memory_order_relaxed) == std::this_thread::get_id(); }
    bool held_by_any_thread() const { return thread_.load(std::memory_order_relaxed) != std::thread::id(); }

    u32 user() const { return user_; }
    bool alive(u32 user) const;
    bool alone() const;
    // In a forked child: becomes a user of its own, which keeps nothing of its parent alive.
    void after_fork();
    // Until a child has done that, it shares its parent's locks, and `alone` would overlook it.
    void part_from_children();

private:
    void enrol(int fd);
    bool take(u64 expected);

    int fd_;
    std::atomic<u64>& word_;
    bool unseen_;
    u32 user_ = 0;
    u64 owned_word_ = 0;
    std::atomic<std::thread::id> thread_{};
    int depth_ = 0;
};

}  // namespace stepwell
