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
    out.up = put_varint(out.up, job.image.row_bytes());
    for (size_t last = 0, done = 0, at; (at = next_difference(job.parent, job.frame, done, size)) < size;) {
        at = std::min(at, size - 8);
        for (size_t far; at - last > 255; last += far << FAR_SHIFT) {
            operations.put(far = std::min<size_t>(255, (at - last) >> FAR_SHIFT), {FAR, 0});
            if (!out.fits()) return {};
        }
        // The frame's last operation can overlap the one before, whose bytes KEEP then keeps: they are right too.
        const Operation operation = choose(job, at);
        operations.put(at - last, operation);
        for (size_t bit = 0; bit < 8; ++bit) {
            *out.up = job.frame[at + bit];
            out.up += operation.mask >> bit & 1;
        }
        if (!out.fits()) return {};
        last = at;
        done = at + 8;
    }
    if (!out.fits()) return {};
    return Cost{out.join(), 40 + 6 * operations.count};
}

void decode(const Decoding& job) {
    const u8 *literal = job.body, *operation = job.end, *const end = job.end;
    const size_t row = take_varint(literal, end), last_place = job.size - 8;
    const size_t behind[] = {0, 8, row, 0};
    u8* const frame = job.frame;
    size_t at = 0;
    while (literal < operation) {
        unsigned sources = *--operation;
        for (size_t left = OPS_IN_GROUP; left && operation - literal >= 2; --left, sources >>= 2) {
            operation -= 2;
            const unsigned source = sources & 3, mask = operation[0];
            at += size_t(operation[1]) << (source == FAR ? FAR_SHIFT : 0);
            if (at > last_place || at < behind[source]) damaged("a patch runs past its frame");
            const u8* const picks = bytes_of(PICKS[mask + (source == LEFT ? 256 : 0)]);
            if (__builtin_expect(end - literal >= 8, 1)) {
                pick_eight(frame + at, frame + at - behind[source], literal, picks);
            } else {
                u8 padded[8] = {};
                copy_small(padded, literal, end - literal);
                pick_eight(frame + at, frame + at - behind[source], padded, picks);
            }
            literal += __builtin_popcount(mask);
        }
    }
    if (literal != operation) damaged("a patch runs out of bytes");
}
