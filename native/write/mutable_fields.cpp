#include "write/mutable_fields.hpp"

namespace stepwell {
namespace {

// The redo record is a version's number, twice its id plus its index, and then the version. The number
// comes twice, since the version's checksum doesn't cover the index.
constexpr size_t REDO_HEADER = 16;

u32 stamp(const TableView& view) { return view.table->store->flushes + 1; }

}  // namespace

void redo_update(const TableView& view) {
    if (!view.table->head().updating) return;
    Head& head = view.table->head_to_change();
    // A writer that comes later announces itself in the catalog first.
    StoreState& store = *view.table->store;
    store.changes_expire = store.follows_heads() && store.lock.has_other_writers();
    const size_t size = view.layout().version_size();
    Bytes record(REDO_HEADER + size);
    if (view.tape(REDO).holds(0, record.size())) view.tape(REDO).read(view.file(), 0, record.size(), record.data());
    const u8* version = record.data() + REDO_HEADER;
    const u64 number = load<u64>(record.data());
    // Recovery may have found a flush that the record's writer never heard of.
    const bool recent = stamp(view) - load<u32>(version + 4) <= 1;
    if (number == ~load<u64>(record.data() + 8) && view.live(i64(number / 2)) && recent &&
        load<u32>(version) == version_checksum(view, number / 2, version))
        view.tape(STATE).write(view.file(), number * size, version, size);
    head.touched = 1;
    head.updating = 0;
}

size_t update_state(const TableView& view, Reader& reader, const i64* ids, size_t count, const std::vector<int>& fields,
                    const std::vector<Column>& columns) {
    redo_update(view);
    const Layout& layout = view.layout();
    const size_t size = layout.version_size();
    Head& head = view.table->head_to_change();
    Bytes record(REDO_HEADER + size), buffer;
    u8* const version = record.data() + REDO_HEADER;
    size_t dropped = 0;
    for (size_t i = 0; i < count; ++i) {
        if (!view.live(ids[i])) {
            ++dropped;
            continue;
        }
        reader.bind(view, Locking::LOCKED);
        std::memcpy(version, reader.version(ids[i]), size);
        const u64 number = 2 * ids[i] + (reader.version_index() ^ (load<u32>(version + 4) != stamp(view)));
        for (size_t j = 0; j < fields.size(); ++j) {
            const Field& field = layout.fields[fields[j]];
            std::copy_n(columns[j].at(i, field, buffer), field.size, version + field.offset);
        }
        store(version + 4, stamp(view));
        store(version, version_checksum(view, ids[i], version));
        store(record.data(), number);
        store(record.data() + 8, ~number);
        // The flag goes up first: a whole record that was never applied would turn up after a later crash.
        head.touched = 1;
        head.updating = 1;
        view.tape(REDO).write(view.file(), 0, record.data(), record.size());
        view.tape(STATE).write(view.file(), number * size, version, size);
        head.updating = 0;
    }
    return dropped;
}

}  // namespace stepwell
