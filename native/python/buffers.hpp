// Access to the memory of Python objects, through the buffer protocol.
#pragma once

#include <nanobind/nanobind.h>

#include "base/bytes.hpp"

namespace stepwell {

namespace nb = nanobind;

class Buffer {
public:
    Buffer() = default;
    Buffer(Buffer&& other) = delete;  // a Py_buffer may point into itself
    ~Buffer() { PyBuffer_Release(&view); }

    bool acquire(nb::handle object, int flags) {
        if (PyObject_CheckBuffer(object.ptr()) && PyObject_GetBuffer(object.ptr(), &view, flags) == 0) return true;
        PyErr_Clear();
        view.obj = nullptr;
        return false;
    }

    Py_buffer view{};
};

// A contiguous array that the package itself made, or None. A const T only reads.
template <class T>
class Array {
public:
    static constexpr size_t ANY = ~size_t(0);

    explicit Array(nb::handle object, size_t count = ANY) {
        if (object.is_none()) return;
        if (!buffer_.acquire(object, std::is_const_v<T> ? PyBUF_SIMPLE : PyBUF_WRITABLE) ||
            (count != ANY && size_t(buffer_.view.len) != count * sizeof(T)))
            throw nb::value_error("expected a contiguous array of the right size");
    }

    T* data() const { return static_cast<T*>(buffer_.view.buf); }
    size_t size() const { return size_t(buffer_.view.len) / sizeof(T); }

private:
    Buffer buffer_;
};

}  // namespace stepwell
