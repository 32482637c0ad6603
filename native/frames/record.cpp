#include "frames/record.hpp"

namespace stepwell {
namespace {

// The trailer's last byte holds the codec, the parent, and one of these.
enum Link : u8 { ADJACENT, NEAR, FAR };

u8* put_varint_back(u8* to, u64 value) {
    for (; value >= 128; value >>= 7) *--to = u8(value | 128);
    *--to = u8(value);
    return to;
}

}  // namespace

u8* Record::put_trailer(u8* const trailer_end) {
    const Link link = far_span ? FAR : previous != start ? NEAR : ADJACENT;
    u8* to = trailer_end;
    *--to = u8(codec | u8(parent) << 4 | link << 6);
    to = put_varint_back(to, body_size);
    if (link != ADJACENT) to = put_varint_back(to, zigzag(start - previous));
    if (link == FAR) to = put_varint_back(to, far_span);
    if (parent == Parent::BASE) {
        to = put_varint_back(put_varint_back(to, zigzag(start - base.end)), base.size);
        store(to -= sizeof base.hash, base.hash);
    }
    end = start + body_size + (trailer_end - to);
    return to;
}

Record Record::take_trailer(const u8* const trailer_end, const u8* lowest, u64 end) {
    const u8* from = trailer_end;
    const u8 kinds = *--from, link = kinds >> 6;
    Record record;
    record.codec = kinds & 15;
    record.parent = Parent(kinds >> 4 & 3);
    if (link > FAR || record.parent > Parent::BASE) damaged("a frame's record makes no sense");
    record.body_size = u32(take_varint_back(from, lowest));
    const u64 gap = link == ADJACENT ? 0 : unzigzag(take_varint_back(from, lowest));
    if (link == FAR) record.far_span = u32(take_varint_back(from, lowest));
    u64 to_base = 0;
    if (record.parent == Parent::BASE) {
        to_base = unzigzag(take_varint_back(from, lowest));
        record.base.size = u32(take_varint_back(from, lowest));
        if (size_t(from - lowest) < sizeof record.base.hash) damaged("a number runs past its record");
        record.base.hash = load<u32>(from -= sizeof record.base.hash);
    }
    record.end = end;
    record.start = end - (trailer_end - from) - record.body_size;
    record.previous = record.start - gap;
    record.base.end = record.start - to_base;
    return record;
}

Stack ValueShape::stack(const Field& field) const {
    const u32 count = (bits_ >> SPAN_BITS) % MAX_STACK + 1, axis = bits_ >> 26 & 15;
    if (count == 1) return {1, u32(field.size)};
    if (axis >= field.shape.size() || field.shape[axis] % count) damaged("a stack has an impossible shape");
    return Stack::along(field.shape, field.item, axis, count, bits_ >> 30 & 1);
}

}  // namespace stepwell
