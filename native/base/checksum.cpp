#include "base/checksum.hpp"

#include <array>

#include "base/cpu.hpp"

namespace stepwell {
namespace {

constexpr std::array<u32, 256> make_table() {
    std::array<u32, 256> table{};
    for (u32 i = 0; i < 256; ++i) {
        u32 crc = i;
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78 : 0);
        table[i] = crc;
    }
    return table;
}

struct Portable {
    static u32 byte(u32 crc, u8 value) {
        static constexpr auto table = make_table();
        return (crc >> 8) ^ table[(crc ^ value) & 255];
    }
    static u32 word(u32 crc, u64 value) {
        for (int i = 0; i < 8; ++i, value >>= 8) crc = byte(crc, u8(value));
        return crc;
    }
};

template <class Crc>
u32 run(u32 a, const u8* data, size_t size) {
    if (size < 8) {
        for (; size; ++data, --size) a = Crc::byte(a, *data);
        return a;
    }
    if (size >= 256) {
        const size_t lane = size / 24 * 8;
        u32 b = 1, c = 2;
        for (size_t i = 0; i < lane; i += 8) {
            a = Crc::word(a, load<u64>(data + i));
            b = Crc::word(b, load<u64>(data + lane + i));
            c = Crc::word(c, load<u64>(data + 2 * lane + i));
        }
        a = Crc::word(Crc::word(a, u64(b) << 32), u64(c) << 32);
        data += 3 * lane;
        size -= 3 * lane;
        if (!size) return a;
    }
    for (; size > 8; data += 8, size -= 8) a = Crc::word(a, load<u64>(data));
    // The last 1 to 8 bytes in one step: zeros fed to a zero register leave it zero.
    const size_t unused = 64 - 8 * size;
    const u64 tail = load<u64>(data + size - 8) >> unused;
    return Crc::word(0, (tail ^ a) << unused) ^ u32(u64(a) >> 1 >> (63 - unused));
}

#ifdef STEPWELL_X86
struct Hardware {
    STEPWELL_X86 static u32 byte(u32 crc, u8 value) { return _mm_crc32_u8(crc, value); }
    STEPWELL_X86 static u32 word(u32 crc, u64 value) { return u32(_mm_crc32_u64(crc, value)); }
};

STEPWELL_X86 __attribute__((flatten)) u32 run_hardware(u32 seed, const u8* data, size_t size) {
    return run<Hardware>(seed, data, size);
}
#elif defined(STEPWELL_ARM)
// In assembly, since many compilers offer the intrinsics only to a build for processors that all have them.
struct Hardware {
    static u32 byte(u32 crc, u8 value) {
        asm volatile(".arch_extension crc\n crc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(u32(value)));
        return crc;
    }
    static u32 word(u32 crc, u64 value) {
        asm volatile(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(value));
        return crc;
    }
};

u32 run_hardware(u32 seed, const u8* data, size_t size) { return run<Hardware>(seed, data, size); }
#endif

}  // namespace

u32 checksum(u32 seed, const u8* data, size_t size) {
#ifdef STEPWELL_VECTORS
    if (vector_unit) return run_hardware(seed, data, size);
#endif
    return run<Portable>(seed, data, size);
}

}  // namespace stepwell
