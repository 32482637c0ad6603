// The loops of `residuals.cpp`.

#include "codec/block_loops.hpp"

// Turns a block and its prediction into planes of small signed bytes, and back.
template <Pixels PIXELS>
struct Residuals {
    using Pixels32 = Block<PIXELS>;
    using Lane = std::conditional_t<PIXELS == WORDS_16, u16, std::conditional_t<PIXELS == WORDS_32, u32, u8>>;
    static constexpr size_t PLANES = bytes_in(PIXELS);
    static constexpr bool HAS_GREEN = sizeof(Lane) == 1 && PLANES >= 3;

    // With this, each byte of a number is a digit from -128 to 127, so a small negative one has zeros on top too.
    static Vec digit_bias() { return splat<u8>(sizeof(Lane) > 1 ? 128 : 0); }

    static Pixels32 of(Pixels32 block, const Pixels32& prediction) {
        for (size_t i = 0; i < PLANES; ++i)
            block.parts[i] =
                add<Lane>(subtract<Lane>(block.parts[i], prediction.parts[i]), digit_bias()) ^ digit_bias();
        Pixels32 planes = block.to_planes();
        if constexpr (HAS_GREEN) {
            planes.parts[0] = subtract<u8>(planes.parts[0], planes.parts[1]);
            planes.parts[2] = subtract<u8>(planes.parts[2], planes.parts[1]);
        }
        return planes;
    }

    static Pixels32 applied(Pixels32 planes, const Pixels32& prediction) {
        if constexpr (HAS_GREEN) {
            planes.parts[0] = add<u8>(planes.parts[0], planes.parts[1]);
            planes.parts[2] = add<u8>(planes.parts[2], planes.parts[1]);
        }
        Pixels32 block = planes.from_planes();
        for (size_t i = 0; i < PLANES; ++i)
            block.parts[i] =
                add<Lane>(subtract<Lane>(block.parts[i] ^ digit_bias(), digit_bias()), prediction.parts[i]);
        return block;
    }
};

// One way to store a block.
template <Pixels PIXELS>
struct Candidate {
    static constexpr size_t GROUPS = 4 * bytes_in(PIXELS);

    Block<PIXELS> planes;
    u64 codes = 0;
    size_t size = 0;

    Candidate(const Block<PIXELS>& block, const Block<PIXELS>& prediction)
        : planes(Residuals<PIXELS>::of(block, prediction)) {
        static constexpr u8 FOLDS[3][16] = {
            {4, 5, 6, 7, 0, 0, 0, 0, 12, 13, 14, 15}, {2, 3, 0, 0, 0, 0, 0, 0, 10, 11}, {1, 0, 0, 0, 0, 0, 0, 0, 9}};
        // The first of each group's bytes gets the bits of all eight.
        u8 folded[8 * GROUPS];
        for (size_t i = 0; i < bytes_in(PIXELS); ++i) {
            Vec zigzag = add<u8>(planes.parts[i], planes.parts[i]) ^ signs(planes.parts[i]);
            for (const u8* fold : FOLDS) zigzag = zigzag | shuffle(zigzag, load_twice(fold));
            store_vec(folded + 32 * i, zigzag);
        }
        for (size_t group = 0; group < GROUPS; group += 2) {
            const unsigned pair = CODES[folded[8 * group]] | CODES[folded[8 * group + 8]] << 3;
            codes |= u64(pair) << 3 * group;
            size += UNPACKINGS.sizes[pair];
        }
    }

    // Writes up to eight bytes past what it returns.
    u8* pack(u8* to) const {
        u8 packed[8 * GROUPS];
        for (size_t i = 0; i < bytes_in(PIXELS); ++i) {
            const unsigned low = codes >> 12 * i & 63, high = codes >> (12 * i + 6) & 63;
            const Vec masks = load_halves(UNPACKINGS.by_codes[low].masks, UNPACKINGS.by_codes[high].masks);
            Vec bits = add<u8>(planes.parts[i], halve(masks)) & masks;
            Vec widths = load_halves(bytes_of(UNPACKINGS.widths[low]), bytes_of(UNPACKINGS.widths[high]));
            // Neighbours join, until a group is one number. That moves to the top, and its bytes turn round.
            for (const auto& [first, second] : JOINS.halves) {
                bits = shift_left(shuffle(bits, load_twice(first)), widths) | shuffle(bits, load_twice(second));
                widths = add<u8>(widths, widths);
            }
            bits = shift_left(bits, subtract<u8>(load_twice(JOINS.sixty_fours), widths));
            store_vec(packed + 32 * i, shuffle(bits, load_twice(JOINS.turned)));
        }
        for (size_t group = 0; group < GROUPS; ++group) {
            std::memcpy(to, packed + 8 * group, 8);
            to += width_of(codes >> 3 * group & 7);
        }
        return to;
    }
};

