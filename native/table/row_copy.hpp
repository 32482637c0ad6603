// A table with frames keeps a short copy of each row right after that step's frames, and a *locator* for each id says
// where. Locators are small enough to stay in RAM, so one read fetches all of a step. Both are only shortcuts: a copy
// counts if its row's checksum holds, and otherwise the row itself is read.
#pragma once

#include <optional>

#include "table/layout.hpp"

namespace stepwell {

struct Locator {
    static constexpr size_t SIZE = 5;
    // On a longer blob tape, a locator doesn't tell the address.
    static constexpr u64 RANGE = u64(1) << 35;

    u64 end;   // of the copy
    u64 span;  // how much one read should fetch before that

    // Gives 0, which stands for no copy, if the span is too long for one read.
    u64 bits() const;
    static std::optional<Locator> from(u64 bits, u64 tape_start);
};

constexpr size_t MAX_COPIED_ROW = 256;

constexpr size_t largest_copy(size_t width) { return width + width / 8 + 1; }

// Writes a copy that will begin at address `start`. Returns its size.
size_t put_row_copy(const Layout& layout, const u8* row, u64 start, u8* to);
// Reads the copy that ends at `from`, and at address `end`, staying above `lowest`. The row gets no link and no mark.
bool take_row_copy(const Layout& layout, const u8* from, const u8* lowest, u64 end, u8* row);

}  // namespace stepwell
