// What a read-only store would have written: the bytes that finish a dead writer's work. They stay in this process.
#pragma once

#include <map>

#include "base/bytes.hpp"

namespace stepwell {

class Overlay {
public:
    void write(u64 offset, const u8* from, u64 size);
    // Puts its bytes over those that were read from the file. Returns whether it has any on their pages.
    bool apply(u64 offset, u64 size, u8* to, u64 page) const;
    void clear();
    size_t bytes() const { return bytes_; }

private:
    std::map<u64, Bytes> runs_;  // by their offsets; none overlap
    size_t bytes_ = 0;
};

}  // namespace stepwell
