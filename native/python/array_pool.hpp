// Recycles the memory of large output arrays: fresh pages cost more than decoding into them.
#pragma once

#include <list>

#include "io/file.hpp"
#include "python/buffers.hpp"

namespace stepwell {

// Used under the GIL.
class ArrayPool {
public:
    using Pages = std::list<Mapping>;

    ArrayPool() = default;
    ArrayPool(const ArrayPool&) = delete;

    Pages take(size_t size);
    void give(Pages& pages);
    void set_limit(size_t limit);
    size_t limit() const { return limit_; }
    size_t idle_bytes() const { return idle_bytes_; }

private:
    Pages idle_;  // the most recently used first
    size_t idle_bytes_ = 0, limit_ = 0;
};

// The base of an array. It dies with the last view of it, and only then is its memory used again.
struct Block {
    Block(std::shared_ptr<ArrayPool> from, size_t size) : pool(std::move(from)), pages(pool->take(size)), size(size) {}
    Block(const Block&) = delete;
    ~Block() { pool->give(pages); }

    std::shared_ptr<ArrayPool> pool;
    ArrayPool::Pages pages;
    size_t size;
};

void bind_array_pool(nb::module_& module);

}  // namespace stepwell
