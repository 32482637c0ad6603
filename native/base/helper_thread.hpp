// A thread that joins in on a long read. It sleeps between reads, and nobody waits for it to wake.
#pragma once

#include <atomic>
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
    void wait_until_idle();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<State> state_{IDLE};
    const std::function<void()>* job_ = nullptr;
    std::exception_ptr error_;
    std::thread thread_;
};

}  // namespace stepwell
