#include "read/reader.hpp"

namespace stepwell {

constexpr u64 NONE = ~u64(0);

void Reader::bind(const TableView& view, Locking locking) {
    view_ = &view;
    locked_ = locking == Locking::LOCKED;
    budget = {};
    rows.bind(view.file(), view.tape(ROWS), budget);
    blobs.bind(view.file(), view.tape(BLOBS), budget);
    state_.bind(view.file(), view.tape(STATE), budget);
    frames_.bind(blobs, view.table->store->read_cache.get(), view.table->serial);
    format1_.begin(view.table->serial);
    carry_of_ = version_of_ = NONE;
}

bool Reader::row(u64 id, u8* to, Row& row, u64 before, u64 after) {
    const size_t width = view_->layout().width;
    const u8* bytes = rows.get(id * width, width, before * width, after * width);
    if (!bytes) return false;
    std::memcpy(to, bytes, width);
    if (row_checksum(*view_->map, id, bytes, width) != load<u32>(to)) damaged("a row's checksum is wrong", i64(id));
    row = {id, to};
    return true;
}

Reader::Next Reader::successor(const Row& from, bool across_episodes, u8* to, Row& next, u64 after) {
    if (from.is_copy) return successor_of_copy(from, across_episodes, to, next, after);
    const u32 link = from.link();
    if (!link || (from.finished() && !across_episodes)) return Next::NEVER;
    if (link & row::OPEN) {
        if (view_->table->store->lock.alive(/*writer=*/link & ~row::OPEN)) return Next::NOT_YET;
        // The writer may have added a step, and then died, since the row was read.
        if (!locked_ && view_->take<u32>(ROWS, from.id * view_->layout().width + row::LINK) != link) unsettled();
        return Next::NEVER;
    }
    // A link is written before its step is published, so a killed writer can leave one that leads nowhere.
    if (from.id + link >= view_->next) {
        if (!locked_) unsettled();
        return Next::NEVER;
    }
    if (!row(from.id + link, to, next, 0, after)) return Next::COLD;
    if (next.back() != link && !locked_) unsettled();
    return next.back() == link && may_enter(next, across_episodes) ? Next::FOUND : Next::NEVER;
}

const u8* Reader::carried(const Row& row) {
    const Layout& layout = view_->layout();
    if (carry_of_ == row.id) return carry_.data();
    carry_of_ = NONE;
    const Ref where = ref(row, row::HEADER);
    const u8* bytes = row.has(row::CARRIES)
                          ? rows.get((row.id - row.back()) * layout.width + layout.carry_offset, layout.carry_size)
                          : blobs.get(where.at, layout.carry_size);
    if (!bytes) return nullptr;
    std::memcpy(scratch(carry_, layout.carry_size), bytes, layout.carry_size);
    if (checksum(1, bytes, layout.carry_size) != where.sum) damaged("an observation's checksum is wrong", i64(row.id));
    carry_of_ = row.id;
    return carry_.data();
}

const u8* Reader::version(u64 id) {
    const size_t size = view_->layout().version_size();
    if (version_of_ == id) return versions_.data() + version_index_ * size;
    version_of_ = NONE;
    u8* const versions = scratch(versions_, 2 * size);
    if (!state_.copy(id * 2 * size, 2 * size, versions)) return nullptr;
    const auto whole = [&](int i) {
        return version_checksum(*view_, id, versions + i * size) == load<u32>(versions + i * size);
    };
    version_index_ = load<u32>(versions + size + 4) > load<u32>(versions + 4);
    // Both are verified, since damage can make the newer version look like the older.
    if (const bool newer = whole(version_index_); !newer || !whole(version_index_ ^ 1)) {
        // Only a power loss leaves a version torn for good. The other then holds the flushed value.
        if (!locked_) unsettled();
        version_index_ ^= !newer;
        if (id >= view_->map->crashed || !whole(version_index_))
            damaged("a mutable field's checksum is wrong", i64(id));
    }
    version_of_ = id;
    return versions + version_index_ * size;
}

const u8* Reader::small(const Row& row, const Field& field) {
    if (field.kind == INLINE) return row.bytes + field.offset;
    const u8* block = field.kind == CARRIED ? carried(row) : version(row.id);
    return block ? block + field.offset : nullptr;
}

bool Reader::framed(const Field& field, const std::vector<Wanted>& values) {
    // No stream outlives an upgrade, so its values are all of one format.
    if (values.empty() || !ValueShape(values[0].ref).is_format_1())
        return frames_.decode(field, values.data(), values.size());
    format1_.begin(view_->table->serial);
    for (const Wanted& value : values) {
        const u64 ahead = values.back().ref.at - value.ref.at;
        const bool is_near = ahead <= std::min<u64>(field.size, 4096 + value.ref.size) * values.size();
        if (!format1_.decode(blobs, value.ref, field.size, value.to, is_near ? ahead : 0)) return false;
    }
    return true;
}

u64 Reader::verify_framed(const Row& row, const Field& field, u64 ahead) {
    const Wanted value = Wanted::in_row(row.bytes, field, blobs.start(), /*to=*/nullptr);
    return ValueShape(value.ref).is_format_1() ? format1_.verify(blobs, value.ref, field.size, ahead)
                                               : frames_.verify(field, value, ahead);
}

bool Reader::ragged(const Ref& ref, Bytes& to) {
    if (ref.size && !blobs.tape().holds(ref.at, ref.size)) damaged("a ragged field lies outside its tape");
    to.resize(ref.size);
    if (ref.size && !blobs.copy(ref.at, ref.size, to.data())) return false;
    if (checksum(1, to.data(), to.size()) != ref.sum) damaged("a ragged field's checksum is wrong");
    return true;
}

}  // namespace stepwell
