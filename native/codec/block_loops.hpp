// For the loops of several codecs: a block of 32 pixels in vectors, as it lies in its frame or as a plane for each
// byte.

template <Pixels PIXELS>
struct Block {
    static constexpr size_t BYTES = bytes_in(PIXELS);
    static constexpr bool INTERLEAVED = step_of(PIXELS) > 1;

    // The low halves hold the first 16 pixels, and the high halves the others.
    Vec parts[BYTES];

    // `area` is the distance between planes, where the frame has those.
    static Block load(const u8* from, size_t area) {
        Block block;
        for (size_t i = 0; i < BYTES; ++i)
            block.parts[i] =
                INTERLEAVED ? load_halves(from + 16 * i, from + 16 * (BYTES + i)) : load_vec(from + i * area);
        return block;
    }

    void store(u8* to, size_t area) const {
        for (size_t i = 0; i < BYTES; ++i)
            INTERLEAVED ? store_halves(to + 16 * i, to + 16 * (BYTES + i), parts[i])
                        : store_vec(to + i * area, parts[i]);
    }

    // These two are for the last block of a picture, which has fewer pixels. Zeros stand for the rest.
    static Block load_some(const u8* from, size_t area, size_t count) {
        u8 padded[BLOCK_PIXELS * BYTES] = {};
        for (size_t i = 0; i < (INTERLEAVED ? 1 : BYTES); ++i)
            std::memcpy(padded + i * BLOCK_PIXELS, from + i * area, count * step_of(PIXELS));
        return load(padded, BLOCK_PIXELS);
    }

    void store_some(u8* to, size_t area, size_t count) const {
        u8 padded[BLOCK_PIXELS * BYTES];
        store(padded, BLOCK_PIXELS);
        for (size_t i = 0; i < (INTERLEAVED ? 1 : BYTES); ++i)
            std::memcpy(to + i * area, padded + i * BLOCK_PIXELS, count * step_of(PIXELS));
    }

    Block to_planes() const { return INTERLEAVED ? rearranged(TO_PLANES<BYTES>) : *this; }

    Block from_planes() const {
        if constexpr (PIXELS == RGB) return three_from_planes();
        return INTERLEAVED ? rearranged(FROM_PLANES<BYTES>) : *this;
    }

private:
    Block rearranged(const Rearrangement<BYTES>& table) const {
        Block block{};
        for (size_t to = 0; to < BYTES; ++to)
            for (size_t from = 0; from < BYTES; ++from)
                block.parts[to] = block.parts[to] | shuffle(parts[from], load_twice(table.indexes[to][from]));
        return block;
    }

    // Three planes never want the same place in two of the parts, so each needs just one shuffle.
    Block three_from_planes() const {
        Vec spread[3], thirds[3];
        for (size_t i = 0; i < 3; ++i) {
            spread[i] = shuffle(parts[i], load_twice(THIRDS.spreads[i]));
            thirds[i] = load_twice(THIRDS.masks[i]);
        }
        Block block;
        for (size_t i = 0; i < 3; ++i)
            block.parts[i] = select(thirds[0], spread[i], select(thirds[1], spread[(i + 1) % 3], spread[(i + 2) % 3]));
        return block;
    }
};
