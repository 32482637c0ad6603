#include "io/overlay.hpp"

namespace stepwell {

// A run stops growing here, so that its vector wastes little.
constexpr size_t MAX_RUN = 16 << 10;
constexpr size_t RUN_OVERHEAD = 96;

void Overlay::write(u64 offset, const u8* from, u64 size) {
    while (size) {
        const auto next = runs_.upper_bound(offset);
        auto run = next == runs_.begin() ? runs_.end() : std::prev(next);
        const u64 end = run == runs_.end() ? 0 : run->first + run->second.size();
        if (run == runs_.end() || end < offset || (end == offset && run->second.size() >= MAX_RUN)) {
            run = runs_.emplace_hint(next, offset, Bytes());
            bytes_ += RUN_OVERHEAD;
        }
        const u64 part = next == runs_.end() ? size : std::min(size, next->first - offset), at = offset - run->first;
        Bytes& bytes = run->second;
        bytes_ -= bytes.capacity();
        bytes.resize(std::max<size_t>(bytes.size(), at + part));
        bytes_ += bytes.capacity();
        std::memcpy(bytes.data() + at, from, part);
        offset += part;
        from += part;
        size -= part;
    }
}

bool Overlay::apply(u64 offset, u64 size, u8* to, u64 page) const {
    const u64 low = offset / page * page, high = (offset + size + page - 1) / page * page;
    bool touches = false;
    auto run = runs_.upper_bound(low);
    if (run != runs_.begin()) --run;
    for (; run != runs_.end() && run->first < high; ++run) {
        const auto& [at, bytes] = *run;
        touches |= at + bytes.size() > low;
        const u64 start = std::max(at, offset), stop = std::min<u64>(at + bytes.size(), offset + size);
        if (start < stop) std::memcpy(to + (start - offset), bytes.data() + (start - at), stop - start);
    }
    return touches;
}

void Overlay::clear() {
    runs_.clear();
    bytes_ = 0;
}

}  // namespace stepwell
