#include "io/faults.hpp"

#include <setjmp.h>
#include <signal.h>

namespace stepwell {
namespace {

thread_local sigjmp_buf* volatile way_out = nullptr;
struct sigaction previous;

void on_bus_error(int number, siginfo_t* info, void*) {
    if (way_out) siglongjmp(*way_out, 1);
    sigaction(number, &previous, nullptr);
    // That handler may pass the signal back here, and the process must then end.
    previous = {};
    previous.sa_handler = SIG_DFL;
    // A fault happens again by itself.
    if (info->si_code <= 0) raise(number);
}

}  // namespace

void catch_write_faults() {
    struct sigaction current{}, ours{};
    sigaction(SIGBUS, nullptr, &current);
    if (current.sa_sigaction == on_bus_error) return;
    ours.sa_sigaction = on_bus_error;
    // The jump restores no signal mask, so the handler must not change it.
    ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    sigaction(SIGBUS, &ours, &previous);
    catching_write_faults = true;
}

bool run_catching_faults(void (*write)(void*), void* context) {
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
