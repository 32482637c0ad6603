// Writes a stream's next frame: chooses its parent and its codec, and links its record.
//
// A frame is encoded against the one before it; every so often it is a key, which is encoded against a base or on its
// own; and a frame on its own becomes a new base once keys have cost more than it does.
#pragma once

#include "frames/history.hpp"
#include "frames/sink.hpp"

namespace stepwell {

// All that a value is written to, or learns from.
struct FrameTarget {
    RecordSink& out;
    const Field& field;
    StreamChannel& stream;
    TableChannel& table;
    Cache& bases;
};

class FrameWriter {
public:
    // The frames are stacked as the target's table says.
    FrameWriter(const FrameTarget& target, ContestScratch& room, bool compress)
        : out_(target.out),
          stream_(target.stream),
          table_(target.table),
          bases_(target.bases),
          room_(room),
          compress_(compress),
          size_(table_.image.size) {}

    // The frame follows the stream's newest, if it has any, whose bytes are `previous`. It becomes the newest.
    void write(const u8* bytes, const u8* previous);
    // How far before the newest frame's end one read should begin, to get the records from `start` on.
    u64 span_from(u64 start) const;

private:
    size_t largest_body() const { return size_ - size_ / 8; }
    size_t largest_delta() const;
    bool write_delta(const u8* bytes, const u8* previous);
    bool write_from_base(const u8* bytes);
    void write_alone(const u8* bytes);
    void note_key(const Cost& cost);
    std::shared_ptr<Base> nearest_base(const u8* bytes) const;
    void use_base(std::shared_ptr<Base> base);
    void make_base(const Record& record, const u8* bytes);
    Record put(const EncodedFrame& encoded, Parent parent);

    RecordSink& out_;
    StreamChannel& stream_;
    TableChannel& table_;
    Cache& bases_;
    ContestScratch& room_;
    const bool compress_;
    const size_t size_;
};

}  // namespace stepwell
