// The loops of `patches.cpp`.

size_t next_difference(const u8* a, const u8* b, size_t at, size_t size) {
    while (at + 32 <= size && is_zero(load_vec(a + at) ^ load_vec(b + at))) at += 32;
    for (; at + 8 <= size; at += 8)
        if (const u64 bits = load<u64>(a + at) ^ load<u64>(b + at)) return at + __builtin_ctzll(bits) / 8;
    while (at < size && a[at] == b[at]) ++at;
    return at;
}

// A bit for each of the eight bytes that differs.
unsigned differing(u64 a, u64 b) {
    constexpr u64 LOW_BITS = 0x7F7F7F7F7F7F7F7F;
    const u64 bits = a ^ b, tops = (((bits & LOW_BITS) + LOW_BITS) | bits) & ~LOW_BITS;
    return unsigned((tops >> 7) * 0x0102040810204080 >> 56);
}

struct Operation {
    Source source;
    unsigned mask;
};

// The cheapest way to get the eight bytes at `at`. All before `at` are as in the new frame by then.
Operation choose(const Encoding& job, size_t at) {
    const u64 wanted = load<u64>(job.frame + at);
    const size_t row = job.image.row_bytes();
    Operation best{KEEP, differing(wanted, load<u64>(job.parent + at))};
    const unsigned left = at >= 8 ? differing(wanted, job.frame[at - 1] * u64(0x0101010101010101)) : 255;
    if (__builtin_popcount(left) < __builtin_popcount(best.mask)) best = {LEFT, left};
    const unsigned above = row >= 8 && at >= row ? differing(wanted, load<u64>(job.frame + at - row)) : 255;
    if (__builtin_popcount(above) < __builtin_popcount(best.mask)) best = {ABOVE, above};
    return best;
}

struct OperationWriter {
    TwoStreams& out;
    size_t count = 0;
    u8* sources = nullptr;

    void put(size_t skip, Operation operation) {
        if (count % OPS_IN_GROUP == 0) *(sources = --out.down) = 0;
        *sources |= operation.source << 2 * (count++ % OPS_IN_GROUP);
        *--out.down = u8(skip);
        *--out.down = u8(operation.mask);
    }
};

std::optional<Cost> encode(const Encoding& job) {
    const size_t size = job.image.size;
    TwoStreams out(job);
    OperationWriter operations{out};
    for (size_t last = 0, done = 0, at; (at = next_difference(job.parent, job.frame, done, size)) < size;) {
        at = std::min(at, size - 8);
        for (size_t far; at - last > 255; last += far * FAR_UNIT) {
            operations.put(far = std::min<size_t>(255, (at - last) / FAR_UNIT), {FAR, 0});
            if (!out.fits()) return {};
        }
        // The frame's last operation can overlap the one before, whose bytes KEEP then keeps: they are right too.
        const Operation operation = choose(job, at);
        operations.put(at - last, operation);
        for (size_t bit = 0; bit < 8; ++bit) {
            *out.up = job.frame[at + bit];
            out.up += operation.mask >> bit & 1;
        }
        if (!out.fits() || out.is_hopeless(at)) return {};
        last = at;
        done = at + 8;
    }
    u8 header[20];
    const size_t header_size = put_varint(put_varint(header, job.image.row_bytes()), operations.count) - header;
    std::memmove(job.body + header_size, job.body, out.up - job.body);
    std::memcpy(job.body, header, header_size);
    out.up += header_size;
    if (!out.fits()) return {};
    return Cost{out.join(), 40 + 6 * operations.count};
}

inline void apply(u8* to, const u8* source, const u8* literal, unsigned mask, const SourceFacts& facts) {
    pick_eight(to, source, literal, bytes_of(PICKS[facts.first_pick + mask]));
}

void decode(const Decoding& job) {
    const u8 *literal = job.body, *operation = job.end, *const end = job.end;
    const size_t row = take_varint(literal, end), last_place = job.size - 8;
    size_t left = take_varint(literal, end), at = 0;
    const size_t operation_bytes = 2 * left + (left + OPS_IN_GROUP - 1) / OPS_IN_GROUP;
    if (left > job.size || operation_bytes > size_t(end - literal)) damaged("a patch runs out of bytes");
    const SourceFacts facts[] = {{1, 0, 0}, {1, 8, 256}, {1, row, 0}, {FAR_UNIT, 0, 0}};
    const size_t first_free_place = std::max<size_t>(row, 8);
    u8* const frame = job.frame;

    for (size_t count; left; left -= count, operation -= 1 + 2 * count) {
        count = std::min(left, OPS_IN_GROUP);
        const unsigned sources = operation[-1];
        // Away from all edges, one check does for a whole group.
        if (count == OPS_IN_GROUP && end - literal >= ptrdiff_t(8 * OPS_IN_GROUP)) {
            size_t places[OPS_IN_GROUP], place = at;
            for (size_t i = 0; i < OPS_IN_GROUP; ++i)
                places[i] = place += operation[-2 - 2 * i] * facts[sources >> 2 * i & 3].skip_unit;
            if (places[0] >= first_free_place && place <= last_place) {
                for (size_t i = 0; i < OPS_IN_GROUP; ++i) {
                    const SourceFacts& source = facts[sources >> 2 * i & 3];
                    const unsigned mask = operation[-3 - 2 * i];
                    apply(frame + places[i], frame + places[i] - source.behind, literal, mask, source);
                    literal += __builtin_popcount(mask);
                }
                at = place;
                continue;
            }
        }
        for (size_t i = 0; i < count; ++i) {
            const SourceFacts& source = facts[sources >> 2 * i & 3];
            const unsigned mask = operation[-3 - 2 * i];
            at += operation[-2 - 2 * i] * source.skip_unit;
            if (at > last_place || at < source.behind) damaged("a patch runs past its frame");
            if (end - literal < __builtin_popcount(mask)) damaged("a patch runs out of bytes");
            u8 padded[8] = {};
            const bool is_near_end = end - literal < 8;
            if (is_near_end) copy_small(padded, literal, end - literal);
            apply(frame + at, frame + at - source.behind, is_near_end ? padded : literal, mask, source);
            literal += __builtin_popcount(mask);
        }
    }
    if (literal != operation) damaged("a patch runs out of bytes");
}
