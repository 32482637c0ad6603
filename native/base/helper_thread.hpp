// A second thread that joins in on a long read. It sleeps between reads, and nobody waits for it to wake.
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
    // Whether this thread may run on more than one core.
    static bool has_a_core();

    // Throws std::system_error if the system has no thread to give.
    HelperThread();
    ~HelperThread();

    // Runs `ours` here, and `theirs` on the thread if that wakes before `ours` is done. Returns when
    // both are, and throws what either threw.
    void run(const std::function<void()>& ours, const std::function<void()>& theirs);

private:
    enum State { IDLE, OFFERED, WORKING, STOPPING };

    void serve();
    void announce(State state);
    void withdraw();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<State> state_{IDLE};
    const std::function<void()>* job_ = nullptr;
    std::exception_ptr error_;
    std::thread thread_;
};

}  // namespace stepwell
