// The short way through a gather, for single steps whose fields all lie in mapped rows. Such a step is
// a few cache misses and little else, so each is located and fetched well before its turn.
#include "read/gather.hpp"

namespace stepwell {

Gatherer::Spot Gatherer::locate(size_t sample) const {
    const TableView& view = source(sample).view;
    const Layout& layout = view.layout();
    const Tape& rows = view.tape(ROWS);
    const u64 id = request_->anchors[sample], at = id * layout.width;
    if (!view.live(i64(id))) return {};
    const u64 back = view.gap * layout.width - layout.carry_offset;
    Spot spot;
    if (layout.carry_size && back <= layout.width &&
        (spot.carried = rows.peek(view.file(), at - back, back + layout.width))) {
        spot.row = spot.carried + back;
        spot.carried_bytes = u32(std::min<u64>(back + layout.width, 1024));
        return spot;
    }
    if ((spot.row = rows.peek(view.file(), at, layout.width))) spot.row_bytes = u32(std::min<u64>(layout.width, 512));
    if (layout.carry_size && (spot.carried = rows.peek(view.file(), at - back, layout.carry_size)))
        spot.carried_bytes = u32(std::min<u64>(layout.carry_size, 512));
    return spot;
}

bool Gatherer::copy_plain(size_t sample, Spot spot) const {
    const Request& request = *request_;
    const auto& [view, plan] = source(sample);
    const Layout& layout = view.layout();
    const Row row{u64(request.anchors[sample]), spot.row};
    if (!plan->plain || !row.bytes || row_checksum(*view.map, row.id, row.bytes, layout.width) != load<u32>(row.bytes))
        return false;
    if (view.is_deleted(row.episode()) || row.is_jump()) return false;
    if (layout.carry_size) {
        if (!row.has(row::CARRIES)) return false;
        if (row.back() != view.gap)
            spot.carried = view.tape(ROWS).peek(view.file(), (row.id - row.back()) * layout.width + layout.carry_offset,
                                                layout.carry_size);
        if (!spot.carried || checksum(1, spot.carried, layout.carry_size) != Ref::from(row.bytes + row::HEADER, 0).sum)
            return false;
    }
    u8* const* array = request.arrays.data();
    for (const Plan::Copy& copy : plan->copies)
        copy_small(*array++ + sample * copy.size, (copy.carried ? spot.carried : row.bytes) + copy.offset, copy.size);
    request.episodes[sample] = i64(row.episode());
    request.ts[sample] = i64(row.t());
    if (request.discounts) {
        const Field& field = layout.fields[layout.terminated];
        request.set_discount(sample, field.number(row.bytes + field.offset) != 0 ? 0 : request.gamma);
    }
    return true;
}

}  // namespace stepwell
