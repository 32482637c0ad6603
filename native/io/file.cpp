#include "io/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "io/faults.hpp"

namespace stepwell {

Mapping::Mapping(int fd, size_t size, int protection, int flags) {
    if (!size) return;
    void* start = mmap(nullptr, size, protection, flags, fd, 0);
    if (start == MAP_FAILED) throw Failure{"io", errno, "map"};
    data = static_cast<u8*>(start);
    this->size = size;
}

void Mapping::close() {
    if (data) munmap(data, size);
    data = nullptr;
    size = 0;
}

DataFile::DataFile(int fd, u64 mapped, bool mapped_writes, bool readonly)
    : fd_(fd),
      mapping_(fd, mapped, PROT_READ | (mapped_writes ? PROT_WRITE : 0), MAP_SHARED),
      mapped_writes_(mapped_writes),
      readonly_(readonly),
      limit_(mapped),
      resident_(mapped / PAGE / 64 + 1) {
    // Read-around would make one small write dirty a huge folio, and one small read fetch one.
    if (mapped) madvise(mapping_.data, mapped, MADV_RANDOM);
#ifdef POSIX_FADV_RANDOM
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
#endif
}

void DataFile::mark_resident(u64 offset, u64 size) {
    const u64 end = std::min(offset + size, limit_.load(std::memory_order_relaxed));
    for (u64 page = offset / PAGE; page * PAGE < end; ++page) {
        const u64 bit = u64(1) << page % 64;
        auto& word = resident_[page / 64];
        if (!(word.load(std::memory_order_relaxed) & bit)) word.fetch_or(bit, std::memory_order_relaxed);
    }
}

bool DataFile::read_cached([[maybe_unused]] u64 offset, [[maybe_unused]] u64 size, [[maybe_unused]] u8* to) {
#ifdef RWF_NOWAIT
    if (can_probe_cache()) {
        iovec part{to, size};
        const ssize_t got = preadv2(fd_, &part, 1, off_t(offset), RWF_NOWAIT);
        if (got >= 0 || errno == EAGAIN || errno == EINTR) return got == ssize_t(size);
    }
#endif
    can_probe_ = false;
    return false;
}

bool DataFile::read(u64 offset, u64 size, u8* to, bool wait) {
    if (!wait && !read_cached(offset, size, to)) {
#ifdef POSIX_FADV_WILLNEED
        posix_fadvise(fd_, off_t(offset), off_t(size), POSIX_FADV_WILLNEED);
#endif
        return false;
    }
    for (u64 done = 0; wait && done < size;) {
        const ssize_t got = pread(fd_, to + done, size - done, off_t(offset + done));
        if (got == 0) damaged("the data file is cut short");
        if (got < 0 && errno != EINTR) throw Failure{"io", errno, "read"};
        done += std::max<ssize_t>(got, 0);
    }
    if (mapped_writes_) {
        mark_resident(offset, size);
        return true;
    }
    std::unique_lock lock(overlay_mutex_, std::defer_lock);
    if (readonly_) {
        lock.lock();
        if (overlay_.apply(offset, size, to, PAGE)) return true;
    }
    // Without reserved blocks, zeros may be a hole, and some filesystems need room to map one.
    for (u64 at = offset, end; at < offset + size; at = end) {
        end = std::min(offset + size, (at / PAGE + 1) * PAGE);
        if (std::any_of(to + (at - offset), to + (end - offset), [](u8 byte) { return byte; })) mark_resident(at, 1);
    }
    return true;
}

void DataFile::write(u64 offset, const u8* from, u64 size) {
    if (readonly_) return write_to_overlay(offset, from, size);
    const bool in_place = size < LONG_WRITE && writes_in_place(offset + size);
    const auto copy = [this, offset, from, size] { std::memcpy(mapping_.data + offset, from, size); };
    // Where the mapping fails, the system call says why.
    if (!in_place || !try_write(copy)) write_by_call(offset, from, size);
    mark_resident(offset, size);
}

void DataFile::write_by_call(u64 offset, const u8* from, u64 size) {
    for (u64 done = 0; done < size;) {
        const ssize_t put = pwrite(fd_, from + done, size - done, off_t(offset + done));
        if (put < 0 && errno != EINTR) {
            write_failed = true;
            throw Failure{"io", errno, "write"};
        }
        done += std::max<ssize_t>(put, 0);
    }
}

void DataFile::write_to_overlay(u64 offset, const u8* from, u64 size) {
    if (overlay_.bytes() + size > overlay_limit) throw Failure{"overlay"};
    const std::lock_guard lock(overlay_mutex_);
    overlay_.write(offset, from, size);
    for (u64 page = offset / PAGE; page * PAGE < offset + size && page / 64 < resident_.size(); ++page)
        resident_[page / 64].fetch_and(~(u64(1) << page % 64));
}

void DataFile::clear_overlay() {
    const std::lock_guard lock(overlay_mutex_);
    overlay_.clear();
}

void DataFile::limit_mapping(u64 size) {
    size = std::min<u64>(size >> 16 << 16, mapping_.size);
    if (limit_.exchange(size) <= size) return;
    madvise(mapping_.data + size, mapping_.size - size, MADV_DONTNEED);
}

void DataFile::forget_resident_pages() {
    for (auto& word : resident_) word.store(0, std::memory_order_relaxed);
}

u64 DataFile::mapped_bytes() const {
    u64 pages = 0;
    for (const auto& word : resident_) pages += __builtin_popcountll(word.load(std::memory_order_relaxed));
    return std::min(pages * PAGE, limit_.load());
}

}  // namespace stepwell
