// Chooses a frame's codec by trying them. A codec that keeps losing is tried ever more rarely.
#pragma once

#include "codec/codec.hpp"

namespace stepwell {

// Paces an attempt that may well fail again.
class Backoff {
public:
    // Counts a turn, and returns whether it is time for an attempt.
    bool take_turn() {
        if (is_due()) return true;
        --wait_;
        return false;
    }
    bool is_due() const { return !wait_; }
    void failed(u16 longest_wait) {
        wait_ = next_wait_;
        next_wait_ = std::min<u16>(longest_wait, 3 * next_wait_ + 1);
    }
    void succeeded() { wait_ = next_wait_ = 0; }

private:
    u16 wait_ = 0, next_wait_ = 0;
};

// A running mean that follows the last eight or so.
struct TypicalCost {
    float bytes = 0, work = 0;
    bool is_known = false;

    void note(const Cost& cost) {
        const float weight = is_known ? 0.125f : 1;
        bytes += weight * (float(cost.bytes) - bytes);
        work += weight * (float(cost.work) - work);
        is_known = true;
    }
    bool is_far_from(const Cost& cost) const {
        return float(cost.bytes) > 1.5f * bytes || 1.5f * float(cost.bytes) < bytes;
    }
};

struct EncodedFrame {
    CodecId codec;
    const u8* body;
    Cost cost;
};

// Room for a contest's best body so far, and for the next one.
struct ContestScratch {
    Bytes best, trial;
    CodecScratch codecs;
};

class Contest {
public:
    // Gives nothing if no codec stays within the job's limit. The body is valid until `room` is used again.
    std::optional<EncodedFrame> run(Encoding job, ContestScratch& room);
    // Whether the last frame was unlike those before it, and suited no codec.
    bool has_met_cut() const { return tries_all_next_; }
    void try_all_next() { tries_all_next_ = true; }

private:
    bool tries_all_next_ = false;
    CodecId winner_ = RAW;  // if there was none
    TypicalCost typical_;
    Backoff backoffs_[CODECS];
};

}  // namespace stepwell
