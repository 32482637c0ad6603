// The steps that can anchor a window of one shape: a bit for each id, and sums to draw from them.
// It lives in one process, follows the table incrementally, and is used under the lock.
#pragma once

#include <deque>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "select/subset.hpp"
#include "select/sum_tree.hpp"

namespace stepwell {

struct WindowShape {
    u64 burn_in, length, stride;
    bool pad, across_episodes;
};

class WindowIndex {
public:
    explicit WindowIndex(WindowShape shape) : shape_(shape) {}

    // Looks at up to `limit` new rows. Returns true once it has caught up, and can be drawn from.
    bool advance(const TableView& view, Reader& reader, u64 limit);
    // Without padding, a step can't anchor a window once eviction has taken part of its burn-in. `starts` are the
    // live steps whose predecessors are gone, in order. The work follows what was evicted since the last call.
    void forbid_after(const TableView& view, Reader& reader, const i64* starts, size_t count);
    bool has_forbidden_all(const TableView& view) const { return forbidden_for_ == std::pair(view.first, view.next); }
    // Turns each of `uniform`, in [0, 1), into an id and its mass. Returns the total mass.
    // With a subset, which must have caught up too, only its steps are drawn.
    double draw(const TableView& view, const Subset* subset, const double* uniform, size_t count, i64* ids,
                double* masses);

    // How many steps the last draw could have given.
    u64 count() const { return count_; }
    size_t bytes() const {
        return words_.size() * (sizeof(Word) + 2) + chains_.size() * (sizeof(Chain) + 640) + 16 * waiting_ +
               8 * forbidden_.size() + 2 * sizeof(Front) * fronts_.size();
    }

private:
    // A run of linked steps that may still grow, and its anchors that wait for their tails.
    struct Chain {
        u64 steps = 0;
        std::deque<std::pair<u64, u64>> waiting;  // an id, and the steps before it
    };
    struct Word {
        u64 bits = 0;
        double sum = 0;
    };

    // The forbidden steps at the start of a stream.
    struct Front {
        u64 start, last, steps;
    };

    std::optional<Front> earlier_front(const TableView& view, Reader& reader, u64 start, u8* buffer) const;
    void forbid(u64 id);
    void evict(u64 first);
    void follow(const TableView& view, const Row& row);
    void close(Chain& chain);
    void close_ended_chains(const TableView& view, Reader& reader);
    void set(u64 id);
    void clear(u64 word, u64 bits);
    void mark_stale(u64 word);
    void mark_changes(const Subset* subset);
    u64 anchors(const Subset* subset, u64 word) const {
        return words_[word - base_].bits & (subset ? subset->ids.word(word) : ~u64(0));
    }
    u64 choose_word(size_t group, double& point) const;
    void resum(const TableView& view, const Subset* subset);

    WindowShape shape_;
    std::unordered_map<u64, Chain> chains_;  // by the id of their last step
    // Words are kept in whole groups of 64, and `base_` is the number of the first.
    std::deque<Word> words_;
    struct Group {
        u64 stale = 0;  // a bit for each word whose sum is out of date
        double sum = 0;
        u64 count = 0;
        double eighths[8] = {};  // the sums of each eight words
    };
    std::deque<Group> groups_;
    std::deque<u64> forbidden_;          // a bit for each id, from `base_` on; only the first words are there
    std::vector<Front> fronts_;          // by their starts
    std::pair<u64, u64> forbidden_for_;  // the table's first and next id
    std::shared_ptr<const EpisodeSet> deleted_;
    u64 subset_version_ = 0;
    u64 base_ = 0;
    u64 first_ = 0, scanned_ = 0;  // it has looked at the live ids between these
    u64 stamp_ = 0;                // of the sum tree, when the words were last summed
    u64 count_ = 0;
    u64 waiting_ = 0;  // anchors, in all chains
};

}  // namespace stepwell
