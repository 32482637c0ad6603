// Stores each frame of a stack once, as a patch against an earlier frame where that is smaller.
#pragma once

#include "codec/patches/encoder.hpp"

namespace stepwell {

class PatchCodec : public Codec {
public:
    // References to a smaller value's frames would save nothing. Format 1 derives its rows' layout from this number.
    static constexpr size_t MIN_SIZE = 256;

    bool accepts(size_t size) const override { return size >= MIN_SIZE; }

    CodecNeeds needs(size_t size) const override {
        CodecNeeds needs;
        needs.worst_case = size + MAX_VALUE_RECORD + MAX_PATCH_HEADER;
        needs.reach = size;
        needs.working = 8 * size;
        // A stream holds its last value and a base, and the table only a base.
        needs.stream_history = sizeof(PatchHistory) + 2 * size;
        needs.table_history = sizeof(PatchHistory) + size;
        return needs;
    }

    std::unique_ptr<ChannelHistory> make_history() const override { return std::make_unique<PatchHistory>(); }
    std::unique_ptr<Encoder> make_encoder() const override { return std::make_unique<PatchEncoder>(); }
    std::unique_ptr<Decoder> make_decoder() const override { return std::make_unique<PatchDecoder>(); }
};

}  // namespace stepwell
