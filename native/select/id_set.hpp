// A set of steps, as a bit for each id. It finds its n-th member in logarithmic time.
#pragma once

#include "base/bytes.hpp"

namespace stepwell {

class IdSet {
public:
    IdSet() = default;
    // From what `base`, `floor` and `words` gave.
    IdSet(u64 base, u64 floor, std::vector<u64> words);

    // Makes room for the ids from `first` to `stop`, and lets go of earlier ones.
    void cover(u64 first, u64 stop);
    void put(u64 id, bool is_member);
    void put_all(u64 start, u64 stop);

    // Smaller ids don't count as members, until it is lowered again.
    u64 floor = 0;

    // The bits of the 64 ids from `64 * number` on.
    u64 word(u64 number) const;
    bool has(u64 id) const { return word(id / 64) >> id % 64 & 1; }
    u64 count();
    // Turns each rank, which must be below `count`, into its member.
    void select(i64* ranks, size_t size);

    u64 base() const { return base_; }
    const std::vector<u64>& words() const { return words_; }

private:
    static constexpr u64 BLOCK_WORDS = 4, BLOCK = 64 * BLOCK_WORDS;

    void recount();
    u64 members_below(u64 id) const;

    u64 base_ = 0;  // the id of the first bit, a multiple of BLOCK
    std::vector<u64> words_;
    std::vector<u64> before_{0};  // a running count of the members before each block, and before the end
    size_t counted_ = 0;          // the blocks whose bits `before_` is up to date with
};

}  // namespace stepwell
