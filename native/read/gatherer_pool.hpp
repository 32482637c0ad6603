// Each gatherer has scratch space of its own, so `ram` allows only so many. Other threads wait their turn.
#pragma once

#include <condition_variable>
#include <mutex>

#include "read/gather.hpp"

namespace stepwell {

class GathererPool {
public:
    // Null if all are in use, unless it may wait.
    std::unique_ptr<Gatherer> take(bool wait) {
        std::unique_lock lock(mutex_);
        if (wait) returned_.wait(lock, [&] { return in_use_ < limit_; });
        if (in_use_ >= limit_) return nullptr;
        if (idle_.empty()) idle_.push_back(std::make_unique<Gatherer>());
        auto gatherer = std::move(idle_.back());
        idle_.pop_back();
        ++in_use_;
        return gatherer;
    }

    void give(std::unique_ptr<Gatherer> gatherer) {
        const std::lock_guard lock(mutex_);
        if (--in_use_ + idle_.size() < limit_) idle_.push_back(std::move(gatherer));
        returned_.notify_one();
    }

    void set_limit(size_t limit) {
        const std::lock_guard lock(mutex_);
        limit_ = limit;
        if (idle_.size() > limit) idle_.resize(limit);
        returned_.notify_all();
    }

    void free_idle() {
        const std::lock_guard lock(mutex_);
        idle_.clear();
    }

    size_t limit() const { return limit_; }

private:
    std::mutex mutex_;
    std::condition_variable returned_;
    std::vector<std::unique_ptr<Gatherer>> idle_;
    size_t in_use_ = 0, limit_ = 1;
};

}  // namespace stepwell
