// One open store as the native code sees it: its files, its lock, and this process's caches.
#pragma once

#include <memory>

#include "base/cache.hpp"
#include "base/read_cache.hpp"
#include "io/file.hpp"
#include "io/heads.hpp"
#include "io/lock.hpp"

namespace stepwell {

struct StoreFiles {
    int data, heads, locks;  // `heads` is -1 if a read-only store has none
};

// A read-only store writes to no file. It either *follows* the heads file, or has heads of its own. Where it has to
// finish a writer's work, such as summing priorities, it changes its own copy of the head, and the data file's overlay.
class StoreState {
public:
    StoreState(std::string path, StoreFiles files, u64 mapped, bool mapped_writes, bool readonly);

    std::atomic<u64>& word(size_t index) const { return reinterpret_cast<std::atomic<u64>*>(heads_.data)[index]; }
    const Head& head(size_t table_id) const { return visible_heads_.load(std::memory_order_relaxed)[table_id]; }
    const Head& head_in_file(size_t table_id) const { return shared_heads()[table_id]; }
    // Under the lock.
    Head& head_to_change(size_t table_id) { return readonly ? own_head(table_id) : shared_heads()[table_id]; }
    bool stale() const { return word(JOURNAL).load(std::memory_order_acquire) != journal_seen; }

    // For a read-only store, under the lock. Both drop all that it has changed.
    void follow_heads(bool follow);
    void forget_changes();
    bool follows_heads() const { return readonly && visible_heads_ == shared_heads(); }

    void close();

    const std::string path;
    const bool readonly;
    DataFile data;
    std::unique_ptr<ReadCache> read_cache;

private:
    // What a followed head was when its copy was made.
    struct Original {
        u64 copied_in = 0, updates = 0;
        u8 prioritizing = 0;
    };

    Head* shared_heads() const { return reinterpret_cast<Head*>(heads_.data) + 1; }
    Head* own_heads() const { return reinterpret_cast<Head*>(own_heads_.data); }
    Head& own_head(size_t table_id);

    Mapping heads_, own_heads_;
    std::atomic<const Head*> visible_heads_;
    std::vector<Original> originals_;
    u64 round_ = 1;  // of changes

public:
    Lock lock;

    // Python sets these each time that it has caught up with the catalog.
    u64 journal_seen = ~u64(0), frees_seen = 0;
    u32 flushes = 0;

    // The rest is guarded by the lock.
    Cache histories, bases;  // what the encoder remembers of streams, and of tables
    u64 stream_bytes = 0, stream_limit = 0;
    u64 appends = 0;              // numbers the appends and their parts
    bool changes_expire = false;  // the overlay holds bytes that a writer may change without notice
};

}  // namespace stepwell
