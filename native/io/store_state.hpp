// One open store as the native code sees it: its files, its lock, and this process's caches.
#pragma once

#include <sys/mman.h>

#include <memory>

#include "base/cache.hpp"
#include "io/file.hpp"
#include "io/heads.hpp"
#include "io/lock.hpp"

namespace stepwell {

struct StoreState {
    // A frozen store's files can't be written, so its heads are a private copy.
    StoreState(std::string path, int data_fd, int heads_fd, int lock_fd, u64 mapped, bool mapped_writes, bool frozen)
        : path(std::move(path)),
          frozen(frozen),
          data(data_fd, mapped, mapped_writes),
          heads(frozen ? -1 : heads_fd, (MAX_TABLES + 1) * sizeof(Head), PROT_READ | PROT_WRITE,
                frozen ? MAP_PRIVATE | MAP_ANON : MAP_SHARED),
          lock(lock_fd, word(LOCK), frozen) {}

    std::atomic<u64>& word(size_t index) const { return reinterpret_cast<std::atomic<u64>*>(heads.data)[index]; }
    Head& head(size_t table_id) const { return reinterpret_cast<Head*>(heads.data)[table_id + 1]; }
    bool stale() const { return word(JOURNAL).load(std::memory_order_acquire) != journal_seen; }

    const std::string path;
    const bool frozen;
    DataFile data;
    Mapping heads;
    Lock lock;

    // Python sets these each time that it has caught up with the catalog.
    u64 journal_seen = ~u64(0), frees_seen = 0;
    u32 flushes = 0;

    // The rest is guarded by the lock.
    Cache cache;
    u64 stream_bytes = 0, stream_limit = 0;
};

}  // namespace stepwell
