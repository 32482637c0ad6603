// What all the threads that read a store keep at hand: decoded base frames, and pages of locators. A hash is part of
// each key, so no entry is stale when its address is used again.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "base/cache.hpp"

namespace stepwell {

class ReadCache {
public:
    struct Key {
        u64 table, address;
        u32 hash, size;

        bool operator==(const Key& other) const {
            return table == other.table && address == other.address && hash == other.hash && size == other.size;
        }
    };

    // Copies a part of an entry. Returns false if there is none.
    bool copy(const Key& key, size_t offset, size_t size, u8* to);
    void keep(const Key& key, const u8* bytes);

    void set_limit(size_t limit);
    size_t limit() const { return limit_.load(std::memory_order_relaxed); }
    size_t used();
    // For a forked child, whose parent may have been changing it in another thread.
    bool is_in_use() { return !std::unique_lock(mutex_, std::try_to_lock); }

private:
    struct Entry : Cache::Item {
        Bytes bytes;
    };
    struct KeyHash {
        size_t operator()(const Key& key) const { return key.hash; }
    };

    std::atomic<size_t> limit_{0};
    alignas(64) std::mutex mutex_;
    Cache cache_;
    std::unordered_map<Key, std::weak_ptr<Entry>, KeyHash> entries_;
};

}  // namespace stepwell
