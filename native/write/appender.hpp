// Adds steps to a table. They are written past its end, where no reader looks, and published together
// by one atomic store; a failure before that leaves the table and its streams as they were.
#pragma once

#include "frames/encoder.hpp"
#include "read/reader.hpp"
#include "write/streams.hpp"

namespace stepwell {

// One field of the steps to add, in the caller's memory.
struct Column {
    struct Piece {
        const u8* data;
        size_t size;
    };
    const u8* data = nullptr;
    i64 stride = 0;                    // from step to step
    const ssize_t* strides = nullptr;  // of one step's axes, unless it is contiguous
    std::vector<Piece> pieces;         // of a ragged field, one for each step
    u8 number[8];                      // where a Python scalar is put

    // The step's bytes, contiguous. Valid until `buffer` is used again.
    const u8* at(size_t step, const Field& field, Bytes& buffer) const {
        const u8* start = (data ? data : number) + i64(step) * stride;
        return strides ? packed(start, field, buffer) : start;
    }
    const u8* packed(const u8* start, const Field& field, Bytes& buffer) const;
};

struct Steps {
    size_t count = 1;
    std::vector<Column> columns;
    size_t loaded_from = 0, loaded_until = ~size_t(0);  // the steps that the columns hold
    std::vector<StreamKey> keys;                        // they take turns; with none, the streams are 0, 1, 2...
    const u8* mask = nullptr;
    const double* priorities = nullptr;
    i64* ids = nullptr;
    bool compress = true;
    // For a copy of steps.
    u64 first_t = 0;               // where the first step stands in its episode, if it opens one
    const u8* finishes = nullptr;  // whether each step finishes its episode, whatever its flags say
};

// What Python decides during an append.
struct AppendCallbacks {
    // The next step needs the tapes to reach its id and these ends; `coming` steps are left to write.
    // Returns false to have the steps written so far published first.
    virtual bool make_room(u64 id, u64 coming, u64 blob_tip, u64 blob_end, u64 episodes) = 0;
    // An append was cut short, so rows that were never published may carry good checksums.
    virtual void renew_salt() = 0;
    // All steps are written, and end there. It may give a new end of the label tape, to be published with them.
    virtual std::optional<u64> before_publishing(u64 next, u64 blob_tip, u64 episodes) = 0;
    // Has the columns hold the steps from this one on.
    virtual void load(size_t step) = 0;
};

class Appender {
public:
    // The caller holds the lock.
    void append(const TableState& table, Streams& streams, const Steps& steps, AppendCallbacks& callbacks);

private:
    struct Undo {
        Stream* stream;
        Stream::Place place;
    };
    struct Link {
        u64 from;
        u32 distance;
    };

    StreamKey key(size_t step) const;
    void resolve_streams();
    void ensure_room(size_t step, Stream& stream, AppendCallbacks& callbacks);
    // Whether the stream's next step can't follow its last: that is too far back for a link, or its episode is deleted.
    bool must_cut(const Stream::Place& place) const {
        return place.last >= 0 &&
               (next_ - place.last > row::MAX_LINK || (place.open && view_.is_deleted(place.episode)));
    }
    void prefetch(size_t step) const;
    void add(size_t step, Stream& stream, bool lasts);
    bool put_small_pairs(size_t step, Stream& stream, u8* row);
    bool put_framed(size_t step, Stream& stream, u8* row);
    bool put_ragged(size_t step, Stream& stream, u8* row);
    void put_state(size_t step);
    void put_priority(size_t step);
    void put_locator(const u8* row);
    void recall(const Field& field, const Ref& ref, StreamChannel& history);
    StreamHistory& history(Stream& stream);
    const u8* input(int field, size_t step, int buffer = 0);
    const Column::Piece& piece(int field, size_t step) const {
        return steps_->columns[field].pieces[step - steps_->loaded_from];
    }
    bool flag(int field, size_t step);
    void link(u64 from, u32 distance);
    void write_links();
    void publish(std::optional<u64> labels_end = {});
    void roll_back();
    void finish();

    Streams* streams_ = nullptr;
    const Steps* steps_ = nullptr;
    TableView view_;
    u64 next_ = 0;   // the id of the step that is being written
    u64 worst_ = 0;  // the most that a step puts on the blob tape, apart from its ragged values
    // The numbers of this append, and of its *part*: the steps that will be published together.
    u64 call_ = 0, part_ = 0;
    Counters counters_;
    bool has_set_appending_ = false;  // in the head, for this part

    std::vector<Stream*> targets_;
    std::vector<Undo> undo_;
    std::vector<Link> links_;
    Bytes undo_tails_, inputs_[2], spare_;
    WriteBuffer buffers_[TAPES];
    BlobWriter blobs_;
    Cursor old_blobs_;
    FrameEncoder encoder_;
};

}  // namespace stepwell
