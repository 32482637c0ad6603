// The loops of `palette.cpp`.

#include "codec/block_loops.hpp"

// Looks up indexes below 128 among the colours from `first` on. Each row answers for the indexes from its own on, and
// undoes the row before it.
template <Pixels PIXELS>
inline Block<PIXELS> look_up_half(const Lookup& lookup, size_t first, Vec indexes) {
    Block<PIXELS> planes{};
    for (size_t row = first; row < std::min(lookup.colours, first + 128); row += 16) {
        for (size_t i = 0; i < bytes_in(PIXELS); ++i)
            planes.parts[i] = planes.parts[i] ^ shuffle(load_twice(lookup.rows[i] + row), indexes);
        indexes = subtract<u8>(indexes, splat<u8>(16));
    }
    return planes;
}

template <Pixels PIXELS>
void look_up(const Image& image, const Lookup& lookup, const u8* indexes, u8* frame) {
    const size_t area = image.area;
    for (u8* picture = frame; picture < frame + image.size; picture += area * bytes_in(PIXELS), indexes += area) {
        for (size_t pixel = 0; pixel < area; pixel += BLOCK_PIXELS) {
            const Vec block = load_vec(indexes + pixel);
            Block<PIXELS> planes = look_up_half<PIXELS>(lookup, 0, block);
            if (lookup.colours > 128) {
                const Block<PIXELS> upper = look_up_half<PIXELS>(lookup, 128, block & splat<u8>(127));
                for (size_t i = 0; i < bytes_in(PIXELS); ++i)
                    planes.parts[i] = select(signs(block), upper.parts[i], planes.parts[i]);
            }
            u8* const to = picture + pixel * step_of(PIXELS);
            if (pixel + BLOCK_PIXELS <= area)
                planes.from_planes().store(to, area);
            else
                planes.from_planes().store_some(to, area, area - pixel);
        }
    }
}
