#include "python/inputs.hpp"

#include <utility>

namespace stepwell {

Inputs::Inputs(const NativeLayout& schema, bool batched, std::vector<Column>& columns, const std::vector<int>* fields)
    : schema_(schema), fields_(fields), batched_(batched), columns_(columns), count_(batched ? -1 : 1) {
    columns.resize(fields ? fields->size() : schema.layout->fields.size());
    sources_ = std::make_unique<Source[]>(columns.size());
}

bool Inputs::read(nb::handle values) {
    if (columns_.empty()) return false;
    if (PyTuple_CheckExact(values.ptr())) return read_clean(values);
    return read_dict(schema_.names, values) && fields_given_ == columns_.size();
}

bool Inputs::read_clean(nb::handle values) {
    if (nb::len(values) != columns_.size()) return false;
    for (size_t i = 0; i < columns_.size(); ++i) {
        const nb::handle value = PyTuple_GET_ITEM(values.ptr(), i);
        if (!(field(i).kind == RAGGED ? read_clean_pieces(i, value) : read_array(i, value))) return false;
    }
    return true;
}

// Python hands over a list of bytes objects that nothing else refers to.
bool Inputs::read_clean_pieces(size_t index, nb::handle value) {
    if (!PyList_CheckExact(value.ptr()) || !has_count(i64(nb::len(value)))) return false;
    for (nb::handle piece : value) {
        if (!PyBytes_Check(piece.ptr())) return false;
        columns_[index].pieces.push_back(
            {reinterpret_cast<const u8*>(PyBytes_AS_STRING(piece.ptr())), size_t(PyBytes_GET_SIZE(piece.ptr()))});
    }
    return true;
}

bool Inputs::read_dict(nb::handle names, nb::handle dict) {
    if (!PyDict_Check(dict.ptr())) return false;
    PyObject *borrowed_key, *borrowed_value;
    for (ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &borrowed_key, &borrowed_value);) {
        const nb::object key = nb::borrow(borrowed_key), value = nb::borrow(borrowed_value);
        PyObject* const named = PyDict_GetItem(names.ptr(), key.ptr());
        if (!named) {
            // An empty dict, as an env's `info` often is, holds no field.
            const bool is_empty = PyDict_CheckExact(value.ptr()) && !PyDict_GET_SIZE(value.ptr());
            if (!is_empty || !PyUnicode_Check(key.ptr())) return false;
        } else if (!(PyDict_Check(named) ? read_dict(named, value) : read_value(PyLong_AsSize_t(named), value))) {
            return false;
        }
    }
    return true;
}

bool Inputs::read_value(size_t index, nb::handle value) {
    const Field& wanted = field(index);
    // A step can spell one field in two ways.
    if (std::exchange(sources_[index].given, true)) return false;
    ++fields_given_;
    if (wanted.kind == RAGGED || is_list(value)) return read_copies(index, value);
    if (is_number(value)) return !batched_ && wanted.shape.empty() && put_number(wanted, value, columns_[index].number);
    return read_array(index, value);
}

bool Inputs::read_array(size_t index, nb::handle value) {
    const Field& wanted = field(index);
    Column& column = columns_[index];
    const Py_buffer& view = sources_[index].buffer.view;
    const size_t axes = wanted.shape.size();
    if (!acquire_array(wanted, value, sources_[index].buffer) || size_t(view.ndim) != axes + batched_) return false;
    if (batched_ && !has_count(view.shape[0])) return false;
    i64 dense = view.itemsize;
    for (size_t axis = axes; axis--; dense *= wanted.shape[axis]) {
        if (view.shape[axis + batched_] != wanted.shape[axis]) return false;
        if (view.strides[axis + batched_] != dense && wanted.shape[axis] > 1) column.strides = view.strides + batched_;
    }
    column.data = static_cast<const u8*>(view.buf);
    column.stride = batched_ ? view.strides[0] : 0;
    return true;
}

bool Inputs::read_copies(size_t index, nb::handle value) {
    const Field& wanted = field(index);
    Column& column = columns_[index];
    Bytes& copies = sources_[index].copies;
    const auto copy_step = [&](nb::handle step) {
        const size_t before = copies.size();
        if (!copier_.copy(wanted, step, copies)) return false;
        if (wanted.kind != RAGGED) return true;
        column.pieces.push_back({nullptr, copies.size() - before});
        return copier_.spend(sizeof(Column::Piece));
    };
    if (batched_ && (!is_list(value) || !nb::len(value) || !has_count(i64(nb::len(value))))) return false;
    // Room for a few numbers from the start, which also gives empty values an address.
    copies.reserve(64);
    if (!(batched_ ? all_items(value, copy_step) : copy_step(value))) return false;

    // The copies no longer move.
    const u8* start = column.data = copies.data();
    column.stride = batched_ ? i64(wanted.size) : 0;
    for (Column::Piece& piece : column.pieces) piece.data = std::exchange(start, start + piece.size);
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
