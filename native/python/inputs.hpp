// Takes steps straight from the caller's objects, when they need no conversion. For all else it
// says no, and Python converts them or explains what is wrong.
#pragma once

#include "python/buffers.hpp"
#include "write/appender.hpp"

namespace stepwell {

// A table's layout, and the nested dict keys of its fields.
struct NativeLayout {
    struct Key {
        nb::object name;
        int field = -1;
        std::vector<Key> children{};
    };

    std::shared_ptr<Layout> layout = std::make_shared<Layout>();
    Key root;
};

// Keeps the caller's arrays pinned for as long as it lives, and no longer.
class Inputs {
public:
    // Fills one of `columns` for each of `fields`, or for each field if that is null.
    Inputs(const NativeLayout& schema, bool batched, std::vector<Column>& columns,
           const std::vector<int>* fields = nullptr);

    // `values` is a nested dict, or a tuple with one value for each column.
    bool read(nb::handle values);
    size_t count() const { return size_t(count_); }

private:
    bool read_dict(const NativeLayout::Key& key, nb::handle dict);
    bool read_value(size_t column, nb::handle value);
    bool read_array(const Field& field, Column& column, Buffer& buffer, nb::handle value);
    bool read_ragged(Column& column, nb::handle value);
    bool has_count(i64 count) { return (count_ = count_ < 0 ? count : count_) == count; }

    const NativeLayout& schema_;
    const std::vector<int>* fields_;
    bool batched_;
    std::vector<Column>& columns_;
    std::unique_ptr<Buffer[]> buffers_;
    i64 count_;
};

// An int, or bytes that Python made from another kind of key.
bool read_key(nb::handle object, StreamKey& key);

}  // namespace stepwell
