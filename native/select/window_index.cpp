#include "select/window_index.hpp"

namespace stepwell {

void WindowIndex::mark_stale(u64 word) {
    if (word - base_ < words_.size()) groups_[(word - base_) / FAN].stale |= u64(1) << word % FAN;
}

void WindowIndex::set(u64 id) {
    if (id < first_) return;
    if (id / 64 - base_ < forbidden_.size() && forbidden_[id / 64 - base_] >> id % 64 & 1) return;
    words_[id / 64 - base_].bits |= u64(1) << id % 64;
    mark_stale(id / 64);
}

void WindowIndex::clear(u64 word, u64 bits) {
    if (word - base_ >= words_.size() || !(bits &= words_[word - base_].bits)) return;
    words_[word - base_].bits ^= bits;
    mark_stale(word);
}

void WindowIndex::evict(u64 first) {
    for (u64 word = first_ / 64; word < std::min(first / 64, base_ + words_.size()); ++word) clear(word, ~u64(0));
    clear(first / 64, (u64(1) << first % 64) - 1);
    for (; !groups_.empty() && base_ + FAN <= first / 64; base_ += FAN) {
        words_.erase(words_.begin(), words_.begin() + FAN);
        groups_.pop_front();
        forbidden_.erase(forbidden_.begin(), forbidden_.begin() + std::min<size_t>(FAN, forbidden_.size()));
    }
    if (groups_.empty()) base_ = first / 64 / FAN * FAN;
    first_ = first;
    scanned_ = std::max(scanned_, first);
}

void WindowIndex::close(Chain& chain) {
    if (shape_.pad)
        for (const auto& anchor : chain.waiting) set(anchor.first);
    waiting_ -= chain.waiting.size();
}

void WindowIndex::follow(const TableView& view, const Row& row) {
    const bool linked = row.back() && (shape_.across_episodes || !row.has(row::OPENS));
    auto node = linked ? chains_.extract(row.id - row.back()) : decltype(chains_)::node_type();
    if (view.is_deleted(row.episode())) {
        if (node) close(node.mapped());
        return;
    }
    if (node) node.key() = row.id;
    const auto at = node ? chains_.insert(std::move(node)).position : chains_.try_emplace(row.id).first;
    Chain& chain = at->second;
    if (row.t() % shape_.stride == 0 && (shape_.pad || chain.steps >= shape_.burn_in)) {
        chain.waiting.emplace_back(row.id, chain.steps);
        ++waiting_;
    }
    ++chain.steps;
    if (!chain.waiting.empty() && chain.steps - chain.waiting.front().second >= shape_.length) {
        set(chain.waiting.front().first);
        chain.waiting.pop_front();
        --waiting_;
    }
    if (!row.link() || (row.finished() && !shape_.across_episodes)) {
        close(chain);
        chains_.erase(at);
    }
}

// `end_episode`, a cut or a writer's death can end a chain long after its last row was seen.
void WindowIndex::close_ended_chains(const TableView& view, Reader& reader) {
    Bytes rows(2 * view.layout().width);
    u32 living = 0;
    for (auto at = chains_.begin(); at != chains_.end();) {
        Row last, next;
        bool ended = at->first < view.first;
        if (!ended) {
            reader.row(at->first, rows.data(), last);
            const bool waits = last.link() == living && living && (shape_.across_episodes || !last.finished());
            ended = !waits && reader.successor(last, shape_.across_episodes, rows.data() + view.layout().width, next) ==
                                  Reader::Next::NEVER;
            if (!ended && last.link() & row::OPEN) living = last.link();
        }
        if (ended) close(at->second);
        at = ended ? chains_.erase(at) : std::next(at);
    }
}

bool WindowIndex::advance(const TableView& view, Reader& reader, u64 limit) {
    reader.bind(view, Locking::LOCKED);
    // A deletion changes which of its neighbours' steps can anchor a window across episodes.
    if (shape_.across_episodes && deleted_ != view.map->deleted) *this = WindowIndex(shape_);
    deleted_ = view.map->deleted;
    evict(view.first);
    const bool is_any_step = !shape_.burn_in && shape_.length == 1 && shape_.stride == 1;
    const u64 stop = is_any_step ? view.next : std::min(view.next, scanned_ + limit);
    while ((base_ + words_.size()) * 64 < stop) {
        words_.resize(words_.size() + FAN);
        groups_.emplace_back();
    }
    while (is_any_step && scanned_ < stop) set(scanned_++);
    Bytes bytes(view.layout().width);
    for (Row row; scanned_ < stop; ++scanned_) {
        reader.row(scanned_, bytes.data(), row, 0, stop - scanned_ - 1);
        follow(view, row);
    }
    close_ended_chains(view, reader);
    return scanned_ == view.next;
}

void WindowIndex::forbid(u64 id) {
    const u64 word = id / 64, bit = u64(1) << id % 64;
    if (word - base_ >= forbidden_.size()) forbidden_.resize(word - base_ + 1);
    forbidden_[word - base_] |= bit;
    clear(word, bit);
}

// What the last call found for this stream, less the steps that have gone since. Their rows are usually still there.
std::optional<WindowIndex::Front> WindowIndex::earlier_front(const TableView& view, Reader& reader, u64 start,
                                                             u8* buffer) const {
    const size_t width = view.layout().width;
    u64 id = start;
    for (u64 gone = 0; gone < shape_.burn_in && !fronts_.empty() && id >= fronts_.front().start; ++gone) {
        const auto front =
            std::partition_point(fronts_.begin(), fronts_.end(), [&](const Front& each) { return each.start < id; });
        if (front != fronts_.end() && front->start == id)
            return front->steps > gone ? std::optional(Front{start, front->last, front->steps - gone}) : std::nullopt;
        // An evicted row's salt may have been forgotten, so a wrong checksum is no damage here.
        if (!view.tape(ROWS).holds(id * width, width)) break;
        std::memcpy(buffer, reader.rows.get(id * width, width), width);
        const Row row{id, buffer};
        if (row_checksum(*view.map, id, buffer, width) != load<u32>(buffer)) break;
        if (!row.back() || (row.has(row::OPENS) && !shape_.across_episodes)) break;
        id -= row.back();
    }
    return std::nullopt;
}

void WindowIndex::forbid_after(const TableView& view, Reader& reader, const i64* starts, size_t count) {
    reader.bind(view, Locking::LOCKED);
    const size_t width = view.layout().width;
    Bytes rows(2 * width);
    std::vector<Front> fronts;
    fronts.reserve(count);
    for (size_t i = 0; i < count; ++i) {
        const u64 start = starts[i];
        Front front = earlier_front(view, reader, start, rows.data()).value_or(Front{start, start, 1});
        if (front.last == start) forbid(start);
        Row row, next;
        if (front.steps < shape_.burn_in) reader.row(front.last, rows.data(), row);
        for (; front.steps < shape_.burn_in; ++front.steps) {
            u8* const other = rows.data() + (row.bytes == rows.data() ? width : 0);
            if (reader.successor(row, shape_.across_episodes, other, next) != Reader::Next::FOUND) break;
            row = next;
            front.last = row.id;
            forbid(row.id);
        }
        fronts.push_back(front);
    }
    fronts_ = std::move(fronts);
    forbidden_for_ = {view.first, view.next};
}

// The mass of each of the word's ids, or 0 if it isn't among `bits`.
static void weigh(const TableView& view, u64 word, u64 bits, double* masses) {
    std::fill_n(masses, 64, 1.0);
    if (bits && view.layout().prioritized()) {
        const u64 low = __builtin_ctzll(bits), high = 64 - __builtin_clzll(bits);
        SumTree(view).leaves(word * 64 + low, high - low, masses + low);
    }
    // Without a branch, since the bits are as good as random.
    for (int i = 0; i < 64; ++i) masses[i] = load<double>(bytes_of(load<u64>(bytes_of(masses[i])) & -(bits >> i & 1)));
}

void WindowIndex::mark_changes(const Subset* subset) {
    const auto mark_all = [&](u64 low, u64 high) {
        for (u64 word = std::max(low / 64, base_); word <= high / 64 && word < base_ + words_.size(); ++word)
            mark_stale(word);
    };
    const u64 version = subset ? subset->version() : 0;
    if (version != subset_version_ && !(subset && subset->changed_since(subset_version_, mark_all)))
        mark_all(0, scanned_);
    subset_version_ = version;
}

void WindowIndex::resum(const TableView& view, const Subset* subset) {
    mark_changes(subset);
    if (view.layout().prioritized()) {
        SumTree tree(view);
        tree.settle();
        if (tree.stamp() != stamp_) tree.changed_since(stamp_, [&](u64 word) { mark_stale(word); });
        stamp_ = tree.stamp();
    }
    for (size_t i = 0; i < groups_.size(); ++i) {
        Group& group = groups_[i];
        if (!group.stale) continue;
        Group fresh;
        for (u64 j = 0; j < FAN; ++j) {
            Word& word = words_[i * FAN + j];
            const u64 bits = anchors(subset, base_ + i * FAN + j);
            fresh.count += __builtin_popcountll(bits);
            if (group.stale >> j & 1) {
                double masses[64];
                weigh(view, base_ + i * FAN + j, bits, masses);
                word.sum = std::accumulate(masses, masses + 64, 0.0);
            }
            fresh.sum += word.sum;
            fresh.eighths[j / 8] += word.sum;
        }
        group = fresh;
    }
}

// `point` becomes relative to that word.
u64 WindowIndex::choose_word(size_t group, double& point) const {
    const i64 eighth = pick(groups_[group].eighths, 8, point);
    if (eighth < 0) damaged("a priority is negative");
    const size_t first = group * FAN + 8 * eighth;
    double sums[8];
    std::transform(words_.begin() + first, words_.begin() + first + 8, sums, [](const Word& word) { return word.sum; });
    const i64 chosen = pick(sums, 8, point);
    if (chosen < 0) damaged("a priority is negative");
    return base_ + first + chosen;
}

double WindowIndex::draw(const TableView& view, const Subset* subset, const double* uniform, size_t count, i64* ids,
                         double* masses) {
    resum(view, subset);
    count_ = 0;
    std::vector<double> starts;
    std::vector<size_t> groups;
    double total = 0;
    for (size_t i = 0; i < groups_.size(); total += groups_[i++].sum)
        if (groups_[i].sum > 0) {
            starts.push_back(total);
            groups.push_back(i);
            count_ += groups_[i].count;
        }
    if (!(total >= 0 && std::isfinite(total))) damaged("a priority is no number");
    if (total == 0) return 0;
    // At first each draw's place holds its word, and its point within that.
    for (size_t i = 0; i < count; ++i) {
        const double point = uniform[i] * total;
        size_t at = 0;
        for (size_t left = starts.size(); left > 1; left -= left / 2)
            at += left / 2 & -size_t(starts[at + left / 2] <= point);
        masses[i] = point - starts[at];
        ids[i] = i64(choose_word(groups[at], masses[i]));
    }
    constexpr size_t AHEAD = 4, WORD_BYTES = 64 * sizeof(double);
    for (size_t i = 0; i < count; ++i) {
        if (i + AHEAD < count) view.tape(MASSES).prefetch(view.file(), ids[i + AHEAD] * WORD_BYTES, WORD_BYTES);
        double below[64];
        weigh(view, ids[i], anchors(subset, ids[i]), below);
        const i64 bit = pick_in_eights(below, masses[i]);
        if (bit < 0) damaged("a priority changed by itself");
        ids[i] = ids[i] * 64 + bit;
        masses[i] = below[bit];
    }
    return total;
}

}  // namespace stepwell
