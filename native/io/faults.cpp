#include "io/faults.hpp"

#include <setjmp.h>
#include <signal.h>

#include "base/clock.hpp"

namespace stepwell {
namespace {

thread_local sigjmp_buf* volatile way_out = nullptr;
struct sigaction previous;

// Milliseconds between looks whether another handler, such as `faulthandler`'s, has replaced ours.
constexpr u64 LOOK_EVERY = 10;
std::atomic<u64> next_look{0};

void on_bus_error(int number, siginfo_t* info, void*) {
    if (way_out) siglongjmp(*way_out, 1);
    sigaction(number, &previous, nullptr);
    // That handler may pass the signal back here, and the process must then end.
    previous = {};
    previous.sa_handler = SIG_DFL;
    // A fault happens again by itself.
    if (info->si_code <= 0) raise(number);
}

void keep_handler_in_place() {
    const u64 now = milliseconds_now();
    u64 due = next_look.load(std::memory_order_acquire);
    if (now < due || !next_look.compare_exchange_strong(due, now + LOOK_EVERY)) return;
    struct sigaction current{}, ours{};
    sigaction(SIGBUS, nullptr, &current);
    if (current.sa_sigaction == on_bus_error) return;
    ours.sa_sigaction = on_bus_error;
    // The jump restores no signal mask, so the handler must not change it.
    ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    sigaction(SIGBUS, &ours, &previous);
}

}  // namespace

void catch_write_faults() {
    next_look = 0;
    keep_handler_in_place();
    catching_write_faults = true;
}

bool run_catching_faults(void (*write)(void*), void* context) {
    keep_handler_in_place();
    sigjmp_buf here;
    if (sigsetjmp(here, /*savemask=*/0)) {
        way_out = nullptr;
        return false;
    }
    way_out = &here;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    write(context);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    way_out = nullptr;
    return true;
}

}  // namespace stepwell
