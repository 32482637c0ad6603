#include "io/lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <random>

#include "base/clock.hpp"
#include "io/faults.hpp"

namespace stepwell {
namespace {

// Locks of the open file description survive a stray open and close of the file, as by a backup.
#ifdef __linux__
constexpr int SET_LOCK = F_OFD_SETLK, GET_LOCK = F_OFD_GETLK;
#else
constexpr int SET_LOCK = F_SETLK, GET_LOCK = F_GETLK;
#endif

struct flock range(short type, u64 start, u64 size) {
    struct flock lock{};
    lock.l_type = type;
    lock.l_whence = SEEK_SET;
    lock.l_start = off_t(start);
    lock.l_len = off_t(size);
    return lock;
}

// The bytes that are locked. Writers' numbers are their own offsets.
constexpr u64 GATE = 0, MAX_USER = (u64(1) << 31) - 1;
constexpr u64 READERS = u64(1) << 32;    // plus a reader's number
constexpr u64 PAUSES = u64(2) << 32;     // plus the pid of a reader that pauses the writers
constexpr u64 FORMAT_2 = u64(4) << 32;   // plus the offset of the lock of a user that knows format 2
constexpr u64 ABANDONED = u64(1) << 40;  // plus a writer's number and turn

// The word holds its owner's number in the top half. Below it are these.
constexpr u64 YIELDING = u64(1) << 31, PID = (1 << 22) - 1;
constexpr int TURN_SHIFT = 22;

// Milliseconds between a writer's looks for readers.
constexpr u64 LOOK_EVERY = 10;

[[noreturn]] void lock_failed() {
    const bool unsupported = errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP || errno == EINVAL;
    throw Failure{unsupported ? "no locks" : "io", errno, "lock"};
}

bool set_lock(int fd, short type, u64 at, u64 size = 1) {
    struct flock lock = range(type, at, size);
    if (fcntl(fd, SET_LOCK, &lock) == 0) return true;
    if (errno == EAGAIN || errno == EACCES) return false;
    lock_failed();
}

// For a release, which has nobody to report to.
void set_lock_quietly(int fd, short type, u64 at, u64 size = 1) {
    struct flock lock = range(type, at, size);
    fcntl(fd, SET_LOCK, &lock);
}

// Where some other process's lock in this range begins, or 0.
u64 find_lock(int fd, u64 start, u64 size) {
    struct flock lock = range(F_WRLCK, start, size);
    if (fcntl(fd, GET_LOCK, &lock) != 0) lock_failed();
    return lock.l_type == F_UNLCK ? 0 : std::max<u64>(start, lock.l_start);
}

// Whether a user in this range lacks its twin among those that know format 2. Each is found on its own.
bool has_user_without_twin(int fd, u64 start, u64 end) {
    const u64 user = start < end ? find_lock(fd, start, end - start) : 0;
    return user && (!find_lock(fd, FORMAT_2 + user, 1) || has_user_without_twin(fd, start, user) ||
                    has_user_without_twin(fd, user + 1, end));
}

u32 user_of(u64 word) { return u32(word >> 32); }
u8 turn_of(u64 word) { return u8(word >> TURN_SHIFT); }

#ifdef __linux__
// A new open file description of the same file, or -1.
int reopen(int fd) {
    return open(("/proc/self/fd/" + std::to_string(fd)).c_str(), (fcntl(fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
}
#endif

}  // namespace

// Paces a wait: it yields at first, and then sleeps ever longer.
class Lock::Wait {
public:
    // Returns false when it is time to tell the caller who is in the way.
    bool go_on() {
        if (round_ < 2)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(std::chrono::microseconds(10 * round_));
        round_ = std::min(round_ + 1, 50);
        return std::chrono::steady_clock::now() - reported_ < std::chrono::milliseconds(50);
    }
    void reported() { reported_ = std::chrono::steady_clock::now(); }

private:
    int round_ = 0;
    std::chrono::steady_clock::time_point reported_ = std::chrono::steady_clock::now();
};

bool try_gate(int fd, bool writable) { return set_lock(fd, writable ? F_WRLCK : F_RDLCK, GATE); }
void release_gate(int fd) { set_lock_quietly(fd, F_UNLCK, GATE); }

Lock::Lock(int fd, std::atomic<u64>& shared_word, bool readonly)
    : fd_(fd), readonly_(readonly), shared_word_(shared_word), word_(readonly ? own_word_ : shared_word) {
    enrol(fd);
    // After this long, no writer takes the word without having seen the new reader.
    if (readonly && has_other_writers())
        std::this_thread::sleep_for(std::chrono::milliseconds(LOOK_EVERY + CLOCK_TICK + 1));
}

void Lock::enrol(int fd) {
    pid_ = u32(getpid()) & PID;
    next_look_ = 0;
    if (readonly_) {
        // These locks are shared, so two readers that choose at once must notice afterwards.
        for (user_ = 1; !set_lock(fd, F_RDLCK, READERS + user_) || find_lock(fd, READERS + user_, 1); ++user_) {
            if (user_ > 1 << 16) throw Failure{"io", EAGAIN, "lock"};
            set_lock(fd, F_UNLCK, READERS + user_);
        }
        set_lock(fd, F_RDLCK, FORMAT_2 + READERS + user_);
        return;
    }
    std::random_device entropy;
    do user_ = entropy() & MAX_USER;
    while (!user_ || find_lock(fd, user_, 1) || !set_lock(fd, F_RDLCK, user_));
    set_lock(fd, F_RDLCK, FORMAT_2 + user_);
}

void Lock::after_fork() {
    thread_ = std::thread::id();
    depth_ = 0;
    own_word_ = 0;
#ifdef __linux__
    const int own = reopen(fd_);
    if (own < 0) throw Failure{"io", errno, "reopen"};
    enrol(own);
    dup3(own, fd_, O_CLOEXEC);
    close(own);
#else
    enrol(fd_);
#endif
}

void Lock::part_from_children() {
#ifdef __linux__
    // Closing must work with no descriptor to spare.
    const int own = reopen(fd_);
    if (own < 0) return;
    set_lock_quietly(own, F_RDLCK, FORMAT_2 + user_);
    if (struct flock lock = range(F_RDLCK, user_, 1); fcntl(own, SET_LOCK, &lock) == 0) dup3(own, fd_, O_CLOEXEC);
    close(own);
#else
    // Here, closing any descriptor of the file has dropped all of the process's locks on it.
    set_lock_quietly(fd_, F_RDLCK, FORMAT_2 + user_);
    set_lock_quietly(fd_, F_RDLCK, user_);
#endif
}

bool Lock::alive(u32 writer) const {
    return (writer == user_ && !readonly_) || (writer && writer <= MAX_USER && find_lock(fd_, writer, 1));
}
bool Lock::has_other_writers() const { return find_lock(fd_, 1, MAX_USER); }
bool Lock::has_other_readers() const { return find_lock(fd_, READERS, MAX_USER); }

bool Lock::has_older_users() const {
    // A user that is just coming or going has only one of its two locks for a moment.
    for (int look = 0; look < 20; ++look, std::this_thread::sleep_for(std::chrono::milliseconds(25)))
        if (!has_user_without_twin(fd_, 1, READERS + MAX_USER)) return false;
    return true;
}

u64 Lock::owned_word() const {
    return u64(user_) << 32 | u64(turn_.load(std::memory_order_relaxed)) << TURN_SHIFT | pid_;
}

// Of the shared word.
bool Lock::is_abandoned(u64 word) const {
    if (!alive(user_of(word))) return true;
    if (user_of(word) == user_ && !readonly_) return turn_of(word) != turn_;
    return find_lock(fd_, ABANDONED + (u64(user_of(word)) << 8 | turn_of(word)), 1);
}

bool Lock::take_word(u64 expected) {
    bool taken = false;
    write_or_fail([&] { taken = word_.compare_exchange_strong(expected, owned_word()); });
    return taken;
}

void Lock::drop_word() {
    if (readonly_) set_lock_quietly(fd_, F_UNLCK, PAUSES + pid_);
    if (try_write([&] { word_.store(0, std::memory_order_release); })) return;
    const u64 marks = ABANDONED + (u64(user_) << 8);
    set_lock_quietly(fd_, F_UNLCK, marks, 256);
    set_lock_quietly(fd_, F_RDLCK, marks + turn_);
    ++turn_;
}

u32 Lock::pausing_reader() {
    if (const u64 now = milliseconds_now(); now >= next_look_) {
        has_readers_ = has_other_readers();
        next_look_ = now + LOOK_EVERY;
    }
    const u64 pause = has_readers_ ? find_lock(fd_, PAUSES, PID + 1) : 0;
    return pause ? std::max<u32>(1, u32(pause - PAUSES)) : 0;
}

u32 Lock::yield_to_readers(Wait* wait) {
    // A reader that saw the mark may have begun, so the last look comes after the mark is gone.
    while (u32 reader = pausing_reader()) {
        if (!wait) return reader;
        write_or_fail([&] { word_ = owned_word() | YIELDING; });
        while ((reader = pausing_reader()))
            if (!wait->go_on()) return reader;
        write_or_fail([&] { word_ = owned_word(); });
    }
    return 0;
}

u32 Lock::pause_writers(Wait* wait) {
    // Waits while a live writer has the word, and is yielding or isn't.
    const auto wait_while = [&](bool yielding) -> u32 {
        for (u64 word; (word = shared_word_) && bool(word & YIELDING) == yielding && !is_abandoned(word);)
            if (!wait || !wait->go_on()) return std::max<u32>(1, word & PID);
        return 0;
    };
    // A writer that already waits for readers goes first, or they could keep it waiting for ever.
    if (const u32 writer = wait_while(/*yielding=*/true)) return writer;
    if (!set_lock(fd_, F_RDLCK, PAUSES + pid_)) throw Failure{"io", EAGAIN, "lock"};
    return wait_while(/*yielding=*/false);
}

u32 Lock::settle_with_other_side(Wait* wait) {
    try {
        const u32 in_the_way = readonly_ ? pause_writers(wait) : yield_to_readers(wait);
        if (in_the_way) drop_word();
        return in_the_way;
    } catch (...) {
        drop_word();
        throw;
    }
}

void Lock::own() {
    thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    depth_ = 1;
}

bool Lock::try_acquire() {
    if (held()) {
        ++depth_;
        return true;
    }
    if (!take_word(0) || settle_with_other_side(nullptr)) return false;
    own();
    return true;
}

void Lock::acquire(const std::function<void(u32)>& waiting) {
    for (Wait wait;;) {
        for (int spin = 0; spin < 4000 && word_.load(std::memory_order_relaxed);) ++spin;
        const u64 word = word_.load();
        u32 in_the_way = word & PID;
        if ((!word || (!readonly_ && is_abandoned(word))) && take_word(word)) {
            if (!(in_the_way = settle_with_other_side(&wait))) return own();
        } else if (wait.go_on()) {
            continue;
        }
        // Nothing is held here, since a signal handler may run.
        waiting(in_the_way);
        wait.reported();
    }
}

void Lock::release() {
    if (!held() || --depth_) return;
    thread_.store(std::thread::id(), std::memory_order_relaxed);
    drop_word();
}

}  // namespace stepwell
