// Priorities, and the float64 sum tree over them. All of it runs under the lock.
//
// The leaves are the masses, priority ** alpha, by id. A node sums 64 children, and exists only once
// all its ids do. So adding writes just a leaf, evicting writes nothing, and a draw starts from the
// few nodes and leaves that tile the live ids. A node is always recomputed from its children.
#pragma once

#include <cmath>

#include "read/reader.hpp"

namespace stepwell {

constexpr u64 FAN = 64;

inline double mass(double priority, double alpha) {
    return priority > 0 ? std::max(std::pow(priority, alpha), 1e-300) : 0;
}
// A priority is stored XORed with a mask that depends on its step. Zeros or another step's bytes, which a
// power loss can leave in its place, then don't agree with the mass.
inline u64 priority_mask(const TableView& view, u64 id) { return (u64(view.map->seed(id)) + 1) * 0x9E3779B97F4A7C15; }
inline u64 mask_priority(const TableView& view, u64 id, double priority) {
    return load<u64>(bytes_of(priority)) ^ priority_mask(view, id);
}
inline double unmask_priority(const TableView& view, u64 id, u64 stored) {
    return load<double>(bytes_of(stored ^ priority_mask(view, id)));
}
inline double default_priority(const Counters& counters) {
    return counters.top_priority > 0 ? counters.top_priority : 1;
}

// Of up to 64 children, the one that `point` falls in, never one of mass 0; `point` becomes relative to it.
// -1 if all are 0.
i64 pick(const double* masses, size_t count, double& point);

// The same for exactly 64, and faster.
i64 pick_in_eights(const double* masses, double& point);

class SumTree {
public:
    explicit SumTree(const TableView& view) : view_(view), head_(view.table->head_to_change()) {}

    // Sums the steps added since the last time, or all of them after an interrupted change.
    void settle();
    // Turns each of `uniform`, in [0, 1), into an id and its mass. Returns the total mass.
    double draw(const double* uniform, size_t count, i64* ids, double* masses);
    // Returns how many ids weren't live.
    size_t set(const i64* ids, const double* priorities, size_t count);
    void get(const i64* ids, double* priorities, size_t count);
    // Calls `visit` with each run of 64 ids whose masses may have changed after `stamp`.
    void changed_since(u64 stamp, const std::function<void(u64)>& visit);
    u64 stamp() const { return head_.updates; }
    // Whether all leaves and nodes agree with each other.
    bool sound();
    void leaves(u64 first, u64 count, double* to) {
        view_.tape(MASSES).read(view_.file(), first * 8, count * 8, reinterpret_cast<u8*>(to));
    }

private:
    static constexpr int LEVELS = 3;
    // In `Head::prioritizing`: only `set` was cut short, so a priority is right even where its mass isn't.
    static constexpr u8 SETTING = 2;
    struct Node {
        double sum;
        u64 stamp;
    };
    struct Piece {
        int level;
        u64 index;
        Node node;
    };

    // A node's 64 children, each of which starts with its mass, and the sums of each eight.
    struct Children {
        const u8* bytes;
        size_t stride;
        double groups[8], sum;
        u8 buffer[FAN * sizeof(Node)];
    };

    static size_t stride(int level) { return level == 1 ? 8 : sizeof(Node); }
    static u64 span(int level) { return u64(1) << 6 * level; }
    void nodes(int level, u64 first, u64 count, Node* to);
    void read(int level, u64 index, Children& children);
    double sum_of_children(int level, u64 index);
    void recompute(int level, u64 index);
    bool agree(double priority, double its_mass) const;
    void put_leaf(u64 id, double priority);
    bool check_leaves(bool mend);
    std::vector<Piece> tiles();
    bool descend(const double* uniform, size_t count, i64* ids, double* masses, double& total);

    const TableView& view_;
    Head& head_;
};

}  // namespace stepwell
