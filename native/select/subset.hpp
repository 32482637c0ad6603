// The live steps of some of a table's episodes, less the deleted ones.
// It lives in one process, follows the table incrementally, and is used under the lock.
#pragma once

#include "select/episode_index.hpp"
#include "select/id_set.hpp"

namespace stepwell {

class Subset {
public:
    // `by_default`: whether an episode that `set_member` hasn't named belongs to it.
    explicit Subset(bool by_default);

    void set_member(const TableView& view, u64 episode, bool is_member);
    // Whether `advance` needs an index that has caught up.
    bool needs_index(const TableView& view) const;
    // Looks at up to `limit` new rows. Returns true once it has caught up. No id below `floor` then counts.
    bool advance(const TableView& view, Reader& reader, EpisodeIndex* index, u64 limit, u64 floor);
    // Whether the table is as it was when `advance` last caught up.
    bool is_current(const TableView& view) const {
        return caught_up_ == state_of(view) && deleted_ == view.map->deleted;
    }
    bool has_episode(const TableView& view, u64 episode) const {
        return exceptions_.has(episode) != by_default_ && !view.is_deleted(episode);
    }

    // Counts the changes to steps that it had looked at already. No two subsets have a version in common.
    u64 version() const { return version_; }
    // Calls `visit(first id, last id)` for each range that has changed since that version. Returns false if it doesn't
    // know them all.
    bool changed_since(u64 version, const std::function<void(u64, u64)>& visit) const;

    IdSet ids;

private:
    using State = std::array<u64, 3>;

    static State state_of(const TableView& view) { return {view.first, view.next, view.table->head().labels_end()}; }
    bool has_seen_steps(const TableView& view) const { return scanned_ > view.first; }
    bool is_due_for_pruning(const TableView& view) const;
    void revise(const TableView& view, Reader& reader, EpisodeIndex& index, u64 episode);
    void note_change(u64 low, u64 high);

    const bool by_default_;
    std::optional<State> caught_up_;
    EpisodeSet exceptions_;
    size_t prune_at_ = 64;
    std::vector<u64> unrevised_;  // the episodes that have come or gone since their steps were looked at
    std::shared_ptr<const EpisodeSet> deleted_;
    u64 scanned_ = 0, version_;
    u64 unseen_episode_ = 0;                   // no step of it, or of a later one, has been looked at
    std::deque<std::pair<u64, u64>> changes_;  // the latest
};

}  // namespace stepwell
