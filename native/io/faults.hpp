// Writes through a mapping that can't kill the process.
//
// On a copy-on-write filesystem, even a page that has a block needs a new one each time that it is dirtied. If the
// disk is full the kernel can only answer with SIGBUS, so a handler turns that into a failed write.
#pragma once

#include <atomic>
#include <cerrno>

#include "base/bytes.hpp"

namespace stepwell {

// Puts the handler in place, and keeps it there. Any SIGBUS that isn't ours goes to the one before.
void catch_write_faults();

inline std::atomic<bool> catching_write_faults{false};
bool run_catching_faults(void (*write)(void*), void* context);

// `write` must only store to memory. Returns false if it was cut short.
template <class Write>
bool try_write(Write write) {
    if (catching_write_faults.load(std::memory_order_relaxed))
        return run_catching_faults([](void* context) { (*static_cast<Write*>(context))(); }, &write);
    write();
    return true;
}

template <class Write>
void write_or_fail(Write write) {
    if (!try_write(write)) throw Failure{"io", ENOSPC, "write to"};
}

// A number in the heads file. A kill leaves the writes before and after it in their order.
template <class T>
struct SharedNumber {
    operator T() const { return value.load(std::memory_order_acquire); }
    void operator=(T number) {
        write_or_fail([&] { value.store(number, std::memory_order_release); });
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }

    std::atomic<T> value;
};

}  // namespace stepwell
