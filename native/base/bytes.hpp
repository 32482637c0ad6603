// Integer types, little-endian loads and stores, varints, and the one exception type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the file format is little-endian");

namespace stepwell {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;
using Bytes = std::vector<u8>;

// Python turns `kind` into one of its own errors, in `_errors.from_native`.
struct Failure {
    const char* kind;
    i64 number = -1;  // an errno, a step's id or a count
    const char* what = "";
    std::string path{}, table{};

    bool is(const char* other) const { return std::strcmp(kind, other) == 0; }
};

[[noreturn]] inline void damaged(const char* what, i64 id = -1) { throw Failure{"damage", id, what}; }

template <class T>
T load(const u8* from, size_t size = sizeof(T)) {
    T value{};
    std::memcpy(&value, from, size);
    return value;
}

// A number of SIZE bytes, put together in a register. Through memory, an odd size would stall the processor.
template <size_t SIZE>
u64 load_little(const u8* from) {
    if constexpr (SIZE > 4) return load<u32>(from) | u64(load<u32>(from + SIZE - 4)) << 8 * (SIZE - 4);
    return load<u64>(from, SIZE);
}

template <class T>
void store(u8* to, T value, size_t size = sizeof(T)) {
    std::memcpy(to, &value, size);
}

template <class T>
const u8* bytes_of(const T& value) {
    return reinterpret_cast<const u8*>(&value);
}

// A call to memcpy costs more than copying a scalar or a short vector.
inline void copy_small(u8* to, const u8* from, size_t size) {
    const auto ends = [&](size_t part) {
        std::memcpy(to, from, part);
        std::memcpy(to + size - part, from + size - part, part);
    };
    if (size == 1)
        *to = *from;
    else if (size - 4 <= 4)
        ends(4);
    else if (size - 8 <= 8)
        ends(8);
    else if (size - 16 <= 16)
        ends(16);
    else if (size)
        std::memcpy(to, from, size);
}

inline bool same(const u8* a, const u8* b, size_t size) { return !size || !std::memcmp(a, b, size); }

inline void prefetch_lines(const u8* data, size_t size) {
    for (uintptr_t at = uintptr_t(data) & ~uintptr_t(63); at < uintptr_t(data) + size; at += 64)
        __builtin_prefetch(reinterpret_cast<const void*>(at));
}

// Scratch space that only ever grows, and to no more than was asked for.
inline u8* scratch(Bytes& buffer, size_t size) {
    if (buffer.size() < size) {
        Bytes().swap(buffer);
        buffer.resize(size);
    }
    return buffer.data();
}

inline u8* put_varint(u8* to, u64 value) {
    for (; value >= 128; value >>= 7) *to++ = u8(value | 128);
    *to++ = u8(value);
    return to;
}

inline u64 take_varint(const u8*& from, const u8* end) {
    u64 value = 0;
    for (int shift = 0; from < end && shift < 64; shift += 7) {
        const u8 byte = *from++;
        value |= u64(byte & 127) << shift;
        if (byte < 128) return value;
    }
    damaged("a number runs past its record");
}

// Takes a varint whose bytes lie in reverse order and end at `from`.
inline u64 take_varint_back(const u8*& from, const u8* start) {
    u64 value = 0;
    for (int shift = 0; from > start && shift < 64; shift += 7) {
        const u8 byte = *--from;
        value |= u64(byte & 127) << shift;
        if (byte < 128) return value;
    }
    damaged("a number runs past its record");
}

// Maps 0, -1, 1, -2... to 0, 1, 2, 3..., and back.
inline u64 zigzag(u64 value) { return value << 1 ^ -(value >> 63); }
inline u64 unzigzag(u64 code) { return code >> 1 ^ -(code & 1); }

}  // namespace stepwell
