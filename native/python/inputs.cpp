#include "python/inputs.hpp"

#include <cmath>

namespace stepwell {
namespace {

// NumPy's kind for a struct format, or 0.
char type_of(const char* format) {
    if (*format == '<' || *format == '=' || *format == '@') ++format;
    if (*format == 'Z') return 'c';
    if (!*format || format[1]) return 0;
    return *format == '?'                  ? 'b'
           : std::strchr("efd", *format)   ? 'f'
           : std::strchr("bhilq", *format) ? 'i'
           : std::strchr("BHILQ", *format) ? 'u'
                                           : 0;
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

bool put_number(const Field& field, PyObject* object, u8* to) {
    if (PyFloat_Check(object)) return field.type == 'f' && put_float(field, PyFloat_AS_DOUBLE(object), false, to);
    int overflow;
    const i64 value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow || field.type == 'c') return false;
    if (field.type == 'f')
        return value > -(i64(1) << 53) && value < i64(1) << 53 && put_float(field, double(value), true, to);
    store(to, value);
    if (field.type == 'b') return value == 0 || value == 1;
    return field.item == 8 ? field.type == 'i' || value >= 0 : field.number(to) == double(value);
}

}  // namespace

Inputs::Inputs(const NativeLayout& schema, bool batched, std::vector<Column>& columns, const std::vector<int>* fields)
    : schema_(schema), fields_(fields), batched_(batched), columns_(columns), count_(batched ? -1 : 1) {
    columns.resize(fields ? fields->size() : schema.layout->fields.size());
    buffers_ = std::make_unique<Buffer[]>(columns.size());
}

bool Inputs::read(nb::handle values) {
    if (columns_.empty()) return false;
    if (!PyTuple_CheckExact(values.ptr())) return read_dict(schema_.root, values);
    if (nb::len(values) != columns_.size()) return false;
    for (size_t i = 0; i < columns_.size(); ++i)
        if (!read_value(i, PyTuple_GET_ITEM(values.ptr(), i))) return false;
    return true;
}

bool Inputs::read_dict(const NativeLayout::Key& key, nb::handle dict) {
    if (!PyDict_Check(dict.ptr()) || size_t(PyDict_GET_SIZE(dict.ptr())) != key.children.size()) return false;
    for (const NativeLayout::Key& child : key.children) {
        PyObject* value = PyDict_GetItem(dict.ptr(), child.name.ptr());
        if (!value) return false;
        if (child.field < 0 ? !read_dict(child, value)
                            : schema_.layout->fields[child.field].kind == RAGGED || !read_value(child.field, value))
            return false;
    }
    return true;
}

bool Inputs::read_value(size_t index, nb::handle value) {
    const Field& field = schema_.layout->fields.at(fields_ ? (*fields_)[index] : index);
    Column& column = columns_[index];
    if (field.kind == RAGGED) return read_ragged(column, value);
    if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()))
        return !batched_ && field.shape.empty() && put_number(field, value.ptr(), column.number);
    return !PyBytes_Check(value.ptr()) && !PyByteArray_Check(value.ptr()) &&
           read_array(field, column, buffers_[index], value);
}

bool Inputs::read_array(const Field& field, Column& column, Buffer& buffer, nb::handle value) {
    // A masked array's buffer leaves out its mask. NumPy's own types aren't on the heap, so they skip the lookup.
    if (PyType_HasFeature(Py_TYPE(value.ptr()), Py_TPFLAGS_HEAPTYPE) && nb::hasattr(value.type(), "mask")) return false;
    if (!buffer.acquire(value, PyBUF_RECORDS_RO)) return false;
    const Py_buffer& view = buffer.view;
    const size_t axes = field.shape.size();
    if (size_t(view.ndim) != axes + batched_ || size_t(view.itemsize) != field.item ||
        type_of(view.format) != field.type)
        return false;
    if (!view.strides && view.ndim) return false;
    if (batched_ && !has_count(view.shape[0])) return false;
    i64 dense = view.itemsize;
    for (size_t axis = axes; axis--; dense *= field.shape[axis]) {
        if (view.shape[axis + batched_] != field.shape[axis]) return false;
        if (view.strides[axis + batched_] != dense && field.shape[axis] > 1) column.strides = view.strides + batched_;
    }
    column.data = static_cast<const u8*>(view.buf);
    column.stride = batched_ ? view.strides[0] : 0;
    return true;
}

// Python hands over a list of bytes objects that nothing else refers to.
bool Inputs::read_ragged(Column& column, nb::handle value) {
    if (!PyList_CheckExact(value.ptr()) || !has_count(i64(nb::len(value)))) return false;
    for (nb::handle piece : value) {
        if (!PyBytes_Check(piece.ptr())) return false;
        column.pieces.push_back(
            {reinterpret_cast<const u8*>(PyBytes_AS_STRING(piece.ptr())), size_t(PyBytes_GET_SIZE(piece.ptr()))});
    }
    return true;
}

bool read_key(nb::handle object, StreamKey& key) {
    if (PyBytes_CheckExact(object.ptr())) {
        key.name.assign(PyBytes_AS_STRING(object.ptr()), PyBytes_GET_SIZE(object.ptr()));
        return true;
    }
    int overflow = 1;
    if (PyLong_CheckExact(object.ptr())) key.number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    return !overflow;
}

}  // namespace stepwell
