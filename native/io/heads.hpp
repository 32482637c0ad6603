// The heads file: the few numbers that change with every step, shared by all users of a store.
// Nothing here has to survive a power loss: it can all be rebuilt from the other files.
#pragma once

#include <atomic>

#include "base/checksum.hpp"
#include "io/faults.hpp"

namespace stepwell {

constexpr size_t MAX_TABLES = 100'000;

// The store's own words come first. Python's `Word` names the rest of them.
enum Word { LOCK, JOURNAL, FREES, BOOT = 7, WORDS = 16 };

struct Counters {
    u64 blob = 0;      // the first unused address of the blob tape
    u64 episodes = 0;  // begun so far
    u64 ragged = 0;    // bytes of ragged fields added so far
    u64 gap = 0;       // the longest link so far
    double top_priority = 0;
};

struct Head {
    std::atomic<u64> published;  // twice the next id, plus which of `counters` goes with it
    Counters counters[2];
    SharedNumber<u64> summed;   // the sum tree covers the ids below this
    SharedNumber<u64> updates;  // stamps the sum tree's nodes
    // Set during a change, so that whoever has the lock next knows if it was cut short.
    SharedNumber<u8> appending, updating, prioritizing;
    SharedNumber<u8> touched;  // changed since the last flush
    u32 sums[2];               // of each of `counters`, with its next id and its end of the label tape
    u8 label_ends[2][6];       // of the label tape, with each of `counters`

    u64 next() const { return published.load(std::memory_order_acquire) >> 1; }
    const Counters& current() const { return counters[published.load(std::memory_order_acquire) & 1]; }
    // Format 1 has no labels, and an end of 0 leaves its sums as they are.
    static u32 sum(u64 next, const Counters& now, u64 labels) {
        return checksum(checksum(1, bytes_of(next), 8), bytes_of(now), sizeof now) ^ checksum(0, bytes_of(labels), 8);
    }
    bool sound() const { return sums[published & 1] == sum(next(), current(), labels_end()); }
    u64 labels_end() const { return load_little<6>(label_ends[published.load(std::memory_order_acquire) & 1]); }
    void publish(u64 next, const Counters& now) { publish(next, now, labels_end()); }
    void publish(u64 next, const Counters& now, u64 labels) {
        const u64 other = ~published.load(std::memory_order_relaxed) & 1;
        const u32 new_sum = sum(next, now, labels);
        write_or_fail([&] {
            counters[other] = now;
            sums[other] = new_sum;
            store(label_ends[other], labels, 6);
            touched.value.store(1, std::memory_order_relaxed);
            published.store(next << 1 | other, std::memory_order_release);
        });
    }
};

static_assert(sizeof(Head) == 128 && sizeof(Head) == WORDS * sizeof(u64));

}  // namespace stepwell
