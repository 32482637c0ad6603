// The data file. Only a prefix of it is mapped, which bounds its share of RSS whatever the kernel's
// folio size; all else goes through pread and pwrite.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "io/overlay.hpp"

namespace stepwell {

class Mapping {
public:
    Mapping(int fd, size_t size, int protection, int flags);
    Mapping(const Mapping&) = delete;
    ~Mapping() { close(); }
    void close();

    u8* data = nullptr;
    size_t size = 0;
};

class DataFile {
public:
    // From this size on, one system call is cheaper than a fault on each new page of the mapping.
    static constexpr u64 LONG_WRITE = 32 << 10;

    // The writes to a file that is `readonly` go to an overlay, which only this process reads.
    DataFile(int fd, u64 mapped, bool mapped_writes, bool readonly);

    // The bytes in the mapping, if they are known to be in memory; otherwise null. A page fault on
    // a cold page would wait for the disk alone, where a batch can wait for all its pages at once.
    const u8* peek(u64 offset, u64 size) const {
        if (offset + size > limit_.load(std::memory_order_relaxed)) return nullptr;
        for (u64 page = offset / PAGE; page * PAGE < offset + size; ++page)
            if (!(resident_[page / 64].load(std::memory_order_relaxed) >> page % 64 & 1)) return nullptr;
        return mapping_.data + offset;
    }

    // Without `wait`, a read that may need the disk only asks the kernel for it, and returns false.
    bool read(u64 offset, u64 size, u8* to, bool wait);
    void write(u64 offset, const u8* from, u64 size);

    // Uses no more of the mapping than this, and gives back the pages past it.
    void limit_mapping(u64 size);
    void forget_resident_pages();
    u64 mapped_bytes() const;
    bool can_map(u64 end) const { return end <= limit_.load(std::memory_order_relaxed); }
    bool writes_in_place(u64 end) const { return mapped_writes_ && can_map(end); }
    bool can_probe_cache() const { return can_probe_.load(std::memory_order_relaxed); }
    void close() { mapping_.close(); }

    void clear_overlay();
    // Under the store's lock.
    size_t overlay_bytes() const { return overlay_.bytes(); }
    // In a forked child, whose parent may have had the mutex in another thread.
    void after_fork() { new (&overlay_mutex_) std::mutex(); }

    size_t overlay_limit = 0;
    bool write_failed = false;  // guarded by the store's lock

private:
    static constexpr u64 PAGE = 4096;
    void mark_resident(u64 offset, u64 size);
    void write_by_call(u64 offset, const u8* from, u64 size);
    void write_to_overlay(u64 offset, const u8* from, u64 size);
    bool read_cached(u64 offset, u64 size, u8* to);

    int fd_;
    Mapping mapping_;
    bool mapped_writes_, readonly_;
    std::atomic<u64> limit_;
    std::atomic<bool> can_probe_{true};
    // A page that the overlay has bytes on is never marked, so that nobody peeks at it.
    std::vector<std::atomic<u64>> resident_;
    std::mutex overlay_mutex_;
    Overlay overlay_;
};

}  // namespace stepwell
