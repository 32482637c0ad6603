// A tape is an endless run of byte addresses, of which the live part is backed by extents of the
// data file. Rows, frames, episodes and priorities each lie on one.
#pragma once

#include "io/file.hpp"

namespace stepwell {

struct Tape {
    std::vector<u64> bounds{0};  // extent i holds the addresses from bounds[i] to bounds[i + 1]
    std::vector<u64> offsets;    // and starts here in the file

    u64 start() const { return bounds.front(); }
    u64 end() const { return bounds.back(); }
    bool holds(u64 at, u64 size) const { return at >= start() && at <= end() && size <= end() - at; }

    size_t extent(u64 at) const {
        size_t low = 0;
        for (size_t count = offsets.size(); count > 1; count -= count / 2)
            low += bounds[low + count / 2] <= at ? count / 2 : 0;
        return low;
    }

    // Calls visit(file offset, bytes before this piece, size) for each piece of the range.
    template <class Visit>
    void each_piece(u64 at, u64 size, Visit visit) const {
        if (!holds(at, size)) damaged("an address lies outside its tape");
        u64 done = 0;
        for (size_t i = extent(at); done < size; ++i) {
            const u64 part = std::min(size - done, bounds[i + 1] - at - done);
            visit(offsets[i] + at + done - bounds[i], done, part);
            done += part;
        }
    }

    const u8* peek(const DataFile& file, u64 at, u64 size) const {
        if (!holds(at, size) || !size) return nullptr;
        const size_t i = extent(at);
        return at + size <= bounds[i + 1] ? file.peek(offsets[i] + at - bounds[i], size) : nullptr;
    }

    // Whether `peek` gives these bytes once they have been read.
    bool can_map(const DataFile& file, u64 at, u64 size) const {
        const size_t i = extent(at);
        return holds(at, size) && file.can_map(offsets[i] + at - bounds[i] + size);
    }

    void prefetch(const DataFile& file, u64 at, u64 size) const {
        if (const u8* data = peek(file, at, size)) prefetch_lines(data, size);
    }

    bool read(DataFile& file, u64 at, u64 size, u8* to, bool wait = true) const {
        bool whole = true;
        each_piece(at, size, [&](u64 offset, u64 done, u64 part) {
            if (const u8* data = file.peek(offset, part))
                std::memcpy(to + done, data, part);
            else
                whole &= file.read(offset, part, to + done, wait);
        });
        return whole;
    }

    void write(DataFile& file, u64 at, const u8* from, u64 size) const {
        each_piece(at, size, [&](u64 offset, u64 done, u64 part) { file.write(offset, from + done, part); });
    }
};

// How many of a sample's reads may wait for the disk. A batch tries every sample without waiting,
// which sets all the cold reads going at once, and then comes back to the samples that missed.
struct ReadBudget {
    static constexpr u32 ENDLESS = ~u32(0);
    u32 reads = 0, allowed = ENDLESS;

    bool next_may_wait() { return allowed == ENDLESS || ++reads <= allowed; }
};

// Reads a tape through the mapping, or else through a few windows that it reads into.
class Cursor {
public:
    static constexpr u64 MAX_AROUND = 128 << 10, MAX_IN_BOTH = 1 << 20;

    void bind(DataFile& file, const Tape& tape, ReadBudget& budget) {
        file_ = &file;
        tape_ = &tape;
        budget_ = &budget;
        forget();
    }
    // Reads these bytes from now on, instead of a file's. Their addresses begin at 0.
    void bind(const u8* bytes, size_t size, ReadBudget& budget) {
        static const Tape* const NO_TAPE = new Tape();
        tape_ = NO_TAPE;
        budget_ = &budget;
        forget();
        spans_[MAPPED] = {0, size, bytes};
    }
    const Tape& tape() const { return *tape_; }
    u64 start() const { return tape_->start(); }

    // Valid until the next call; null if the bytes are cold. A read of the file also takes in
    // `before` and `after` bytes that are expected to be wanted next, each up to `most`.
    const u8* get(u64 at, u64 size, u64 before = 0, u64 after = 0, u64 most = MAX_AROUND) {
        const bool wait = budget_->next_may_wait();
        const u8* data = at_hand(at, size);
        return data ? data : fetch(at, size, std::min(before, most), std::min(after, most), wait);
    }

    // Returns false if the bytes are cold.
    bool copy(u64 at, u64 size, u8* to) {
        const bool wait = budget_->next_may_wait();
        const u8* data = at_hand(at, size);
        return data ? bool(std::memcpy(to, data, size)) : tape_->read(*file_, at, size, to, wait);
    }

private:
    // The two windows come first, then the part of the mapping that was used last.
    static constexpr int MAPPED = 2;
    struct Span {
        u64 at = 0, size = 0;
        const u8* data = nullptr;
    };

    void forget() { spans_[0] = spans_[1] = spans_[MAPPED] = {}; }

    const u8* at_hand(u64 at, u64 size) const {
        for (const int i : {MAPPED, 0, 1})
            if (const Span& span = spans_[i]; at - span.at < span.size && size <= span.size - (at - span.at))
                return span.data + (at - span.at);
        return nullptr;
    }

    __attribute__((noinline)) const u8* fetch(u64 at, u64 size, u64 before, u64 after, bool wait) {
        if (!size || !tape_->holds(at, size)) damaged("an address lies outside its tape");
        before = std::min(before, at - tape_->start());
        after = std::min(after, tape_->end() - at - size);
        const u64 start = at - before, length = before + size + after;
        if (const u8* data = tape_->peek(*file_, start, length))
            return (spans_[MAPPED] = {start, length, data}).data + before;
        if (const u8* data = tape_->peek(*file_, at, size)) return data;
        // Only the first window ever gets very large.
        turn_ = length > MAX_IN_BOTH ? 0 : turn_ ^ 1;
        spans_[turn_] = {};
        u8* data = scratch(windows_[turn_], length + 1);
        if (!tape_->read(*file_, start, length, data, wait)) return nullptr;
        return (spans_[turn_] = {start, length, data}).data + before;
    }

    Span spans_[3];
    Bytes windows_[2];
    int turn_ = 0;
    DataFile* file_ = nullptr;
    const Tape* tape_ = nullptr;
    ReadBudget* budget_ = nullptr;
};

// Collects neighbouring writes to a tape into one.
class WriteBuffer {
public:
    static constexpr u64 SIZE = 64 << 10;

    // Room for `size` bytes at `at`, valid until the next call.
    u8* claim(DataFile& file, const Tape& tape, u64 at, u64 size) {
        if (at != at_ + size_ || size_ + size > bytes_.size()) {
            flush(file, tape);
            scratch(bytes_, std::max(size, SIZE));
            at_ = at;
        }
        size_ += size;
        return bytes_.data() + (at - at_);
    }
    // The byte at `at`, if it is still waiting here.
    u8* find(u64 at) { return at - at_ < size_ ? bytes_.data() + (at - at_) : nullptr; }
    void flush(DataFile& file, const Tape& tape) {
        if (size_) tape.write(file, at_, bytes_.data(), size_);
        size_ = 0;
    }
    void discard() { size_ = 0; }

private:
    u64 at_ = 0, size_ = 0;
    Bytes bytes_;
};

}  // namespace stepwell
