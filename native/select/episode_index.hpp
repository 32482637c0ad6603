// Finds any step of an episode from any other, at a cost that doesn't follow the distance between them.
// It lives in one process, follows the table incrementally, and is used under the lock.
//
// While envs take regular turns, an episode's ids are evenly spaced, and one *run* describes them all. Where the
// spacing changes, a new run begins. If those outgrow their share of RAM, only one in so many steps is kept, and the
// links in the rows lead the rest of the way.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "read/reader.hpp"

namespace stepwell {

class EpisodeIndex {
public:
    // An episode's step, and the evenly spaced ones before it.
    struct Run {
        static constexpr u64 NONE = ~u64(0);

        u64 id = NONE, t = 0;
        u32 gap = 0, earlier = 0;
    };
    struct Place {
        u64 id, t;
    };

    // The runs before each episode's last may take `spare_bytes` in all.
    explicit EpisodeIndex(size_t spare_bytes) : spare_bytes_(spare_bytes) {}

    // Looks at up to `limit` new rows. Returns true once it has caught up, which the other calls need.
    bool advance(const TableView& view, Reader& reader, u64 limit);

    // The episode's newest step. Its id is NONE if it has no live one.
    Run last_run(u64 episode) const;
    // The episode's live step that is nearest to that place in it.
    Place find(Reader& reader, u64 episode, u64 t);
    // Calls `visit` with the id of each of the episode's live steps, the newest first.
    void each_step(Reader& reader, u64 episode, const std::function<void(u64)>& visit);
    // Drops the runs of the set in which no episode has a live step.
    void prune(EpisodeSet& episodes) const;

    size_t spare_bytes_used() const { return spare_used_; }

private:
    using Runs = std::vector<Run>;

    void evict(const TableView& view);
    void follow(const Row& row);
    void keep(u64 episode, const Run& run);
    void thin_out();
    // The step before that one in its episode, or NONE if it is gone.
    u64 previous(Reader& reader, u64 id);

    u64 base_ = 0;                        // the oldest episode that may have begun at a live step
    std::deque<Run> last_runs_;           // of the episodes from `base_` on
    std::unordered_map<u64, Run> older_;  // and of earlier ones
    std::unordered_map<u64, Runs> earlier_runs_;

    const size_t spare_bytes_;
    size_t spare_used_ = 0, prune_older_at_ = 64;
    u64 least_spacing_ = 1;  // in steps, between an episode's earlier runs
    u64 first_ = 0, scanned_ = 0;
    Bytes row_;
};

}  // namespace stepwell
