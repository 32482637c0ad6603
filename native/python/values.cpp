#include "python/values.hpp"

#include <cmath>

namespace stepwell {
namespace {

// NumPy's kind for a struct format, or 0.
char type_of(const char* format) {
    if (*format == '<' || *format == '=' || *format == '@') ++format;
    if (*format == 'Z') return 'c';
    if (!*format || format[1]) return 0;
    // clang-format off
    switch (*format) {
        case '?': return 'b';
        case 'e': case 'f': case 'd': return 'f';
        case 'b': case 'h': case 'i': case 'l': case 'q': return 'i';
        case 'B': case 'H': case 'I': case 'L': case 'Q': return 'u';
        default: return 0;
    }
    // clang-format on
}

bool is_bfloat16_array(nb::handle value) {
    if (std::strcmp(Py_TYPE(value.ptr())->tp_name, "numpy.ndarray")) return false;
    const nb::object dtype = value.attr("dtype");
    return nb::type_name(dtype.attr("type")).equal(nb::str("ml_dtypes.bfloat16")) &&
           nb::cast<bool>(dtype.attr("isnative"));
}

bool put_float(const Field& field, double value, bool exact, u8* to) {
    if (field.item == 8) {
        store(to, value);
        return true;
    }
    if (field.item != 4 || (std::isfinite(value) && std::abs(value) > 3e38)) return false;
    store(to, float(value));
    return !exact || float(value) == value;
}

// A ragged field's first axis may have any length.
bool fits_axis(const Field& field, size_t axis, i64 length) {
    return length == field.shape[axis] || (field.kind == RAGGED && axis == 0);
}

}  // namespace

bool put_number(const Field& field, nb::handle number, u8* to) {
    PyObject* const object = number.ptr();
    if (PyFloat_Check(object)) return field.type == 'f' && put_float(field, PyFloat_AS_DOUBLE(object), false, to);
    int overflow;
    const i64 value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow || field.type == 'c' || field.type == 'E') return false;
    if (field.type == 'f')
        return value > -(i64(1) << 53) && value < i64(1) << 53 && put_float(field, double(value), true, to);
    store(to, value);
    if (field.type == 'b') return value == 0 || value == 1;
    return field.item == 8 ? field.type == 'i' || value >= 0 : field.number(to) == double(value);
}

bool acquire_array(const Field& field, nb::handle value, Buffer& buffer) {
    if (PyBytes_Check(value.ptr()) || PyByteArray_Check(value.ptr())) return false;
    // A masked array's buffer leaves out its mask. NumPy's own types aren't on the heap, so they skip the lookup.
    if (PyType_HasFeature(Py_TYPE(value.ptr()), Py_TPFLAGS_HEAPTYPE) && nb::hasattr(value.type(), "mask")) return false;
    // No struct format stands for bfloat16.
    if (field.type == 'E') return is_bfloat16_array(value) && buffer.acquire(value, PyBUF_STRIDED_RO);
    if (!buffer.acquire(value, PyBUF_RECORDS_RO)) return false;
    const Py_buffer& view = buffer.view;
    return size_t(view.itemsize) == field.item && type_of(view.format) == field.type && (view.strides || !view.ndim);
}

bool ValueCopier::copy(const Field& field, nb::handle value, Bytes& to) {
    return field.type == 'U' || field.type == 'S' ? copy_text(field, value, to) : copy_from_axis(field, 0, value, to);
}

bool ValueCopier::spend(size_t size) {
    if (size > left_) return false;
    left_ -= size;
    return true;
}

bool ValueCopier::copy_text(const Field& field, nb::handle value, Bytes& to) {
    PyObject* const text = value.ptr();
    if (field.type == 'S') return PyBytes_Check(text) && append(PyBytes_AS_STRING(text), PyBytes_GET_SIZE(text), to);
    if (!PyUnicode_Check(text) || size_t(PyUnicode_GetLength(text)) > left_) return false;
    // `PyUnicode_AsUTF8AndSize` would leave a second copy inside the caller's str.
    const nb::object encoded = nb::steal(PyUnicode_AsUTF8String(text));
    if (!encoded.is_valid()) {
        PyErr_Clear();
        return false;
    }
    return append(PyBytes_AS_STRING(encoded.ptr()), PyBytes_GET_SIZE(encoded.ptr()), to);
}

// `value` stands for the field's axes from this one on.
bool ValueCopier::copy_from_axis(const Field& field, size_t axis, nb::handle value, Bytes& to) {
    if (is_list(value)) return copy_list(field, axis, value, to);
    if (!is_number(value)) return copy_array(field, axis, value, to);
    u8 number[8];
    return axis == field.shape.size() && put_number(field, value, number) && append(number, field.item, to);
}

bool ValueCopier::copy_list(const Field& field, size_t axis, nb::handle list, Bytes& to) {
    const i64 length = PySequence_Fast_GET_SIZE(list.ptr());
    if (axis == field.shape.size() || !fits_axis(field, axis, length)) return false;
    // An empty list doesn't show the axes after its own.
    if (!length) return field.kind == RAGGED;
    return all_items(list, [&](nb::handle item) { return copy_from_axis(field, axis + 1, item, to); });
}

bool ValueCopier::copy_array(const Field& field, size_t axis, nb::handle array, Bytes& to) {
    Buffer buffer;
    const Py_buffer& view = buffer.view;
    if (!acquire_array(field, array, buffer) || axis + view.ndim != field.shape.size()) return false;
    for (int i = 0; i < view.ndim; ++i)
        if (!fits_axis(field, axis + i, view.shape[i])) return false;
    return PyBuffer_IsContiguous(&view, 'C') && append(view.buf, view.len, to);
}

bool ValueCopier::append(const void* data, size_t size, Bytes& to) {
    if (!spend(size)) return false;
    const u8* const bytes = static_cast<const u8*>(data);
    to.insert(to.end(), bytes, bytes + size);
    return true;
}

}  // namespace stepwell
