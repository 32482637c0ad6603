// The seam between frames and the ways in which one can be stored.
//
// A codec turns a frame into a *body* of bytes, on its own or given a parent frame, and knows nothing of where
// bodies go. Decoding must be safe for any body at all, even one that changes while it is being read.
#pragma once

#include <optional>

#include "codec/image.hpp"

namespace stepwell {

// Records name their codec by these numbers, so a new one goes at the end.
enum CodecId : u8 { RAW = 1, PATCHES, RESIDUALS, COPIES, PALETTE, CODECS };

struct Cost {
    size_t bytes = 0;
    size_t work = 0;  // about how many processor cycles decoding takes
};

// What codecs may keep between calls, to save allocating it. Each is at most as large as a frame, or 64 KiB.
struct CodecScratch {
    Bytes frame;
    std::vector<u32> hashes;
};

struct Encoding {
    // How far past `limit` an encoder may write.
    static constexpr size_t SLACK = 512;

    Image image;
    const u8* frame;
    const u8* parent;  // null if there is none
    size_t limit;      // the largest body that is of any use
    u8* body;
};

struct Decoding {
    const u8 *body, *end;
    u8* frame;  // holds the parent at first, if there is one
    size_t size;
    bool has_parent;
};

struct Codec {
    bool works_alone, works_from_parent;
    // Gives up as soon as the body won't fit the limit, or is unlikely to.
    std::optional<Cost> (*encode)(const Encoding&, CodecScratch&);
    void (*decode)(const Decoding&, CodecScratch&);
};

// Throws if there is no such codec.
const Codec& codec(unsigned id);

// A body that holds two streams: one grows up from its start, and the other down from its end.
class TwoStreams {
public:
    explicit TwoStreams(const Encoding& job)
        : up(job.body), down(job.body + job.limit + Encoding::SLACK), job_(job), end_(down) {}

    bool fits() const { return size_t(down - up) >= Encoding::SLACK; }
    // Whether, after `done` of the frame's bytes, it has used far more than their share of the limit.
    bool is_hopeless(size_t done) const {
        const size_t used = up - job_.body + (end_ - down), grace = 16 << 10;
        return used > grace && (used - grace) * job_.image.size > 2 * job_.limit * done;
    }
    // Closes the gap between them, and returns the body's size.
    size_t join() {
        std::memmove(up, down, end_ - down);
        return up - job_.body + (end_ - down);
    }

    u8 *up, *down;

private:
    const Encoding& job_;
    u8* const end_;
};

}  // namespace stepwell
