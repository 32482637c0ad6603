// Preloaded into a test's process, to let Python see and fail each call that changes a file, and pose as another host.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/types.h>
#include <time.h>

// Returns 0 to let the call through, an errno to fail it, or minus the bytes that a write may take.
typedef long (*Hook)(const char* call, int fd, long offset, long size);

static Hook hook;
static __thread int inside;

void set_hook(Hook wanted) { hook = wanted; }

// The kernel's timer strikes at any instruction, which a parent on a busy machine couldn't aim for.
int kill_after(long nanoseconds) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value = {nanoseconds / 1000000000, nanoseconds % 1000000000}};
    timer_t timer;
    return timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &when, 0);
}

static long ask(const char* call, int fd, long offset, long size) {
    if (!hook || inside) return 0;
    inside = 1;
    const long verdict = hook(call, fd, offset, size);
    inside = 0;
    return verdict;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define UNLESS(verdict, result) ((errno = (verdict)) ? -1 : (result))

// Python calls the names that end in 64, and the native module those that don't.
#define WRAP(n)                                                                      \
    ssize_t pwrite##n(int fd, const void* from, size_t size, off_t at) {             \
        const long verdict = ask("write", fd, at, size);                             \
        if (verdict < 0) return REAL(pwrite##n)(fd, from, -verdict, at);             \
        return UNLESS(verdict, REAL(pwrite##n)(fd, from, size, at));                 \
    }                                                                                \
    int posix_fallocate##n(int fd, off_t at, off_t size) {                           \
        const long verdict = ask("allocate", fd, at, size);                          \
        return verdict ? verdict : REAL(posix_fallocate##n)(fd, at, size);           \
    }                                                                                \
    int fallocate##n(int fd, int mode, off_t at, off_t size) {                       \
        return UNLESS(ask("punch", fd, at, size), REAL(fallocate##n)(fd, mode, at, size)); \
    }                                                                                \
    int ftruncate##n(int fd, off_t size) { return UNLESS(ask("resize", fd, 0, size), REAL(ftruncate##n)(fd, size)); }

WRAP()
WRAP(64)

int fsync(int fd) { return UNLESS(ask("sync", fd, 0, 0), REAL(fsync)(fd)); }
int fdatasync(int fd) { return UNLESS(ask("sync", fd, 0, 0), REAL(fdatasync)(fd)); }
int rename(const char* from, const char* to) { return UNLESS(ask("rename", -1, 0, 0), REAL(rename)(from, to)); }
int mkdir(const char* path, mode_t mode) { return UNLESS(ask("mkdir", -1, 0, 0), REAL(mkdir)(path, mode)); }

// Each host's byte-range locks lie in a range of their own. With a negative number, there are no locks.
static long lock_host;
// What this host writes through a mapping stays in its own cache.
static int keeps_mapped_writes;

void set_host(long locks, int cache) {
    lock_host = locks;
    keeps_mapped_writes = cache;
}

static int control(int (*real)(int, int, ...), int fd, int command, struct flock* lock) {
    if (!lock_host || (command != F_OFD_SETLK && command != F_OFD_GETLK)) return real(fd, command, lock);
    if (lock_host < 0) return UNLESS(ENOSYS, 0);
    lock->l_start += lock_host << 48;
    const int result = real(fd, command, lock);
    lock->l_start -= lock_host << 48;
    return result;
}

#define WRAP_FOR_HOSTS(n)                                                                        \
    int fcntl##n(int fd, int command, ...) {                                                     \
        va_list rest;                                                                            \
        va_start(rest, command);                                                                 \
        struct flock* argument = va_arg(rest, struct flock*);                                    \
        va_end(rest);                                                                            \
        return control(REAL(fcntl##n), fd, command, argument);                                   \
    }                                                                                            \
    void* mmap##n(void* where, size_t size, int protection, int flags, int fd, off_t at) {       \
        if (keeps_mapped_writes && fd >= 0 && protection & PROT_WRITE && flags & MAP_SHARED)     \
            flags ^= MAP_SHARED | MAP_PRIVATE;                                                   \
        return REAL(mmap##n)(where, size, protection, flags, fd, at);                            \
    }

WRAP_FOR_HOSTS()
WRAP_FOR_HOSTS(64)
