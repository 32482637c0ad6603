// Reads one table's rows and fields, verifying each. A call that returns null or false found its
// bytes cold (see `ReadBudget`); damage throws.
#pragma once

#include "frames/decoder.hpp"
#include "frames/format1/decoder.hpp"
#include "table/table_state.hpp"

namespace stepwell {

// For a read without the lock that meets what may be a change in progress. It is then repeated under the lock.
[[noreturn]] inline void unsettled() { throw Failure{"race"}; }

enum class Locking { LOCKED, LOCK_FREE };

class Reader {
public:
    enum class Next { FOUND, COLD, NOT_YET, NEVER };

    void bind(const TableView& view, Locking locking);

    // Copies the row to `to`. A read of the file also takes in rows around it.
    bool row(u64 id, u8* to, Row& row, u64 before = 0, u64 after = 0);
    // The same from the row's copy, if the row isn't at hand and there is one; otherwise NEVER. That read takes in the
    // step's frames, and about so many later steps' of its stream.
    Next row_copy(u64 id, u8* to, Row& row, u64 steps_after);
    // The next step of the stream, or of the episode only. Its row goes to `to`.
    Next successor(const Row& from, bool across_episodes, u8* to, Row& next, u64 after = 0);

    // A field that is neither framed nor ragged. Valid until a call for another row.
    const u8* small(const Row& row, const Field& field);
    // Values of one channel, in the order of their stream.
    bool framed(const Field& field, const std::vector<Wanted>& values);
    // Returns the highest address of the blob tape that the field uses, plus one.
    u64 verify_framed(const Row& row, const Field& field, u64 ahead);
    bool ragged(const Ref& ref, Bytes& to);
    Ref ref(const Row& row, size_t offset) const { return Ref::from(row.bytes + offset, blobs.tape().start()); }

    // The newer whole one of a step's two versions: a checksum, a stamp, then the mutable fields.
    const u8* version(u64 id);
    int version_index() const { return version_index_; }

    // Drops the frames that are cached by their addresses alone, which may have been used again.
    void forget_decoded() { format1_.forget(); }
    void bypass_caches(bool bypass) { frames_.bypass_caches = format1_.bypass_caches = bypass; }

    ReadBudget budget;
    Cursor rows, blobs;

private:
    bool may_enter(const Row& next, bool across_episodes) const {
        return !next.has(row::OPENS) || (across_episodes && !view_->is_deleted(next.episode()));
    }
    const u8* carried(const Row& row);
    bool prefers_copy(u64 id) const;
    std::optional<u64> locator_bits(u64 id);
    Next successor_of_copy(const Row& from, bool across_episodes, u8* to, Row& next, u64 after);

    const TableView* view_ = nullptr;
    bool locked_ = false;
    Cursor state_;
    FrameDecoder frames_;
    format1::Decoder format1_;
    Bytes carry_, versions_, whole_row_;
    u64 carry_of_ = 0, version_of_ = 0;
    int version_index_ = 0;
};

inline u32 version_checksum(const TableView& view, u64 id, const u8* version) {
    return checksum(view.map->seed(id), version + 4, view.layout().version_size() - 4);
}

}  // namespace stepwell
