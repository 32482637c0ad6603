#include "frames/messages.hpp"

#include <utility>

namespace stepwell {

constexpr size_t BASE_CACHE = 8 << 20;

FramePacker::FramePacker(std::vector<i64> shape, size_t item)
    : field_{FRAMED, Stack::along(shape, item, 0, 1, false).run, 0, 'u', item, shape, Stack::guesses(shape, item)} {}

void FramePacker::write(const u8* body, size_t body_size, const u8* trailer, size_t trailer_size) {
    records_.insert(records_.end(), body, body + body_size);
    records_.insert(records_.end(), trailer, trailer + trailer_size);
}

Bytes FramePacker::pack(const u8* now, const u8* next, const i64* order, size_t count, u8* refs) {
    records_.clear();
    FrameEncoder encoder;
    StreamChannel stream;
    // No base outlives its message.
    Cache bases;
    bases.limit = BASE_CACHE;
    const FrameTarget target{*this, field_, stream, table_, bases};
    // Otherwise the first value would be stored before its frames were known.
    if (!next && count > 1) encoder.find_shift(target, now + order[0] * field_.size, now + order[1] * field_.size);
    for (size_t i = 0; i < count; ++i) {
        const size_t at = order[i] * field_.size;
        const ChannelValues values{now + at, next ? next + at : nullptr, /*continues_episode=*/true};
        const EncodedValues encoded = encoder.encode(target, values);
        encoded.now.put(refs + i * Ref::SIZE);
        if (next) encoded.next.put(refs + (count + i) * Ref::SIZE);
    }
    return std::exchange(records_, {});
}

void FramePacker::unpack(const u8* records, size_t size, const u8* refs, const i64* places, size_t count,
                         u8* to) const {
    std::vector<Wanted> wanted;
    for (size_t i = 0; i < count; ++i)
        wanted.push_back({Ref::from(refs + i * Ref::SIZE, 0), to + places[i] * field_.size});
    ReadBudget endless;
    Cursor cursor;
    cursor.bind(records, size, endless);
    ReadCache bases(BASE_CACHE);
    bases.set_limit(BASE_CACHE);
    const ReadCache::Visit visit(bases);
    FrameDecoder decoder;
    decoder.bind(cursor, &bases, /*table=*/0);
    decoder.decode(field_, wanted.data(), count);
}

}  // namespace stepwell
