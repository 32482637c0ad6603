// Releasing the GIL, and calling Python, in a way that is safe for daemon threads.
//
// Once the interpreter is exiting, Python before 3.14 ends a thread that asks for the GIL by unwinding its stack. That
// aborts the process if it meets a destructor or a `catch (...)`. Such a thread sleeps for ever here, as it does
// in 3.14.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <utility>

namespace stepwell {

namespace nb = nanobind;

// `call` must be a call of Python's C interface, which throws nothing.
template <class Call>
__attribute__((noinline)) void or_sleep_for_ever(Call call) {
    struct Sleeper {
        ~Sleeper() {
            while (unwinding) pause();
        }
        bool unwinding = true;
    } sleeper;
    call();
    sleeper.unwinding = false;
}

inline thread_local PyThreadState* released_thread = nullptr;

inline void release_gil() { released_thread = PyEval_SaveThread(); }
inline void restore_gil() {
    or_sleep_for_ever([] { PyEval_RestoreThread(std::exchange(released_thread, nullptr)); });
}

// Work on more bytes than this is worth releasing the GIL for.
constexpr size_t LONG_WORK = 1 << 20;

// Releasing the GIL costs little, but getting it back from a busy thread costs milliseconds.
class ReleaseIf {
public:
    explicit ReleaseIf(bool long_work) : released_(long_work) {
        if (released_) release_gil();
    }
    ReleaseIf(const ReleaseIf&) = delete;
    ~ReleaseIf() {
        if (released_) restore_gil();
    }

private:
    const bool released_;
};

// Has the GIL for a while, whether or not a `ReleaseIf` has let go of it.
class WithGil {
public:
    WithGil() : restored_(released_thread) {
        if (restored_) restore_gil();
    }
    WithGil(const WithGil&) = delete;
    ~WithGil() {
        if (restored_) release_gil();
    }

private:
    const bool restored_;
};

template <class... Arguments>
nb::object call_python(nb::handle function, Arguments&&... arguments) {
    const nb::tuple packed = nb::make_tuple(std::forward<Arguments>(arguments)...);
    PyObject* result;
    or_sleep_for_ever([&] { result = PyObject_CallObject(function.ptr(), packed.ptr()); });
    if (!result) throw nb::python_error();
    return nb::steal(result);
}

}  // namespace stepwell
