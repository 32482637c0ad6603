#include "table/row_copy.hpp"

namespace stepwell {
namespace {

constexpr u64 SPAN_CODES = 32;

// Three steps to each doubling, from 256 bytes to 256 KiB.
constexpr u64 span_of(u64 code) {
    constexpr u64 STEPS[] = {256, 320, 400};
    return STEPS[(code - 1) % 3] << (code - 1) / 3;
}

// Turns each frame's address into its distance before `start`, which has more zeros, and back.
void reflect_addresses(const Layout& layout, u64 start, u8* row) {
    for (const Field& field : layout.fields)
        if (field.kind == FRAMED && !field.successor_offset)
            store(row + field.offset, start - load_little<6>(row + field.offset), 6);
}

}  // namespace

u64 Locator::bits() const {
    for (u64 code = 1; code < SPAN_CODES; ++code)
        if (span <= span_of(code)) return end % RANGE * SPAN_CODES + code;
    return 0;
}

std::optional<Locator> Locator::from(u64 bits, u64 tape_start) {
    if (bits % SPAN_CODES == 0) return {};
    return Locator{tape_start + (bits / SPAN_CODES - tape_start) % RANGE, span_of(bits % SPAN_CODES)};
}

// The row's bytes that aren't zero, and then a bit for each of its bytes.
size_t put_row_copy(const Layout& layout, const u8* row, u64 start, u8* to) {
    const size_t mask_size = (layout.width + 7) / 8;
    u8 plain[MAX_COPIED_ROW], masks[MAX_COPIED_ROW / 8];
    std::memset(plain + 8 * (mask_size - 1), 0, 8);
    std::memcpy(plain, row, layout.width);
    std::memset(plain + row::LINK, 0, row::FLAGS - row::LINK);
    reflect_addresses(layout, start, plain);
    size_t size = 0;
    for (size_t group = 0; group < mask_size; ++group) {
        unsigned mask = 0;
        for (size_t bit = 0; bit < 8; ++bit) {
            const u8 byte = to[size] = plain[8 * group + bit];
            size += byte != 0;
            mask |= unsigned(byte != 0) << bit;
        }
        masks[group] = u8(mask);
    }
    std::memcpy(to + size, masks, mask_size);
    return size + mask_size;
}

bool take_row_copy(const Layout& layout, const u8* const copy_end, const u8* lowest, u64 end, u8* row) {
    const size_t mask_size = (layout.width + 7) / 8;
    if (size_t(copy_end - lowest) < mask_size) return false;
    const u8 *const masks = copy_end - mask_size, *from = masks;
    u8 plain[MAX_COPIED_ROW];
    for (size_t group = mask_size; group--;) {
        const unsigned mask = masks[group];
        u64 word = 0;
        for (unsigned left = mask; left;) {
            const unsigned bit = 31 - __builtin_clz(left);
            if (from == lowest) return false;
            word |= u64(*--from) << 8 * bit;
            left ^= 1u << bit;
        }
        store(plain + 8 * group, word);
    }
    std::memcpy(row, plain, layout.width);
    reflect_addresses(layout, end - (copy_end - from), row);
    return true;
}

}  // namespace stepwell
