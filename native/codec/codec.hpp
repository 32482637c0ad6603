// The seam between a table and the ways in which its large fields are stored.
//
// A codec turns a field's value into records on the blob tape, and a `Ref` that the row keeps. It may refer to
// whatever its stream has written before, as far back as `BlobWriter::in_reach` allows. The `Ref`'s checksum must
// vouch for every byte that decoding reads, and decoding must be safe for any bytes at all.
#pragma once

#include <memory>

#include "codec/blob_writer.hpp"

namespace stepwell {

// What a codec remembers of one channel: for a stream, or for the whole table. The disk has all of it, so it can be
// dropped at any time.
struct ChannelHistory {
    virtual ~ChannelHistory() = default;
    bool known = false;  // whether it holds the stream's last value
};

// One step's values of a channel.
struct ChannelValues {
    const u8* now;
    const u8* next;  // null if the field has no successor
    size_t size;
    bool continues_episode;
};

struct Encoded {
    Ref now, next;   // they are the same if there is no successor
    bool unchanged;  // whether `now` is the stream's last value
};

class Encoder {
public:
    virtual ~Encoder() = default;
    // Stores the values as the stream's next ones. Both histories were made by this encoder's codec.
    virtual Encoded encode(BlobWriter& out, const Channel& channel, const ChannelValues& values, ChannelHistory& stream,
                           ChannelHistory& table) = 0;
    // Fills a stream's new history from its last value on the tape.
    virtual void recall(Cursor& blobs, const Ref& ref, size_t size, ChannelHistory& stream) = 0;
};

class Decoder {
public:
    virtual ~Decoder() = default;
    // Comes between two uses of one destination. What is cached for another `owner` must not be used.
    virtual void begin(u64 owner) = 0;
    // Drops all that is cached, because its addresses may have been used again.
    virtual void forget() = 0;
    // Returns false if the bytes are cold, and throws if they are damaged. `ahead` bytes past the value will be
    // wanted next.
    virtual bool decode(Cursor& blobs, const Ref& ref, size_t size, u8* to, u64 ahead) = 0;
    // Checks all of the value, waiting for the disk. Returns the highest address that it uses, plus one.
    virtual u64 verify(Cursor& blobs, const Ref& ref, size_t size, u64 ahead) = 0;

    bool bypass_caches = false;  // whoever sets this needs a `BypassFence`
};

// What values of one size need, in bytes.
struct CodecNeeds {
    u64 worst_case;      // on the tape, for one value
    u64 reach;           // how far behind its chunk a stream should still be allowed to refer
    u64 working;         // of scratch space, to write and to read
    u64 stream_history;  // of RAM, for each stream
    u64 table_history;   // and for the table
};

class Codec {
public:
    virtual ~Codec() = default;
    virtual bool accepts(size_t size) const = 0;
    virtual CodecNeeds needs(size_t size) const = 0;
    virtual std::unique_ptr<ChannelHistory> make_history() const = 0;
    virtual std::unique_ptr<Encoder> make_encoder() const = 0;
    virtual std::unique_ptr<Decoder> make_decoder() const = 0;
};

// All codecs. A field names its own by an index into this list, so a new one goes at the end.
const std::vector<const Codec*>& codecs();

// The last codec that takes values of this size, or -1 if they are better left in their rows.
int choose_codec(size_t size);

// One of each codec's, in the same order.
std::vector<std::unique_ptr<Encoder>> make_encoders();
std::vector<std::unique_ptr<Decoder>> make_decoders();

}  // namespace stepwell
