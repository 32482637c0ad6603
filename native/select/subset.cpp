#include "select/subset.hpp"

namespace stepwell {
namespace {

constexpr size_t KEPT_CHANGES = 64;
// With more episodes to revise than this, it looks at all rows again.
constexpr size_t MAX_UNREVISED = 4096;

}  // namespace

Subset::Subset(bool by_default) : by_default_(by_default) {
    static std::atomic<u64> made{0};
    version_ = ++made << 40;
}

void Subset::set_member(const TableView& view, u64 episode, bool is_member) {
    if (exceptions_.has(episode) == (is_member != by_default_)) return;
    exceptions_.flip(episode);
    if (!has_seen_steps(view) || episode >= unseen_episode_) return;
    unrevised_.push_back(episode);
    if (unrevised_.size() <= MAX_UNREVISED) return;
    note_change(view.first, scanned_);
    unrevised_.clear();
    scanned_ = 0;
}

bool Subset::needs_index(const TableView& view) const {
    const bool has_revisions = !unrevised_.empty() || deleted_ != view.map->deleted;
    return (has_revisions && has_seen_steps(view)) || is_due_for_pruning(view);
}

bool Subset::is_due_for_pruning(const TableView& view) const {
    const Tape& records = view.tape(EPISODES);
    return exceptions_.runs.size() >=
           prune_at_ + 2 * (records.end() - records.start()) / EPISODE_SIZE / EpisodeSet::RUN;
}

void Subset::note_change(u64 low, u64 high) {
    if (changes_.size() == KEPT_CHANGES) changes_.pop_front();
    changes_.emplace_back(low, high);
    ++version_;
}

bool Subset::changed_since(u64 version, const std::function<void(u64, u64)>& visit) const {
    if (version_ - version > changes_.size()) return false;
    for (auto change = changes_.end() - (version_ - version); change != changes_.end(); ++change)
        visit(change->first, change->second);
    return true;
}

void Subset::revise(const TableView& view, Reader& reader, EpisodeIndex& index, u64 episode) {
    const bool is_member = has_episode(view, episode);
    u64 low = scanned_, high = 0;
    index.each_step(reader, episode, [&](u64 id) {
        if (id >= scanned_) return;
        ids.put(id, is_member);
        low = id;
        high = std::max(high, id);
    });
    if (low <= high) note_change(low, high);
}

bool Subset::advance(const TableView& view, Reader& reader, EpisodeIndex* index, u64 limit, u64 floor) {
    reader.bind(view, Locking::LOCKED);
    if (index && has_seen_steps(view)) {
        for (const u64 episode : unrevised_) revise(view, reader, *index, episode);
        if (view.map->deleted && view.map->deleted != deleted_)
            view.map->deleted->each_beyond(deleted_.get(), [&](u64 episode) { revise(view, reader, *index, episode); });
    }
    unrevised_.clear();
    deleted_ = view.map->deleted;
    if (index && is_due_for_pruning(view)) {
        index->prune(exceptions_);
        prune_at_ = 2 * exceptions_.runs.size() + 64;
    }

    floor = std::max(floor, view.first);
    if (floor != ids.floor) note_change(std::min(floor, ids.floor), std::max(floor, ids.floor));
    ids.floor = floor;
    ids.cover(view.first, view.next);
    scanned_ = std::max(scanned_, view.first);
    if (by_default_ && exceptions_.runs.empty() && !deleted_) {
        ids.put_all(scanned_, view.next);
        scanned_ = view.next;
        unseen_episode_ = view.table->head().current().episodes;
    }
    const u64 stop = std::min(view.next, scanned_ + limit);
    Bytes bytes(scanned_ < stop ? view.layout().width : 0);
    for (Row row; scanned_ < stop; ++scanned_) {
        reader.row(scanned_, bytes.data(), row, 0, stop - scanned_ - 1);
        ids.put(scanned_, has_episode(view, row.episode()));
        unseen_episode_ = std::max(unseen_episode_, row.episode() + 1);
    }
    caught_up_ = scanned_ == view.next ? std::optional(state_of(view)) : std::nullopt;
    return scanned_ == view.next;
}

}  // namespace stepwell
