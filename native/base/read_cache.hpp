// What all the threads that read a store keep at hand: decoded base frames, and pages of locators. A hash is part of
// each key, so no entry is stale when its address is used again.
//
// Finding an entry writes to no shared memory. One that is evicted is freed only once no thread is visiting.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/bytes.hpp"

namespace stepwell {

class ReadCache {
public:
    struct Key {
        u64 table, address;
        u32 hash, size;

        u32 tag() const { return u32((address + hash + (table << 40)) * 0x9E3779B97F4A7C15 >> 32); }
        bool operator==(const Key& other) const {
            return table == other.table && address == other.address && hash == other.hash && size == other.size;
        }
    };

    // `find` and `keep` may be used, and what `find` gave stays valid, for as long as this lives.
    class Visit {
    public:
        explicit Visit(ReadCache& cache) : cache_(cache) { ++cache.visitors_; }
        Visit(const Visit&) = delete;
        ~Visit() { cache_.leave(); }

    private:
        ReadCache& cache_;
    };

    // No limit may be above `most`.
    explicit ReadCache(size_t most) : most_(most) {}
    ~ReadCache();

    // Null if there is no such entry.
    const u8* find(const Key& key) const;
    void keep(const Key& key, const u8* bytes);

    void set_limit(size_t limit);
    size_t limit() const { return limit_.load(std::memory_order_relaxed); }
    size_t used() const { return used_.load(std::memory_order_relaxed); }
    // For a forked child. Returns an empty cache to use instead if the parent was changing this one, and else null.
    std::unique_ptr<ReadCache> after_fork();

private:
    struct Entry {
        Key key;

        u8* bytes() { return reinterpret_cast<u8*>(this + 1); }
        // With its slots, and what the allocator adds.
        static size_t cost(const Key& key) { return key.size + 160; }
    };
    struct Slot {
        std::atomic<Entry*> entry;
        std::atomic<u32> tag;  // of the entry's key, which saves fetching the entries that don't match
    };

    // A key's entry is in one of this many neighbouring slots.
    static constexpr size_t WAYS = 8;

    size_t slot_count() const { return (most_ / 2048 / WAYS + 1) * WAYS; }
    size_t first_slot(u32 tag) const { return (u64(tag) * (slot_count() / WAYS) >> 32) * WAYS; }
    void evict(Slot& slot);
    void evict_down_to(size_t bytes);
    void free_evicted();
    void leave();

    const size_t most_;
    std::atomic<Slot*> slots_{nullptr};
    std::atomic<size_t> limit_{0};

    alignas(64) std::atomic<size_t> visitors_{0};
    std::atomic<size_t> used_{0}, evicted_bytes_{0};  // the first includes the second
    std::mutex mutex_;                                // for all changes
    std::vector<Entry*> evicted_;
    size_t hand_ = 0;  // the slot to evict from next
};

}  // namespace stepwell
