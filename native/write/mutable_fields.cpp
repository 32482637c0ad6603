#include "write/mutable_fields.hpp"

namespace stepwell {
namespace {

// The redo record is a slot's number, twice its id plus its index, and then the slot. The number
// comes twice, since the slot's checksum doesn't cover the index.
constexpr size_t REDO_HEADER = 16;

u32 stamp(const View& view) { return view.ring->volume->flushes + 1; }

}  // namespace

void redo_update(const View& view) {
    Head& head = view.ring->head();
    if (!head.updating || view.ring->volume->frozen) return;
    const size_t size = view.layout().slot_size();
    Bytes record(REDO_HEADER + size);
    if (view.tape(REDO).holds(0, record.size())) view.tape(REDO).read(view.file(), 0, record.size(), record.data());
    const u8* slot = record.data() + REDO_HEADER;
    const u64 number = load<u64>(record.data());
    // Recovery may have found a flush that the record's writer never heard of.
    const bool recent = stamp(view) - load<u32>(slot + 4) <= 1;
    if (number == ~load<u64>(record.data() + 8) && view.live(i64(number / 2)) && recent &&
        load<u32>(slot) == slot_checksum(view, number / 2, slot))
        view.tape(STATE).write(view.file(), number * size, slot, size);
    head.touched = 1;
    head.updating = 0;
}

size_t update_state(const View& view, Reader& reader, const i64* ids, size_t count, const std::vector<int>& fields,
                    const std::vector<Column>& columns) {
    redo_update(view);
    const Layout& layout = view.layout();
    const size_t size = layout.slot_size();
    Head& head = view.ring->head();
    Bytes record(REDO_HEADER + size), buffer;
    u8* const slot = record.data() + REDO_HEADER;
    size_t dropped = 0;
    for (size_t i = 0; i < count; ++i) {
        if (!view.live(ids[i])) {
            ++dropped;
            continue;
        }
        reader.bind(view, true);
        std::memcpy(slot, reader.slot(ids[i]), size);
        const u64 number = 2 * ids[i] + (reader.slot_index() ^ (load<u32>(slot + 4) != stamp(view)));
        for (size_t j = 0; j < fields.size(); ++j) {
            const Field& field = layout.fields[fields[j]];
            std::copy_n(columns[j].at(i, field, buffer), field.size, slot + field.offset);
        }
        store(slot + 4, stamp(view));
        store(slot, slot_checksum(view, ids[i], slot));
        store(record.data(), number), store(record.data() + 8, ~number);
        // The flag goes up first: a whole record that was never applied would turn up after a later crash.
        head.touched = 1;
        head.updating = 1;
        view.tape(REDO).write(view.file(), 0, record.data(), record.size());
        view.tape(STATE).write(view.file(), number * size, slot, size);
        head.updating = 0;
    }
    return dropped;
}

}  // namespace stepwell
