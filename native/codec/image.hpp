// A frame's bytes, seen as pixels in rows. A wrong guess costs bytes, never a wrong value.
#pragma once

#include "base/bytes.hpp"

namespace stepwell {

enum Pixels : u8 {
    GREY,        // one byte each
    RGB,         // three bytes side by side
    RGB_PLANES,  // three bytes, each in a plane of its own
    RGBA,        // four bytes side by side
    WORDS_16,    // one number of two bytes
    WORDS_32,    // one number of four bytes
    PIXEL_KINDS,
};

constexpr size_t bytes_in(Pixels pixels) {
    constexpr u8 sizes[PIXEL_KINDS] = {1, 3, 3, 4, 2, 4};
    return sizes[pixels];
}

// From one pixel to the next, in bytes.
constexpr size_t step_of(Pixels pixels) { return pixels == RGB_PLANES ? 1 : bytes_in(pixels); }

struct Image {
    static constexpr size_t MAX_HEADER = 11;

    Pixels pixels = GREY;
    size_t size = 0;   // of the frame, in bytes
    size_t width = 0;  // of a row, in pixels; 0 if the frame has no rows
    size_t area = 0;   // of a picture, in pixels. A frame is one picture, unless it has several sets of planes.

    // From an array's shape and the size of its items.
    static Image guess(std::vector<i64> shape, size_t item);

    size_t row_bytes() const { return width * step_of(pixels); }

    u8* put_header(u8* to) const;
    // Throws unless the header fits a frame of that size.
    static Image take_header(const u8*& from, const u8* end, size_t size);
};

// Calls `job` with the kind as a constant, for a template.
template <class Job>
auto with_pixels(Pixels pixels, Job job) {
    switch (pixels) {
        case RGB:
            return job(std::integral_constant<Pixels, RGB>());
        case RGB_PLANES:
            return job(std::integral_constant<Pixels, RGB_PLANES>());
        case RGBA:
            return job(std::integral_constant<Pixels, RGBA>());
        case WORDS_16:
            return job(std::integral_constant<Pixels, WORDS_16>());
        case WORDS_32:
            return job(std::integral_constant<Pixels, WORDS_32>());
        default:
            return job(std::integral_constant<Pixels, GREY>());
    }
}

}  // namespace stepwell
