// Loops over runs of rows, for recovery, checking and episodes. They run under the lock.
#pragma once

#include "read/reader.hpp"

namespace stepwell {

struct Verdict {
    u64 stop;            // the first id that isn't sound, or the end of the range
    std::string reason;  // why not
    bool linked;         // whether the sound steps' links and episode records are right
};

// Verifies every byte of the steps from `start` on, up to the first bad one, and moves `counters`
// past them. With `mend`, it rewrites links and episode records that are wrong.
Verdict verify(const TableView& view, Reader& reader, u64 start, u64 stop, bool mend, Counters& counters);

// Writes five numbers for each id: its link back, `t`, episode, flags and link on. A mark counts as FINISHES, and an
// open link as 0.
constexpr size_t HEADER_COLUMNS = 5;
void read_headers(const TableView& view, Reader& reader, const i64* ids, size_t count, i64* to);

// The ids, with -1 for each that isn't live, or has been deleted.
std::vector<i64> readable(const TableView& view, Reader& reader, const i64* ids, size_t count);

// Follows an episode from `id` for up to `steps` steps. Returns the id that it got to.
u64 walk(const TableView& view, Reader& reader, u64 id, u64 steps);

}  // namespace stepwell
