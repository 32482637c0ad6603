// The part of `Reader` that finds a row's copy beside its frames.
#include "read/reader.hpp"
#include "table/row_copy.hpp"

namespace stepwell {

// Locators are read and cached in pages of this many.
constexpr u64 PAGE_IDS = 1024, PAGE_BYTES = PAGE_IDS * Locator::SIZE;

bool Reader::prefers_copy(u64 id) const {
    const Layout& layout = view_->layout();
    if (!layout.has_locators || view_->tape(ROWS).peek(view_->file(), id * layout.width, layout.width)) return false;
    const u64 page_start = id / PAGE_IDS * PAGE_IDS;
    // A page that is still filling can't be cached, and one that won't stay cached costs more than the row.
    return page_start + PAGE_IDS <= view_->next &&
           view_->tape(LOCATORS).holds(page_start * Locator::SIZE, PAGE_BYTES) &&
           (view_->next - id) * Locator::SIZE <= view_->table->store->read_cache->limit() / 4 * 3 &&
           blobs.tape().end() - blobs.start() <= Locator::RANGE;
}

// Gives nothing if the page is cold.
std::optional<u64> Reader::locator_bits(u64 id) {
    ReadCache& cache = *view_->table->store->read_cache;
    const u64 page = id / PAGE_IDS, offset = id % PAGE_IDS * Locator::SIZE;
    // The salt changes whenever ids are given out again.
    const ReadCache::Key key{view_->table->serial, ~page, view_->map->seed((page + 1) * PAGE_IDS - 1), PAGE_BYTES};
    const bool may_wait = budget.next_may_wait();
    if (const u8* const cached = cache.find(key)) return load_little<Locator::SIZE>(cached + offset);
    u8 bytes[PAGE_BYTES];
    if (!view_->tape(LOCATORS).read(view_->file(), page * PAGE_BYTES, PAGE_BYTES, bytes, may_wait)) return {};
    cache.keep(key, bytes);
    return load_little<Locator::SIZE>(bytes + offset);
}

Reader::Next Reader::row_copy(u64 id, u8* to, Row& row, u64 steps_after) {
    if (!prefers_copy(id)) return Next::NEVER;
    const auto bits = locator_bits(id);
    if (!bits) return Next::COLD;
    const Layout& layout = view_->layout();
    const auto locator = Locator::from(*bits, blobs.start());
    if (!locator || locator->end == blobs.start() || locator->end > blobs.tape().end()) return Next::NEVER;

    const u64 size = std::min<u64>(largest_copy(layout.width), locator->end - blobs.start());
    // If the frames are in memory at the first try, the store is warming up. Reading the row itself is then better,
    // since later reads will find it in the mapping.
    if (!budget.allowed && view_->tape(ROWS).can_map(view_->file(), id * layout.width, layout.width) &&
        blobs.tape().peek(view_->file(), locator->end - size, size))
        return Next::NEVER;
    const u64 step_bytes = steps_after ? (blobs.tape().end() - blobs.start()) / (view_->next - view_->first) : 0;
    const u64 before = locator->span - std::min(locator->span, size);
    const u8* const bytes =
        blobs.get(locator->end - size, size, before, 2 * step_bytes * steps_after, locator->span + Cursor::MAX_AROUND);
    if (!bytes) return Next::COLD;
    if (!take_row_copy(layout, bytes + size, bytes, locator->end, to) ||
        row_checksum(*view_->map, id, to, layout.width) != load<u32>(to))
        return Next::NEVER;
    row = {id, to, /*is_copy=*/true};
    return Next::FOUND;
}

// A copy has no link. Where streams take turns, the next step is as far ahead as the previous one is behind, and its
// link back confirms that guess. Otherwise the row itself is read.
Reader::Next Reader::successor_of_copy(const Row& from, bool across_episodes, u8* to, Row& next, u64 after) {
    if (from.has(row::FINISHES) && !across_episodes) return Next::NEVER;
    if (const u64 gap = from.back(); gap && gap == view_->gap && from.id + gap < view_->next) {
        const Next found = row_copy(from.id + gap, to, next, after / gap);
        if (found == Next::COLD) return found;
        if (found == Next::FOUND && next.back() == gap) return may_enter(next, across_episodes) ? found : Next::NEVER;
    }
    Row whole;
    if (!row(from.id, scratch(whole_row_, view_->layout().width), whole, 0, after)) return Next::COLD;
    return successor(whole, across_episodes, to, next, after);
}

}  // namespace stepwell
