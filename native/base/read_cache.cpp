#include "base/read_cache.hpp"

namespace stepwell {

ReadCache::~ReadCache() {
    set_limit(0);
    delete[] slots_.load();
}

const u8* ReadCache::find(const Key& key) const {
    const Slot* const slots = slots_.load(std::memory_order_acquire);
    if (!slots) return nullptr;
    const u32 tag = key.tag();
    for (const Slot *slot = slots + first_slot(tag), *end = slot + WAYS; slot < end; ++slot) {
        if (slot->tag.load(std::memory_order_relaxed) != tag) continue;
        if (Entry* const entry = slot->entry; entry && entry->key == key) return entry->bytes();
    }
    return nullptr;
}

void ReadCache::keep(const Key& key, const u8* bytes) {
    const size_t cost = Entry::cost(key);
    // Entries so large that only a few fit would be evicted before their next use.
    if (cost > limit() / 4) return;
    const std::lock_guard lock(mutex_);
    if (find(key)) return;
    // What is evicted takes room until the visit is over, so a little is always kept free.
    evict_down_to(limit() - std::min(limit(), limit() / 16 + cost));
    if (used_ + cost > limit()) return;
    if (!slots_) slots_ = new Slot[slot_count()]();
    Slot* const ways = slots_ + first_slot(key.tag());
    Slot* slot = std::find_if(ways, ways + WAYS, [](const Slot& way) { return !way.entry; });
    if (slot == ways + WAYS) evict(*(slot = ways + hand_++ % WAYS));
    Entry* const entry = new (operator new(sizeof(Entry) + key.size)) Entry{key};
    std::memcpy(entry->bytes(), bytes, key.size);
    used_ += cost;
    slot->tag = key.tag();
    slot->entry = entry;
}

void ReadCache::evict(Slot& slot) {
    if (!slot.entry) return;
    evicted_.push_back(slot.entry);
    evicted_bytes_ += Entry::cost(slot.entry.exchange(nullptr)->key);
}

// Slots are chosen by a hash, so going through them in order evicts at random.
void ReadCache::evict_down_to(size_t bytes) {
    while (used_ - evicted_bytes_ > bytes) evict(slots_[hand_++ % slot_count()]);
}

void ReadCache::free_evicted() {
    if (visitors_) return;
    for (Entry* entry : evicted_) operator delete(entry);
    evicted_.clear();
    used_ -= evicted_bytes_.exchange(0);
}

void ReadCache::leave() {
    if (--visitors_ || !evicted_bytes_) return;
    const std::lock_guard lock(mutex_);
    free_evicted();
}

void ReadCache::set_limit(size_t limit) {
    const std::lock_guard lock(mutex_);
    limit_ = std::min(limit, most_);
    evict_down_to(limit_);
    free_evicted();
}

std::unique_ptr<ReadCache> ReadCache::after_fork() {
    visitors_ = 0;
    if (std::unique_lock(mutex_, std::try_to_lock)) return nullptr;
    auto fresh = std::make_unique<ReadCache>(most_);
    fresh->set_limit(limit());
    return fresh;
}

}  // namespace stepwell
