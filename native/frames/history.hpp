// What the encoder remembers of one channel. The disk has all that matters of it, so it can be dropped at any time.
#pragma once

#include <memory>

#include "base/cache.hpp"
#include "frames/contest.hpp"
#include "frames/record.hpp"

namespace stepwell {

// A frame that has been written.
struct Frame {
    u64 end = 0;
    u64 key_start = 0;  // of its chain
    u64 oldest = 0;     // the lowest address that decoding it reads
    u32 hash = 0;
    u32 depth = 0;  // frames before it in its chain

    // `previous` is needed only if it is the record's parent.
    static Frame of(const Record& record, u32 hash, const Frame* previous) {
        if (record.parent == Parent::PREVIOUS)
            return {record.end, previous->key_start, std::min(previous->oldest, record.start), hash,
                    previous->depth + 1};
        const u64 base_start = record.parent == Parent::BASE ? record.base.end - record.base.size : record.start;
        return {record.end, record.start, std::min(base_start, record.start), hash, 0};
    }
};

struct Base : Cache::Item {
    BaseRef ref;
    Stack stack;
    Bytes bytes;
    u64 debt = 0;  // what its keys have cost beyond ordinary frames
};

struct StreamChannel {
    bool is_known = false;  // whether the rest describes the stream's last value
    Bytes bytes;
    Ref ref;
    Stack stack;
    std::vector<Frame> frames;  // oldest first
    u64 run_start = 0;          // from here to its newest frame, each record lies near the one before
    std::shared_ptr<Base> base;
};

// What a table's streams learn from each other.
struct TableChannel {
    Stack stack;    // `run` is 0 at first
    Image image;    // of one of its frames
    u32 shift = 1;  // how many frames are new in a value, as a rule
    Backoff stack_search;

    Contest from_previous, from_base, alone;
    TypicalCost delta_cost, key_cost, alone_cost;
    u32 chain_length = 2;
    Backoff delta_probe, base_trial;
    u64 base_misses = 0;                     // in a row
    std::vector<std::weak_ptr<Base>> bases;  // the one used last comes first. A `Cache` holds them.

    // When frames change their kind, what didn't pay for the last kind is worth trying at once.
    void reconsider_parents() {
        delta_probe.succeeded();
        base_trial.succeeded();
        from_previous.try_all_next();
        from_base.try_all_next();
    }

    void drop_bases(Cache& cache, size_t kept = 0) {
        for (; bases.size() > kept; bases.pop_back())
            if (const auto base = bases.back().lock()) cache.drop(*base);
    }
};

// What values of one size need, in bytes.
struct FrameNeeds {
    explicit FrameNeeds(size_t size)
        : worst_case(size + std::min<size_t>(MAX_STACK, size / MIN_FRAME + 1) * MAX_TRAILER),
          working(8 * size),
          stream_history(sizeof(StreamChannel) + std::min(size, MAX_STACK * sizeof(Frame)) + 2 * size) {}

    u64 worst_case;      // on the tape, for one value
    u64 working;         // of scratch space, to write and to read
    u64 stream_history;  // of RAM for each stream, which holds its last value and a base
};

}  // namespace stepwell
