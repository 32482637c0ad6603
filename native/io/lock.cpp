#include "io/lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <random>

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

bool set_lock(int fd, short type, u64 at) {
    struct flock lock = range(type, at, 1);
    if (fcntl(fd, SET_LOCK, &lock) == 0) return true;
    if (errno == EAGAIN || errno == EACCES) return false;
    throw Failure{"io", errno, "lock"};
}

bool locked_by_others(int fd, u64 start, u64 size) {
    struct flock lock = range(F_WRLCK, start, size);
    if (fcntl(fd, GET_LOCK, &lock) != 0) throw Failure{"io", errno, "lock"};
    return lock.l_type != F_UNLCK;
}

#ifdef __linux__
// A new open file description of the same file, or -1.
int reopen(int fd) {
    return open(("/proc/self/fd/" + std::to_string(fd)).c_str(), (fcntl(fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
}
#endif

}  // namespace

bool try_gate(int fd, bool writable) { return set_lock(fd, writable ? F_WRLCK : F_RDLCK, 0); }
void release_gate(int fd) { set_lock(fd, F_UNLCK, 0); }

void Lock::enrol(int fd) {
    std::random_device entropy;
    do user_ = entropy() & MAX_USER;
    while (!user_ || locked_by_others(fd, user_, 1) || !(unseen_ || set_lock(fd, F_RDLCK, user_)));
    owned_word_ = u64(user_) << 32 | u32(getpid());
}

void Lock::after_fork() {
    thread_ = std::thread::id();
    depth_ = 0;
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
    if (struct flock lock = range(F_RDLCK, user_, 1); fcntl(own, SET_LOCK, &lock) == 0) dup3(own, fd_, O_CLOEXEC);
    close(own);
#endif
}

bool Lock::alive(u32 user) const { return user == user_ || (user && locked_by_others(fd_, user, 1)); }
bool Lock::alone() const { return !locked_by_others(fd_, 1, MAX_USER); }

bool Lock::take(u64 expected) {
    if (!word_.compare_exchange_strong(expected, owned_word_, std::memory_order_acquire)) return false;
    thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    depth_ = 1;
    return true;
}

bool Lock::try_acquire() { return held() ? ++depth_ : take(0); }

void Lock::acquire(const std::function<void(u32)>& waiting) {
    using namespace std::chrono;
    auto reported = steady_clock::now();
    for (int round = 0;; round = std::min(round + 1, 50)) {
        for (int spin = 0; spin < 4000; ++spin)
            if (!word_.load(std::memory_order_relaxed) && take(0)) return;
        const u64 owner = word_.load();
        if (!alive(u32(owner >> 32)) && take(owner)) return;
        if (round < 2)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(microseconds(10 * round));
        if (steady_clock::now() - reported < milliseconds(50)) continue;
        waiting(u32(owner));
        reported = steady_clock::now();
    }
}

void Lock::release() {
    if (!held() || --depth_) return;
    thread_.store(std::thread::id(), std::memory_order_relaxed);
    word_.store(0, std::memory_order_release);
}

}  // namespace stepwell
