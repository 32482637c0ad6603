// Reads one table's rows and fields, verifying each. A call that returns null or false found its
// bytes cold (see `Patience`); damage throws.
#pragma once

#include "codec/decoder.hpp"
#include "table/table_state.hpp"

namespace stepwell {

// Thrown without the lock at what only the lock's holder can judge.
[[noreturn]] inline void unsettled() { throw Failure{"race"}; }

class Reader {
public:
    enum class Next { FOUND, COLD, NOT_YET, NEVER };

    void bind(const View& view, bool locked);
    const View& view() const { return *view_; }

    // Copies the row to `to`. A read of the file also takes in rows around it.
    bool row(u64 id, u8* to, Row& row, u64 before = 0, u64 after = 0);
    // The next step of the stream, or of the episode only. Its row goes to `to`.
    Next successor(const Row& from, bool across_episodes, u8* to, Row& next, u64 after = 0);
    // Whether the link of `from` promises more steps, now or later. It reads no other row.
    bool may_continue(const Row& from) const;

    // A field that is neither framed nor ragged. Valid until a call for another row.
    const u8* small(const Row& row, const Field& field);
    bool framed(const Row& row, const Field& field, u8* to, u64 ahead = 0);
    bool ragged(const Ref& ref, Bytes& to);
    Ref ref(const Row& row, size_t offset) const { return Ref::from(row.bytes + offset, blobs.tape().start()); }

    // The newer whole one of a step's two slots: a checksum, a stamp, then the mutable fields.
    const u8* slot(u64 id);
    int slot_index() const { return slot_index_; }

    Patience patience;
    Cursor rows, blobs;
    Decoder decoder;

private:
    const u8* carried(const Row& row);

    const View* view_ = nullptr;
    bool locked_ = false;
    Cursor state_;
    Bytes carry_, slots_;
    u64 carry_of_ = 0, slot_of_ = 0;
    int slot_index_ = 0;
};

inline u32 slot_checksum(const View& view, u64 id, const u8* slot) {
    return checksum(view.map->seed(id), slot + 4, view.layout().slot_size() - 4);
}

}  // namespace stepwell
