// Holds items within a limit. It evicts at random: streams take turns, and under LRU each
// would lose its state just before its next step.
#pragma once

#include <memory>
#include <random>

#include "base/bytes.hpp"

namespace stepwell {

class Cache {
public:
    struct Item {
        virtual ~Item() = default;
        size_t size = 0, index = ~size_t(0);
    };

    // The newest item always stays, whatever its size.
    void keep(std::shared_ptr<Item> item) {
        while (!items_.empty() && used + item->size > limit) drop(*items_[random_() % items_.size()]);
        used += item->size;
        item->index = items_.size();
        items_.push_back(std::move(item));
    }

    void drop(Item& item) {
        const size_t index = item.index;
        if (index >= items_.size()) return;
        used -= item.size;
        std::swap(items_[index], items_.back());
        items_[index]->index = index;
        item.index = ~size_t(0);
        items_.pop_back();
    }

    size_t used = 0, limit = 0;

private:
    std::vector<std::shared_ptr<Item>> items_;
    std::minstd_rand random_;
};

}  // namespace stepwell