template <Pixels PIXELS>
inline Block<PIXELS> load_block(const u8* from, size_t area, size_t count) {
    return __builtin_expect(count == BLOCK_PIXELS, 1) ? Block<PIXELS>::load(from, area)
                                                      : Block<PIXELS>::load_some(from, area, count);
}

template <Pixels PIXELS>
inline bool are_equal(const Block<PIXELS>& a, const Block<PIXELS>& b) {
    Vec bits = a.parts[0] ^ b.parts[0];
    for (size_t i = 1; i < bytes_in(PIXELS); ++i) bits = bits | (a.parts[i] ^ b.parts[i]);
    return is_zero(bits);
}

// The first pixel from which on the row above a block is whole and ends before the block.
size_t first_with_row_above(const Image& image) { return image.width >= BLOCK_PIXELS ? image.width : image.area; }

template <Pixels PIXELS>
std::optional<Cost> encode(const Encoding& job) {
    constexpr size_t PLANES = bytes_in(PIXELS), CONTROL = control_size(PLANES);
    const size_t area = job.image.area, row = job.image.row_bytes(), has_above = first_with_row_above(job.image);
    TwoStreams out(job);
    out.up = job.image.put_header(out.up);
    size_t skipped = 0, blocks = 0;
    for (size_t picture = 0; picture < job.image.size; picture += area * PLANES) {
        for (size_t pixel = 0; pixel < area; pixel += BLOCK_PIXELS) {
            const size_t at = picture + pixel * step_of(PIXELS), count = std::min(BLOCK_PIXELS, area - pixel);
            const auto block = load_block<PIXELS>(job.frame + at, area, count);
            const auto before = job.parent ? load_block<PIXELS>(job.parent + at, area, count) : Block<PIXELS>{};
            if (job.parent && are_equal(block, before)) {
                ++skipped;
                continue;
            }
            bool from_above = !job.parent && pixel >= has_above;
            Candidate<PIXELS> best(block, from_above ? load_block<PIXELS>(job.frame + at - row, area, count) : before);
            if (job.parent && pixel >= has_above) {
                const Candidate<PIXELS> other(block, load_block<PIXELS>(job.frame + at - row, area, count));
                if ((from_above = other.size < best.size)) best = other;
            }
            const u64 control =
                best.codes << CODES_SHIFT | std::min<size_t>(skipped, LONG_SKIP) << SKIP_SHIFT | from_above;
            store(out.down -= CONTROL, control, CONTROL);
            if (skipped >= LONG_SKIP) out.up = put_varint(out.up, skipped);
            out.up = best.pack(out.up);
            if (!out.fits()) return {};
            skipped = 0;
            ++blocks;
        }
    }
    if (!out.fits()) return {};
    return Cost{out.join(), 80 + blocks * (10 + 6 * PLANES)};
}

// Reads up to 16 bytes past those that it takes.
template <Pixels PIXELS>
inline Block<PIXELS> unpack(const u8*& data, u64 codes) {
    Block<PIXELS> planes;
    for (size_t i = 0; i < bytes_in(PIXELS); ++i, codes >>= 12) {
        const Unpacking &low = UNPACKINGS.by_codes[codes & 63], &high = UNPACKINGS.by_codes[codes >> 6 & 63];
        const u8* const middle = data + UNPACKINGS.sizes[codes & 63];
        const Vec pairs = shuffle(load_halves(data, middle), load_halves(low.windows, high.windows));
        const Vec first = multiply_high(pairs, load_halves(bytes_of(low.to_first), bytes_of(high.to_first)));
        const Vec second = multiply_low(pairs, load_halves(bytes_of(low.to_second), bytes_of(high.to_second)));
        const Vec masks = load_halves(low.masks, high.masks);
        planes.parts[i] = subtract<u8>(select(splat<u16>(0xFF), first, second) & masks, halve(masks));
        data = middle + UNPACKINGS.sizes[codes >> 6 & 63];
    }
    return planes;
}

