#include "base/helper_thread.hpp"

#include <sched.h>
#include <signal.h>

#include <utility>

namespace stepwell {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

// About what a sleep and a wake cost the two threads together.
constexpr microseconds SHORT_PAUSE(60);

// Returns whether `is_done` came true in time.
template <class Condition>
bool spin_until(Condition is_done, microseconds longest) {
    const auto until = steady_clock::now() + longest;
    while (!is_done())
        if (steady_clock::now() >= until) return false;
    return true;
}

}  // namespace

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
        wait_for_offer();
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

void HelperThread::wait_for_offer() {
    const auto is_wanted = [&] { return state_ != IDLE; };
    if (expects_offer_ && spin_until(is_wanted, SHORT_PAUSE)) return;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, is_wanted);
}

void HelperThread::wait_until_idle() {
    State state = OFFERED;
    if (state_.compare_exchange_strong(state, IDLE)) return;
    const auto is_idle = [&] { return state_ == IDLE; };
    // It is normally within a sample of done, which is sooner than a sleeper wakes.
    if (spin_until(is_idle, microseconds(200))) return;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, is_idle);
}

void HelperThread::offer(const std::function<void()>& job) {
    expects_offer_ = steady_clock::now() - withdrawn_at_ < SHORT_PAUSE;
    job_ = &job;
    announce(OFFERED);
}

std::exception_ptr HelperThread::withdraw() {
    wait_until_idle();
    withdrawn_at_ = steady_clock::now();
    return std::exchange(error_, nullptr);
}

}  // namespace stepwell
