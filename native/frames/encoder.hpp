// Stores a stream's large values, sharing whatever its earlier steps already hold. Every share is found by comparing
// bytes.
#pragma once

#include "frames/decoder.hpp"
#include "frames/frame_writer.hpp"

namespace stepwell {

// One step's values of a channel. Their memory may change meanwhile, as a camera's does.
struct ChannelValues {
    const u8* now;
    const u8* next;  // null if the field has no successor
    bool continues_episode;
};

struct EncodedValues {
    Ref now, next;       // they are the same if there is no successor
    u32 frames_between;  // from the newest frame of `now` to that of `next`
    bool unchanged;      // whether `now` is the stream's last value
};

class FrameEncoder {
public:
    // Stores the values as the stream's next ones.
    EncodedValues encode(const FrameTarget& target, const ChannelValues& values);
    // Has the table use the stack under which `later` follows `earlier`. Returns how many frames are new in it, or 0.
    u32 find_shift(const FrameTarget& target, const u8* earlier, const u8* later);
    // Fills a stream's new history from its last value on the tape.
    void recall(Cursor& blobs, const Field& field, const Ref& ref, StreamChannel& stream);

    bool compress = true;

private:
    // Unless `shift` is 0, `copy` holds the stream's last value with that many new frames. `is_successor` says that it
    // is a next_X, so that one read should fetch the last value too. Returns how many frames it has written, and leaves
    // other bytes in `copy`.
    u32 encode_value(const FrameTarget& target, Bytes& copy, u32 shift, bool is_successor);

    ContestScratch room_;
    Bytes now_copy_, next_copy_, split_frames_[2];
    FrameDecoder decoder_;
};

}  // namespace stepwell
