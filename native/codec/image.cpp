#include "codec/image.hpp"

namespace stepwell {

// A shorter last axis holds a pixel's channels, or is too short to be worth calling a row.
constexpr size_t MIN_ROW = 32;

Image Image::guess(std::vector<i64> shape, size_t item) {
    shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
    Image image;
    image.size = item;
    for (const i64 length : shape) image.size *= length;
    const size_t axes = shape.size();
    if (item > 1)
        image.pixels = item == 2 ? WORDS_16 : WORDS_32;
    else if (axes >= 2 && (shape.back() == 3 || shape.back() == 4))
        image.pixels = shape.back() == 3 ? RGB : RGBA;
    else if (axes >= 3 && shape[axes - 3] % 3 == 0 && size_t(shape.back()) >= MIN_ROW / 2)
        image.pixels = RGB_PLANES;
    image.area = image.pixels == RGB_PLANES ? shape[axes - 2] * shape.back() : image.size / bytes_in(image.pixels);

    size_t row_bytes = item;
    for (size_t axis = axes; axis-- && row_bytes < MIN_ROW * step_of(image.pixels);) row_bytes *= shape[axis];
    image.width = row_bytes / step_of(image.pixels);
    if (image.width >= image.area) image.width = 0;
    return image;
}

u8* Image::put_header(u8* to) const {
    *to++ = pixels;
    to = put_varint(to, width);
    return pixels == RGB_PLANES ? put_varint(to, area) : to;
}

Image Image::take_header(const u8*& from, const u8* end, size_t size) {
    const u64 pixels = take_varint(from, end);
    if (pixels >= PIXEL_KINDS) damaged("a frame has an unknown kind of pixel");
    Image image{Pixels(pixels), size};
    image.width = take_varint(from, end);
    const size_t bytes = bytes_in(image.pixels);
    image.area = image.pixels == RGB_PLANES ? take_varint(from, end) : size / bytes;
    if (image.width >= image.area || image.area > size || size % (image.area * bytes))
        damaged("a frame has an impossible shape");
    return image;
}

}  // namespace stepwell
