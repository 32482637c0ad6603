// A thread that joins in on a long read. Nobody waits for it to wake. It sleeps between reads, unless they follow each
// other so closely that waking would cost more than waiting.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace stepwell {

class HelperThread {
public:
    // The cores that this thread may run on.
    static size_t allowed_cores();

    // Throws std::system_error if the system has no thread to give.
    HelperThread();
    ~HelperThread();

    // Has the thread run `job`, if it wakes before `withdraw`. The job must stay alive until then.
    void offer(const std::function<void()>& job);
    // Returns once the job isn't running and never will. Gives what it threw, if anything.
    std::exception_ptr withdraw();

private:
    enum State { IDLE, OFFERED, WORKING, STOPPING };

    void serve();
    void announce(State state);
    void wait_for_offer();
    void wait_until_idle();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<State> state_{IDLE};
    std::atomic<bool> expects_offer_{false};  // whether the last one came right after the one before
    std::chrono::steady_clock::time_point withdrawn_at_;
    const std::function<void()>* job_ = nullptr;
    std::exception_ptr error_;
    std::thread thread_;
};

}  // namespace stepwell
