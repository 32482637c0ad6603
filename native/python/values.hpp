// Reads one of the caller's values as a field's bytes. Whatever these functions accept, `_schema/convert.py` would turn
// into the same bytes. They say no to anything doubtful, and leave it to that.
#pragma once

#include "python/buffers.hpp"
#include "table/layout.hpp"

namespace stepwell {

inline bool is_number(nb::handle value) { return PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()); }
inline bool is_list(nb::handle value) { return PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr()); }

// Writes a Python float, int or bool in the field's dtype. `to` has room for 8 bytes.
bool put_number(const Field& field, nb::handle number, u8* to);

// Pins an array, or a NumPy scalar, that has the field's dtype.
bool acquire_array(const Field& field, nb::handle value, Buffer& buffer);

// Copies values that don't lie in memory as the field's bytes: text, lists and ragged arrays. One call's copies may
// take `MAX_COPIED` bytes in all.
class ValueCopier {
public:
    static constexpr size_t MAX_COPIED = 256 << 10;

    // Appends one step's value to `to`.
    bool copy(const Field& field, nb::handle value, Bytes& to);
    // Counts memory that the caller takes beside the copies.
    bool spend(size_t size);

private:
    bool copy_text(const Field& field, nb::handle value, Bytes& to);
    bool copy_from_axis(const Field& field, size_t axis, nb::handle value, Bytes& to);
    bool copy_list(const Field& field, size_t axis, nb::handle list, Bytes& to);
    bool copy_array(const Field& field, size_t axis, nb::handle array, Bytes& to);
    bool append(const void* data, size_t size, Bytes& to);

    size_t left_ = MAX_COPIED;
};

// Calls `visit` on each item of a list or tuple until it says no. That can run Python code, so a list may change
// meanwhile, and is then refused.
template <class Visit>
bool all_items(nb::handle list, Visit visit) {
    const ssize_t count = PySequence_Fast_GET_SIZE(list.ptr());
    for (ssize_t i = 0; i < count; ++i) {
        const nb::object item = nb::borrow(PySequence_Fast_GET_ITEM(list.ptr(), i));
        if (!visit(item) || PySequence_Fast_GET_SIZE(list.ptr()) != count) return false;
    }
    return true;
}

}  // namespace stepwell