template <Pixels PIXELS>
__attribute__((noinline)) Block<PIXELS> unpack_near_end(const u8* data, const u8* end, u64 codes, size_t& taken) {
    u8 padded[BLOCK_PIXELS * bytes_in(PIXELS) + 16] = {};
    std::memcpy(padded, data, end - data);
    const u8* from = padded;
    const Block<PIXELS> planes = unpack<PIXELS>(from, codes);
    taken = std::min(from - padded, end - data);
    return planes;
}

template <Pixels PIXELS>
void decode(const Decoding& job, const Image& image) {
    constexpr size_t PLANES = bytes_in(PIXELS);
    constexpr ptrdiff_t CONTROL = control_size(PLANES), MOST_READ = BLOCK_PIXELS * PLANES + 16;
    const size_t area = image.area, row = image.row_bytes(), has_above = first_with_row_above(image);
    const size_t padded_area = (area + BLOCK_PIXELS - 1) / BLOCK_PIXELS * BLOCK_PIXELS;
    const u8 *data = job.body, *controls = job.end, *const end = job.end;
    u8 *picture = job.frame, *const last_picture = job.frame + job.size - area * PLANES;
    // A frame with no parent is predicted from zeros instead.
    if (!job.has_parent)
        for (size_t at = 0; at < job.size; at += area * step_of(PIXELS))
            std::memset(job.frame + at, 0, std::min(area, has_above + BLOCK_PIXELS) * step_of(PIXELS));
    const u64 forbidden = job.has_parent ? 0 : LONG_SKIP << SKIP_SHIFT;
    const size_t body_size = end - data;
    size_t pixel = 0;
    for (; controls - data >= CONTROL; pixel += BLOCK_PIXELS) {
        controls -= CONTROL;
        const u64 control = load_little<CONTROL>(controls);
        size_t skip = control >> SKIP_SHIFT & LONG_SKIP;
        if (skip == LONG_SKIP) skip = std::min<u64>(take_varint(data, end), job.size);
        for (pixel += skip * BLOCK_PIXELS; __builtin_expect(pixel >= padded_area, 0); pixel -= padded_area) {
            if (picture == last_picture) damaged("residuals run past their frame");
            picture += area * PLANES;
        }
        const bool from_above = control & FROM_ABOVE;
        if (__builtin_expect((control & forbidden) | (pixel < has_above ? from_above : !from_above & !job.has_parent),
                             0))
            damaged("residuals have no prediction");

        Block<PIXELS> planes;
        if (__builtin_expect(end - data >= MOST_READ, 1)) {
            planes = unpack<PIXELS>(data, control >> CODES_SHIFT);
        } else {
            size_t taken;
            planes = unpack_near_end<PIXELS>(data, end, control >> CODES_SHIFT, taken);
            data += taken;
        }
        u8* const to = picture + pixel * step_of(PIXELS);
        // The next record of a read most likely follows this one. Both it and the frame may be far from the cache.
        __builtin_prefetch(data + body_size);
        for (size_t line = 0; line < BLOCK_PIXELS * PLANES; line += PIXELS == RGB_PLANES ? BLOCK_PIXELS : 64)
            __builtin_prefetch(to + WRITE_AHEAD + (PIXELS == RGB_PLANES ? line / BLOCK_PIXELS * area : line),
                               /*write=*/1);
        const u8* const from = to - (row & -size_t(from_above));
        if (__builtin_expect(pixel + BLOCK_PIXELS <= area, 1))
            Residuals<PIXELS>::applied(planes, Block<PIXELS>::load(from, area)).store(to, area);
        else
            Residuals<PIXELS>::applied(planes, Block<PIXELS>::load_some(from, area, area - pixel))
                .store_some(to, area, area - pixel);
    }
    if (data != controls || (!job.has_parent && (picture != last_picture || pixel != padded_area)))
        damaged("residuals run out of bytes");
}
