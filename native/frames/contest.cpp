#include "frames/contest.hpp"

namespace stepwell {
namespace {

// Those that are quick to encode go first, since a low limit lets the others give up early.
constexpr CodecId ORDER[] = {PATCHES, RESIDUALS, PALETTE, COPIES};
constexpr u16 LONGEST_WAIT = 255;

// A byte on disk is worth four cycles in each read.
size_t score(const Cost& cost) { return cost.bytes + cost.work / 4; }

}  // namespace

std::optional<EncodedFrame> Contest::run(Encoding job, ContestScratch& room) {
    const size_t size = job.image.size, limit = job.limit;
    std::optional<EncodedFrame> best;
    bool tried[CODECS] = {};
    const auto attempt = [&](CodecId id) {
        tried[id] = true;
        job.limit = best ? std::min(limit, score(best->cost)) : limit;
        job.body = scratch(room.trial, size + Encoding::SLACK);
        const auto cost = codec(id).encode(job, room.codecs);
        if (!cost || (best && score(*cost) >= score(best->cost))) return;
        best = {id, job.body, *cost};
        room.best.swap(room.trial);
    };

    if (winner_ != RAW) attempt(winner_);
    const size_t bytes = best ? best->cost.bytes : size;
    // When the usual winner does far worse than usual, the frames have changed their kind.
    const bool is_surprise = winner_ != RAW && (!best || (bytes > size / 16 && float(bytes) > 2 * typical_.bytes));
    const bool tries_all = is_surprise || tries_all_next_;
    for (const CodecId id : ORDER) {
        if (best && score(best->cost) <= 32 + size / 64) break;
        const bool applies = job.parent ? codec(id).works_from_parent : codec(id).works_alone;
        if (applies && !tried[id] && (backoffs_[id].take_turn() || tries_all)) attempt(id);
    }
    // The first frame after a cut suits no codec, so only the second shows which is best.
    tries_all_next_ = is_surprise && !best;

    winner_ = best ? best->codec : RAW;
    for (const CodecId id : ORDER)
        if (tried[id]) id == winner_ ? backoffs_[id].succeeded() : backoffs_[id].failed(LONGEST_WAIT);
    typical_.note(best ? best->cost : Cost{size, 0});
    return best;
}

}  // namespace stepwell
