#include "base/read_cache.hpp"

namespace stepwell {

// What an entry costs beside its bytes, with room for one key whose entry has been evicted.
constexpr size_t ENTRY_BYTES = 384;

bool ReadCache::copy(const Key& key, size_t offset, size_t size, u8* to) {
    std::unique_lock lock(mutex_);
    const auto found = entries_.find(key);
    const auto entry = found == entries_.end() ? nullptr : found->second.lock();
    lock.unlock();
    if (entry) std::memcpy(to, entry->bytes.data() + offset, size);
    return bool(entry);
}

void ReadCache::keep(const Key& key, const u8* bytes) {
    const std::lock_guard lock(mutex_);
    // Entries so large that only a few fit would be evicted before their next use.
    if (key.size + ENTRY_BYTES > cache_.limit / 4 || !entries_[key].expired()) return;
    const auto entry = std::make_shared<Entry>();
    entry->bytes.assign(bytes, bytes + key.size);
    entry->size = key.size + ENTRY_BYTES;
    entries_[key] = entry;
    cache_.keep(entry);
    if (entries_.size() <= 2 * cache_.count()) return;
    for (auto at = entries_.begin(); at != entries_.end();) at = at->second.expired() ? entries_.erase(at) : std::next(at);
}

void ReadCache::set_limit(size_t limit) {
    const std::lock_guard lock(mutex_);
    limit_ = cache_.limit = limit;
    cache_.make_room(0);
    if (!cache_.count()) entries_.clear();
}

size_t ReadCache::used() {
    const std::lock_guard lock(mutex_);
    return cache_.used;
}

}  // namespace stepwell
