// The loops of `copies.cpp`.

// How many bytes agree, up to `most`.
size_t common_length(const u8* a, const u8* b, size_t most) {
    size_t length = 0;
    for (; length + 8 <= most; length += 8)
        if (const u64 bits = load<u64>(a + length) ^ load<u64>(b + length)) return length + __builtin_ctzll(bits) / 8;
    while (length < most && a[length] == b[length]) ++length;
    return length;
}

class MatchFinder {
public:
    MatchFinder(const Encoding& job, u32* hashes)
        : job_(job), unit_(step_of(job.image.pixels)), pixels_(job.image.size / unit_), hashes_(hashes) {}

    // The longest copy among a few likely ones, for a pixel that has at least eight bytes left.
    Operation best_at(size_t pixel) {
        pixel_ = pixel;
        longest_ = 7;
        best_ = {};
        u32& seen = hashes_[hash(job_.frame + pixel * unit_)];
        for (const Operation& recent : recent_) consider(recent.from_parent, recent.offset);
        consider(false, 1);
        consider(false, i64(job_.image.width));
        consider(false, i64(pixel - seen));
        seen = u32(pixel);
        if (job_.parent) {
            consider(true, 0);
            // Only what isn't simply where it was is worth a search of the parent.
            if (longest_ < 64) consider(true, i64(search_parent() - pixel));
        }
        if (longest_ >= 8) best_.length = longest_ / unit_;
        return best_;
    }

    void remember(const Operation& used) {
        if (used.from_parent == recent_[0].from_parent && used.offset == recent_[0].offset) return;
        recent_[1] = recent_[0];
        recent_[0] = used;
    }

private:
    static size_t hash(const u8* bytes) { return load<u64>(bytes) * 0x9E3779B97F4A7C15 >> (64 - HASH_BITS); }

    // The parent's table runs some rows ahead of the pixel, since things move both ways.
    size_t search_parent() {
        u32* const table = hashes_ + (1 << HASH_BITS);
        const size_t ahead = std::min<size_t>(Operation::MAX_OFFSET, std::max<size_t>(1024, 16 * job_.image.width));
        indexed_ = std::max(indexed_, pixel_ - std::min(pixel_, ahead));
        for (const size_t stop = std::min(pixel_ + ahead, (job_.image.size - 8) / unit_); indexed_ < stop; ++indexed_)
            table[hash(job_.parent + indexed_ * unit_)] = u32(indexed_);
        return table[hash(job_.frame + pixel_ * unit_)];
    }

    void consider(bool from_parent, i64 offset) {
        const size_t source = from_parent ? pixel_ + offset : pixel_ - offset;
        if (std::abs(offset) > Operation::MAX_OFFSET || source >= (from_parent ? pixels_ : pixel_)) return;
        const u8* const from = (from_parent ? job_.parent : job_.frame) + source * unit_;
        const u8* const to = job_.frame + pixel_ * unit_;
        const size_t most = std::min(Operation::MAX_LENGTH, pixels_ - std::max(source, pixel_)) * unit_;
        if (most <= longest_ || from[longest_] != to[longest_]) return;
        if (const size_t length = common_length(from, to, most); length > longest_) {
            longest_ = length;
            best_ = {0, 0, from_parent, offset};
        }
    }

    const Encoding& job_;
    const size_t unit_, pixels_;
    u32* const hashes_;
    size_t pixel_ = 0, longest_ = 0, indexed_ = 0;
    Operation best_, recent_[2];
};

std::optional<Cost> encode(const Encoding& job, u32* hashes) {
    const size_t size = job.image.size, unit = step_of(job.image.pixels), pixels = size / unit;
    MatchFinder finder(job, hashes);
    TwoStreams out(job);
    *out.up++ = u8(unit);
    size_t operations = 0;
    for (size_t done = 0, misses = 0; done < pixels; ++operations) {
        const size_t most = std::min(pixels, done + Operation::MAX_LITERALS);
        Operation operation;
        size_t pixel = done;
        // Where nothing has matched for a while, it looks at ever fewer pixels.
        while (pixel < most && pixel * unit + 8 <= size && !(operation = finder.best_at(pixel)).length)
            pixel += 1 + misses++ / 32;
        if (operation.length) {
            finder.remember(operation);
            misses = 0;
        }
        operation.literals = (operation.length ? pixel : most) - done;
        std::memcpy(out.up, job.frame + done * unit, operation.literals * unit);
        out.up += operation.literals * unit;
        store(out.down -= Operation::SIZE, operation.bits());
        if (!out.fits() || out.is_hopeless(done * unit)) return {};
        done += operation.literals + operation.length;
    }
    return Cost{out.join(), 30 * operations + size / (job.parent ? 10 : 16)};
}

// Copies whole vectors, so it reads and writes up to 32 bytes too many.
inline void copy_roughly(u8* to, const u8* from, size_t size) {
    size_t at = 0;
    do store_vec(to + at, load_vec(from + at));
    while ((at += 32) < size);
}

inline void repeat_roughly(u8* to, size_t period, size_t size) {
    const Vec pattern =
        period <= 16 ? shuffle(load_twice(to - period), load_vec(REPEATS.indexes[period])) : load_vec(to - period);
    for (size_t at = 0; at < size; at += REPEATS.steps[period]) store_vec(to + at, pattern);
}

void decode(const Decoding& job, const u8* parent) {
    const u8 *literal = job.body, *operations = job.end, *const end = job.end;
    const size_t unit = take_varint(literal, end), size = job.size;
    if (!unit || unit > 4) damaged("a frame has an unknown kind of pixel");
    u8* const frame = job.frame;
    size_t at = 0;
    while (operations - literal >= ptrdiff_t(Operation::SIZE)) {
        const Operation operation = Operation::from(load<u32>(operations -= Operation::SIZE));
        const size_t literals = operation.literals * unit, length = operation.length * unit;
        if (literals > size_t(operations - literal)) damaged("copies run out of bytes");
        if (literals + length > size - at) damaged("a copy runs past its frame");
        const bool has_room = at + literals + length + 32 <= size;
        if (has_room && literals + 32 <= size_t(end - literal))
            copy_roughly(frame + at, literal, literals);
        else
            std::memcpy(frame + at, literal, literals);
        literal += literals;
        at += literals;
        if (!length) continue;

        const size_t distance = operation.offset * i64(unit);
        const size_t source = operation.from_parent ? at + distance : at - distance;
        if (operation.from_parent ? !parent || source > size - length : source >= at)
            damaged("a copy comes from outside its frame");
        const u8* const from = (operation.from_parent ? parent : frame) + source;
        const bool overlaps = !operation.from_parent && distance < 32;
        // Near the frame's end, the last bytes go one at a time.
        const size_t rough = has_room ? length : size - at - std::min<size_t>(size - at, 32);
        if (rough) overlaps ? repeat_roughly(frame + at, distance, rough) : copy_roughly(frame + at, from, rough);
        for (size_t done = rough; done < length; ++done) frame[at + done] = from[done];
        at += length;
    }
    if (literal != operations || at != size) damaged("copies run out of bytes");
}
