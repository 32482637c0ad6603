// Where a table keeps each field. Python decides it, in `_engine/layout.py`; docs/format.md
// describes the bytes.
#pragma once

#include "base/bytes.hpp"
#include "table/stack.hpp"

namespace stepwell {

enum TapeName {
    ROWS,
    BLOBS,
    EPISODES,
    STATE,
    REDO,
    PRIORITIES,
    MASSES,
    SUMS_1,
    SUMS_2,
    SUMS_3,
    LOCATORS,
    LABELS,
    TALLIES,
    TAPES
};

enum Kind {
    INLINE,     // in the row
    CARRIED,    // a small X, which is normally the next_X in its stream's previous row
    FRAMED,     // on the blob tape, as a run of frames
    RAGGED,     // as plain bytes on the blob tape
    MUTABLE,    // in the step's versions on the state tape
    PRECEDING,  // a framed X, which is found from its next_X. In a `Field` it is FRAMED, with a `successor_offset`.
};

// The start of every row. The link and the mark are written later, so the checksum leaves them out.
namespace row {
constexpr size_t CHECKSUM = 0, LINK = 4, MARK = 8, FLAGS = 9, BACK = 10, T = 14, EPISODE = 19, HEADER = 24;
constexpr u8 OPENS = 1, FINISHES = 2, BREAKS = 4, CARRIES = 8;
constexpr u8 ENDED = 0xA5;      // the mark that `end_episode` leaves
constexpr u32 OPEN = 1u << 31;  // in a link: no successor yet, and the rest is the writer's number
constexpr u32 MAX_LINK = OPEN - 1;
}  // namespace row

// Bytes on the blob tape. A row keeps the low 48 bits of the address, which the tape's start completes.
struct Ref {
    static constexpr size_t SIZE = 14;
    u64 at = 0;
    u32 size = 0;  // of a framed value: a `ValueShape`
    u32 sum = 0;

    static Ref from(const u8* bytes, u64 tape_start) {
        const u64 ahead = (load<u64>(bytes, 6) - tape_start) & ((u64(1) << 48) - 1);
        return {tape_start + ahead, load<u32>(bytes + 6), load<u32>(bytes + 10)};
    }
    void put(u8* bytes) const {
        store(bytes, at, 6);
        store(bytes + 6, size);
        store(bytes + 10, sum);
    }
};

// What a row keeps of a PRECEDING field: its checksum, and how many frames before next_X's newest its own newest is.
constexpr size_t PRECEDING_SIZE = 5;

struct Field {
    Kind kind;
    size_t size;    // in bytes; 0 if ragged
    size_t offset;  // in the row, the carried block or the version
    char type;      // NumPy's kind: b, i, u, f or c; or E for bfloat16, U for str, and S for bytes
    size_t item;
    std::vector<i64> shape;
    std::vector<Stack> stacks;    // if it is framed: the layouts to try, best first
    size_t successor_offset = 0;  // of the next_X whose `Ref` leads to it, if it has none of its own

    double number(const u8* bytes) const;
};

// A field, and its successor if it has one: they share bytes with each other along a stream.
struct Channel {
    int field, successor;
};

struct Layout {
    std::vector<Field> fields;
    std::vector<Channel> small_pairs, framed, ragged;
    size_t width = row::HEADER;
    size_t carry_size = 0;    // of the carried block. Its `Ref` follows the header.
    size_t carry_offset = 0;  // of the same block of successors, in a row
    size_t ragged_total = 0;  // where a row keeps `Counters::ragged`, if the table has ragged fields
    size_t state_size = 0;
    int terminated = -1, truncated = -1;
    double alpha = -1;
    bool has_locators = false;

    bool prioritized() const { return alpha >= 0; }
    size_t version_size() const { return 8 + state_size; }
};

inline double Field::number(const u8* bytes) const {
    if (type == 'E') return load<float>(bytes_of(u32(load<u16>(bytes)) << 16));
    if (type == 'f' && item == 2) {
        const u32 half = load<u16>(bytes), exponent = half >> 10 & 31, fraction = half & 1023;
        const double size = exponent == 31 ? (fraction ? __builtin_nan("") : __builtin_inf())
                            : exponent     ? __builtin_ldexp(1024 + fraction, int(exponent) - 25)
                                           : __builtin_ldexp(fraction, -24);
        return half >> 15 ? -size : size;
    }
    if (type == 'f') return item == 4 ? load<float>(bytes) : load<double>(bytes);
    if (item == 1 && type != 'i') return *bytes;
    const u64 raw = load<u64>(bytes, item);
    const size_t unused = 64 - 8 * item;
    return type == 'i' ? double(i64(raw << unused) >> unused) : double(raw);
}

}  // namespace stepwell
