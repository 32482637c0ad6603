#include "base/helper_thread.hpp"

#include <sched.h>
#include <signal.h>

#include <chrono>
#include <utility>

namespace stepwell {

size_t HelperThread::allowed_cores() {
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
    return std::thread::hardware_concurrency();
}

HelperThread::HelperThread() : thread_([this] { serve(); }) {}

HelperThread::~HelperThread() {
    announce(STOPPING);
    thread_.join();
}

void HelperThread::announce(State state) {
    std::unique_lock lock(mutex_);
    state_ = state;
    lock.unlock();
    changed_.notify_one();
}

void HelperThread::serve() {
    // A signal should interrupt one of Python's threads.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (true) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return state_ != IDLE; });
        lock.unlock();
        State state = OFFERED;
        if (!state_.compare_exchange_strong(state, WORKING)) {
            if (state == STOPPING) return;
            continue;
        }
        try {
            (*job_)();
        } catch (...) {
            error_ = std::current_exception();
        }
        announce(IDLE);
    }
}

void HelperThread::wait_until_idle() {
    State state = OFFERED;
    if (state_.compare_exchange_strong(state, IDLE)) return;
    // It is normally within a sample of done, which is sooner than a sleeper wakes.
    const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (state_ != IDLE && std::chrono::steady_clock::now() < until) continue;
    if (state_ == IDLE) return;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return state_ == IDLE; });
}

void HelperThread::offer(const std::function<void()>& job) {
    job_ = &job;
    announce(OFFERED);
}

std::exception_ptr HelperThread::withdraw() {
    wait_until_idle();
    return std::exchange(error_, nullptr);
}

}  // namespace stepwell
