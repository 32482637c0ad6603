#include "select/episode_index.hpp"

#include <unordered_set>

namespace stepwell {
namespace {

// An entry of a hash map, with what the allocator adds.
constexpr size_t ENTRY_BYTES = 80;

template <class Map, class Predicate>
void erase_where(Map& map, Predicate is_doomed) {
    for (auto at = map.begin(); at != map.end();) at = is_doomed(*at) ? map.erase(at) : std::next(at);
}

}  // namespace

bool EpisodeIndex::advance(const TableView& view, Reader& reader, u64 limit) {
    reader.bind(view, Locking::LOCKED);
    if (view.first != first_) evict(view);
    const u64 stop = std::min(view.next, scanned_ + limit), episodes = view.table->head().current().episodes;
    u8* const bytes = scratch(row_, view.layout().width);
    for (Row row; scanned_ < stop; ++scanned_) {
        reader.row(scanned_, bytes, row, 0, stop - scanned_ - 1);
        if (row.episode() >= episodes) damaged("its episode has no record", i64(row.id));
        follow(row);
    }
    return scanned_ == view.next;
}

// The records of the episodes are only a hint here: one that is moved too soon or too late is still found.
void EpisodeIndex::evict(const TableView& view) {
    first_ = view.first;
    scanned_ = std::max(scanned_, first_);
    const Tape& records = view.tape(EPISODES);
    const u64 oldest_record = records.start() / EPISODE_SIZE, episodes = view.table->head().current().episodes;
    for (; base_ < episodes; ++base_) {
        if (last_runs_.empty()) base_ = std::max(base_, oldest_record);
        if (base_ >= episodes) break;
        if (base_ >= oldest_record && view.take<u64>(EPISODES, base_ * EPISODE_SIZE) >= first_) break;
        if (last_runs_.empty()) continue;
        if (const Run& run = last_runs_.front(); run.id != Run::NONE && run.id >= first_) older_[base_] = run;
        last_runs_.pop_front();
    }
    if (older_.size() < prune_older_at_) return;
    erase_where(older_, [&](const auto& entry) { return entry.second.id < first_; });
    prune_older_at_ = 2 * older_.size() + 64;
}

void EpisodeIndex::follow(const Row& row) {
    const u64 episode = row.episode();
    if (episode >= base_ + last_runs_.size()) last_runs_.resize(episode - base_ + 1);
    Run& run = episode < base_ ? older_[episode] : last_runs_[episode - base_];
    if (run.id == Run::NONE || run.id + row.back() != row.id) {
        run = {row.id, row.t(), 0, 0};
    } else if (!run.earlier || (run.gap == row.back() && run.earlier + 1)) {
        run = {row.id, row.t(), row.back(), run.earlier + 1};
    } else {
        keep(episode, run);
        run = {row.id, row.t(), row.back(), 1};
    }
}

void EpisodeIndex::keep(u64 episode, const Run& run) {
    if (run.t < least_spacing_) return;
    const auto [entry, is_new] = earlier_runs_.try_emplace(episode);
    Runs& runs = entry->second;
    if (!is_new && run.t - runs.back().t < least_spacing_) return;
    const size_t room = runs.capacity();
    runs.push_back(run);
    spare_used_ += (runs.capacity() - room) * sizeof(Run) + is_new * ENTRY_BYTES;
    if (spare_used_ > spare_bytes_) thin_out();
}

// Drops the runs that were evicted, and then ever more of the others.
void EpisodeIndex::thin_out() {
    for (;; least_spacing_ *= 2) {
        spare_used_ = 0;
        erase_where(earlier_runs_, [&](auto& entry) {
            Runs& runs = entry.second;
            size_t kept = 0;
            for (const Run& run : runs)
                if (run.id >= first_ && run.t - (kept ? runs[kept - 1].t : 0) >= least_spacing_) runs[kept++] = run;
            runs.resize(kept);
            runs.shrink_to_fit();
            spare_used_ += kept ? kept * sizeof(Run) + ENTRY_BYTES : 0;
            return !kept;
        });
        // Each vector may double again.
        if (spare_used_ <= spare_bytes_ / 3) return;
    }
}

EpisodeIndex::Run EpisodeIndex::last_run(u64 episode) const {
    Run run;
    if (episode - base_ < last_runs_.size())
        run = last_runs_[episode - base_];
    else if (const auto found = older_.find(episode); found != older_.end())
        run = found->second;
    return run.id < first_ ? Run{} : run;
}

u64 EpisodeIndex::previous(Reader& reader, u64 id) {
    Row row;
    reader.row(id, row_.data(), row);
    return row.has(row::OPENS) || !row.back() || row.back() > id - first_ ? Run::NONE : id - row.back();
}

EpisodeIndex::Place EpisodeIndex::find(Reader& reader, u64 episode, u64 t) {
    Run run = last_run(episode);
    if (t >= run.t) return {run.id, run.t};
    if (run.t - t > run.earlier) {
        if (const auto found = earlier_runs_.find(episode); found != earlier_runs_.end()) {
            const Runs& runs = found->second;
            const auto is_before = [&](const Run& each) { return each.t < t || each.id < first_; };
            if (const auto next = std::partition_point(runs.begin(), runs.end(), is_before); next != runs.end())
                run = *next;
        }
    }
    u64 steps = std::min<u64>(run.t - t, run.earlier);
    if (steps * run.gap > run.id - first_) steps = (run.id - first_) / run.gap;
    Place place{run.id - steps * run.gap, run.t - steps};
    for (u64 id; place.t > t && (id = previous(reader, place.id)) != Run::NONE;) place = {id, place.t - 1};
    return place;
}

void EpisodeIndex::each_step(Reader& reader, u64 episode, const std::function<void(u64)>& visit) {
    const Run run = last_run(episode);
    u64 id = run.id;
    for (u32 steps = 0; steps < run.earlier && id - first_ >= run.gap; ++steps, id -= run.gap) visit(id);
    for (; id != Run::NONE; id = previous(reader, id)) visit(id);
}

void EpisodeIndex::prune(EpisodeSet& episodes) const {
    std::unordered_set<u64> in_use;
    for (const auto& [episode, run] : older_)
        if (run.id >= first_) in_use.insert(episode / EpisodeSet::RUN);
    erase_where(episodes.runs,
                [&](const auto& run) { return run.first < base_ / EpisodeSet::RUN && !in_use.count(run.first); });
}

}  // namespace stepwell
