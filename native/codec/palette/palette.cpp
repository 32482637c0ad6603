#include "codec/palette/palette.hpp"

#include <numeric>

#include "codec/block_tables.hpp"

namespace stepwell {
namespace {

constexpr size_t MAX_COLOURS = 256;

// For each byte of a pixel, the colours' values in rows of 16, each XORed with the row before it.
struct Lookup {
    u8 rows[4][MAX_COLOURS] = {};
    size_t colours = 0;
};

}  // namespace
}  // namespace stepwell

#define STEPWELL_LOOPS "codec/palette/loops.hpp"
#include "simd/each_unit.hpp"

namespace stepwell {
namespace {

// Numbers colours in the order of their coming.
class Colours {
public:
    Colours() { std::fill(std::begin(numbers_), std::end(numbers_), NONE); }

    // Gives MAX_COLOURS once there are too many.
    size_t number(u32 colour) {
        size_t slot = colour * 0x9E3779B1 >> (32 - SLOT_BITS);
        for (; numbers_[slot] != NONE; slot = (slot + 1) % (1 << SLOT_BITS))
            if (values[numbers_[slot]] == colour) return numbers_[slot];
        if (count == MAX_COLOURS) return MAX_COLOURS;
        values[count] = colour;
        return numbers_[slot] = u16(count++);
    }

    u32 values[MAX_COLOURS];
    size_t count = 0;

private:
    static constexpr unsigned SLOT_BITS = 12;
    static constexpr u16 NONE = 0xFFFF;
    u16 numbers_[1 << SLOT_BITS];
};

template <Pixels PIXELS>
bool number_pixels(const Encoding& job, Colours& colours, u8* numbers) {
    const size_t area = job.image.area;
    for (const u8* picture = job.frame; picture < job.frame + job.image.size; picture += area * bytes_in(PIXELS)) {
        for (size_t pixel = 0; pixel < area; ++pixel) {
            u32 colour = 0;
            for (size_t i = 0; i < bytes_in(PIXELS); ++i)
                colour |= u32(picture[PIXELS == RGB_PLANES ? i * area + pixel : pixel * bytes_in(PIXELS) + i]) << 8 * i;
            const size_t number = colours.number(colour);
            if (number == MAX_COLOURS) return false;
            *numbers++ = u8(number);
        }
    }
    return true;
}

// Dark ones first: neighbouring pixels then have indexes that differ little.
void sort_colours(Pixels pixels, Colours& colours, u8* numbers, size_t count) {
    const auto brightness = [&](u32 colour) -> u64 {
        if (pixels == WORDS_16 || pixels == WORDS_32) return colour;
        return u64((colour & 255) + (colour >> 8 & 255) + (colour >> 16 & 255)) << 32 | colour;
    };
    std::vector<u32> sorted(colours.values, colours.values + colours.count);
    std::sort(sorted.begin(), sorted.end(), [&](u32 a, u32 b) { return brightness(a) < brightness(b); });
    u8 places[MAX_COLOURS];
    for (size_t place = 0; place < sorted.size(); ++place) places[colours.number(sorted[place])] = u8(place);
    for (size_t pixel = 0; pixel < count; ++pixel) numbers[pixel] = places[numbers[pixel]];
    std::copy(sorted.begin(), sorted.end(), colours.values);
}

// Returns the codec that it has chosen. None of them uses `spare.frame` without a parent.
std::optional<std::pair<CodecId, Cost>> encode_indexes(Encoding job, CodecScratch& spare) {
    std::optional<std::pair<CodecId, Cost>> best;
    bool body_is_best = false;
    job.limit = std::min(job.limit, job.image.size);
    for (const CodecId id : {RESIDUALS, COPIES, RAW}) {
        // Copies decode more slowly, so they must save a good deal.
        Encoding trial = job;
        if (best) trial.limit = best->second.bytes * 3 / 4;
        const auto cost = id == RAW && best ? std::nullopt : codec(id).encode(trial, spare);
        if (cost) best = {id, *cost};
        if (cost || id != RAW) body_is_best = bool(cost);
    }
    if (best && !body_is_best) codec(best->first).encode(job, spare);
    return best;
}

}  // namespace

std::optional<Cost> encode_palette(const Encoding& job, CodecScratch& spare) {
    const Image& image = job.image;
    const size_t bytes = bytes_in(image.pixels), pixels = image.size / bytes;
    u8* const indexes = scratch(spare.frame, pixels);
    Colours colours;
    if (!with_pixels(image.pixels, [&](auto kind) { return number_pixels<kind()>(job, colours, indexes); })) return {};
    if (Image::MAX_HEADER + 2 + colours.count * bytes > job.limit) return {};
    sort_colours(image.pixels, colours, indexes, pixels);

    u8* to = image.put_header(job.body);
    *to++ = u8(colours.count - 1);
    for (size_t i = 0; i < colours.count; ++i, to += bytes) store(to, colours.values[i], bytes);
    const size_t header = to + 1 - job.body;
    const auto inner =
        encode_indexes({{GREY, pixels, image.width, pixels}, indexes, nullptr, job.limit - header, to + 1}, spare);
    if (!inner) return {};
    *to = inner->first;
    const size_t lookups = pixels / BLOCK_PIXELS * (6 + bytes * (colours.count + 15) / 16);
    return Cost{header + inner->second.bytes, 200 + inner->second.work + lookups};
}

void decode_palette(const Decoding& job, CodecScratch& spare) {
    const u8* from = job.body;
    const Image image = Image::take_header(from, job.end, job.size);
    const size_t bytes = bytes_in(image.pixels), pixels = image.size / bytes;
    Lookup lookup;
    lookup.colours = from < job.end ? *from++ + 1 : MAX_COLOURS;
    if (lookup.colours * bytes >= size_t(job.end - from)) damaged("a palette runs out of bytes");
    for (size_t colour = 0; colour < lookup.colours; ++colour)
        for (size_t i = 0; i < bytes; ++i, ++from)
            lookup.rows[i][colour] = *from ^ (colour % 128 >= 16 ? from[-16 * ptrdiff_t(bytes)] : 0);
    const unsigned inner = *from++;
    if (inner == PALETTE) damaged("a palette's indexes have a palette");

    // The lookups read whole blocks.
    u8* const indexes = scratch(spare.frame, pixels + BLOCK_PIXELS);
    codec(inner).decode({from, job.end, indexes, pixels, /*has_parent=*/false}, spare);
    with_pixels(image.pixels, [&](auto kind) { ON_BEST_UNIT(look_up<kind()>(image, lookup, indexes, job.frame)); });
}

}  // namespace stepwell
