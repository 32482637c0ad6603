// Takes steps straight from the caller's objects, when they need no conversion or only a small copy. For all else it
// says no, and Python converts them or explains what is wrong.
#pragma once

#include "python/values.hpp"
#include "write/appender.hpp"

namespace stepwell {

// A table's layout, and the keys by which a step can give its fields.
struct NativeLayout {
    std::shared_ptr<Layout> layout = std::make_shared<Layout>();
    nb::dict names;  // a key leads to a field's index, or to another such dict
};

// Keeps the caller's arrays pinned for as long as it lives, and no longer.
class Inputs {
public:
    // Fills one of `columns` for each of `fields`, or for each field if that is null.
    Inputs(const NativeLayout& schema, bool batched, std::vector<Column>& columns,
           const std::vector<int>* fields = nullptr);

    // `values` is a user's dict, or a tuple from `schema.clean`, with one value for each column.
    bool read(nb::handle values);
    size_t count() const { return size_t(count_); }

private:
    // What a column points into.
    struct Source {
        Source() {}  // with `= default`, each would first be zeroed whole, which shows in the time of an `add`
        Buffer buffer;
        Bytes copies;
        bool given = false;
    };

    bool read_clean(nb::handle values);
    bool read_clean_pieces(size_t column, nb::handle value);
    bool read_dict(nb::handle names, nb::handle dict);
    bool read_value(size_t column, nb::handle value);
    bool read_array(size_t column, nb::handle value);
    bool read_copies(size_t column, nb::handle value);
    const Field& field(size_t column) const { return schema_.layout->fields.at(fields_ ? (*fields_)[column] : column); }
    bool has_count(i64 count) { return (count_ = count_ < 0 ? count : count_) == count; }

    const NativeLayout& schema_;
    const std::vector<int>* fields_;
    bool batched_;
    std::vector<Column>& columns_;
    std::unique_ptr<Source[]> sources_;
    ValueCopier copier_;
    size_t fields_given_ = 0;
    i64 count_;
};

// An int, or bytes that Python made from another kind of key.
bool read_key(nb::handle object, StreamKey& key);

}  // namespace stepwell
