#include "select/sum_tree.hpp"

#include <utility>

namespace stepwell {

static double sum8(const double* m) { return ((m[0] + m[4]) + (m[2] + m[6])) + ((m[1] + m[5]) + (m[3] + m[7])); }

i64 pick(const double* masses, size_t count, double& point) {
    double starts[FAN], sum = 0;
    i64 chosen = -1;
    for (size_t i = 0; i < count; sum += masses[i++]) chosen += (starts[i] = sum) <= point;
    // Rounding can carry a point past the last child that has any mass.
    while (chosen >= 0 && !(masses[chosen] > 0)) --chosen;
    if (chosen >= 0) point -= starts[chosen];
    return chosen;
}

i64 pick_in_eights(const double* masses, double& point) {
    double eights[8];
    for (int i = 0; i < 8; ++i) eights[i] = sum8(masses + 8 * i);
    const i64 eight = pick(eights, 8, point), child = eight < 0 ? -1 : pick(masses + 8 * eight, 8, point);
    return child < 0 ? -1 : 8 * eight + child;
}

void SumTree::nodes(int level, u64 first, u64 count, Node* to) {
    if (level)
        return void(view_.tape(MASSES + level)
                        .read(view_.file(), first * sizeof(Node), count * sizeof(Node), reinterpret_cast<u8*>(to)));
    double masses[2 * FAN];
    leaves(first, count, masses);
    for (u64 i = 0; i < count; ++i) to[i] = {masses[i], head_.updates};
}

template <size_t STRIDE>
static void sum_groups(const u8* children, double* groups) {
    for (int i = 0; i < 8; ++i, children += 8 * STRIDE) {
        double masses[8];
        for (int j = 0; j < 8; ++j) masses[j] = load<double>(children + j * STRIDE);
        groups[i] = sum8(masses);
    }
}

void SumTree::read(int level, u64 index, Children& children) {
    children.stride = stride(level);
    const Tape& tape = view_.tape(MASSES + level - 1);
    const u64 size = FAN * children.stride;
    if (!(children.bytes = tape.peek(view_.file(), index * size, size))) {
        tape.read(view_.file(), index * size, size, children.buffer);
        children.bytes = children.buffer;
    }
    (level == 1 ? sum_groups<8> : sum_groups<sizeof(Node)>)(children.bytes, children.groups);
    children.sum = sum8(children.groups);
}

double SumTree::sum_of_children(int level, u64 index) {
    Children children;
    read(level, index, children);
    return children.sum;
}

void SumTree::recompute(int level, u64 index) {
    view_.put(MASSES + level, index * sizeof(Node), Node{sum_of_children(level, index), head_.updates});
}

bool SumTree::agree(double priority, double its_mass) const {
    // Another machine's pow may differ in the last place.
    const double expected = mass(priority, view_.layout().alpha);
    return priority >= 0 && std::isfinite(priority) && expected < 1e281 &&
           std::abs(its_mass - expected) <= expected * 1e-15;
}

void SumTree::put_leaf(u64 id, double priority) {
    view_.put(PRIORITIES, id * 8, mask_priority(view_, id, priority));
    std::atomic_signal_fence(std::memory_order_seq_cst);
    view_.put(MASSES, id * 8, mass(priority, view_.layout().alpha));
}

// A leaf is sound if its mass goes with its priority. One that isn't starts again as a new step would.
bool SumTree::check_leaves(bool mend) {
    constexpr u64 RUN = 4096;
    std::vector<u64> stored(RUN);
    std::vector<double> masses(RUN);
    Counters counters = head_.current();
    const double fresh = default_priority(counters);
    for (u64 start = view_.first; start < view_.next; start += RUN) {
        const u64 count = std::min(RUN, view_.next - start);
        view_.tape(PRIORITIES).read(view_.file(), start * 8, count * 8, reinterpret_cast<u8*>(stored.data()));
        leaves(start, count, masses.data());
        for (u64 i = 0; i < count; ++i) {
            double priority = unmask_priority(view_, start + i, stored[i]);
            if (!agree(priority, masses[i])) {
                if (!mend) return false;
                if (head_.prioritizing != SETTING || !agree(priority, mass(priority, view_.layout().alpha)))
                    priority = fresh;
                put_leaf(start + i, priority);
            }
            counters.top_priority = std::max(counters.top_priority, priority);
        }
    }
    if (mend) head_.publish(view_.next, counters);
    return true;
}

void SumTree::settle() {
    if (!head_.prioritizing && head_.summed / FAN == view_.next / FAN) return;
    if (head_.prioritizing) {
        check_leaves(/*mend=*/true);
        head_.summed = 0;
        head_.updates = head_.updates + 1;
    }
    for (int level = 1; level <= LEVELS; ++level) {
        const u64 size = span(level);
        for (u64 i = std::max(head_.summed / size, (view_.first + size - 1) / size); i < view_.next / size; ++i)
            recompute(level, i);
    }
    std::atomic_signal_fence(std::memory_order_seq_cst);
    head_.summed = view_.next;
    head_.touched = 1;
    head_.prioritizing = 0;
}

std::vector<SumTree::Piece> SumTree::tiles() {
    std::vector<Piece> pieces;
    pieces.reserve(4 * FAN);
    const auto take = [&](int level, u64 low, u64 high) {
        Node run[FAN];
        for (; low < high; low += FAN) {
            const u64 count = std::min(FAN, high - low);
            nodes(level, low, count, run);
            for (u64 i = 0; i < count; ++i) pieces.push_back({level, low + i, run[i]});
        }
    };
    u64 low = view_.first, high = view_.next;
    for (int level = 0;; ++level) {
        const u64 up = (low + FAN - 1) / FAN, down = high / FAN;
        if (level == LEVELS || up >= down) {
            take(level, low, high);
            return pieces;
        }
        take(level, low, up * FAN);
        take(level, down * FAN, high);
        low = up;
        high = down;
    }
}

// Returns false if a node on the way isn't the sum of its children.
bool SumTree::descend(const double* uniform, size_t count, i64* ids, double* masses, double& total) {
    std::vector<Piece> pieces = tiles();
    std::vector<double> starts;
    starts.reserve(pieces.size());
    total = 0;
    for (const Piece& piece : pieces) {
        if (!(piece.node.sum >= 0 && std::isfinite(piece.node.sum))) return false;
        if (piece.node.sum == 0) continue;
        pieces[starts.size()] = piece;
        starts.push_back(total);
        total += piece.node.sum;
    }
    if (starts.empty()) return true;

    std::vector<double> points(count);
    std::vector<int> levels(count);
    for (size_t i = 0; i < count; ++i) {
        const double point = uniform[i] * total;
        size_t at = 0;
        for (size_t left = starts.size(); left > 1; left -= left / 2)
            at += starts[at + left / 2] <= point ? left / 2 : 0;
        points[i] = point - starts[at];
        levels[i] = pieces[at].level;
        ids[i] = i64(pieces[at].index);
        masses[i] = pieces[at].node.sum;
    }
    // The nodes at the top are few, and many draws pass through each.
    constexpr size_t KEPT = 4, AHEAD = 6;
    Children kept[KEPT];
    for (int level = LEVELS; level; --level) {
        i64 indexes[KEPT] = {-1, -1, -1, -1};
        const u64 size = FAN * stride(level);
        for (size_t i = 0; i < count; ++i) {
            if (level == 1 && i + AHEAD < count && levels[i + AHEAD])
                view_.tape(MASSES).prefetch(view_.file(), ids[i + AHEAD] * size, size);
            if (levels[i] < level) continue;
            Children& children = kept[ids[i] % KEPT];
            if (std::exchange(indexes[ids[i] % KEPT], ids[i]) != ids[i]) read(level, ids[i], children);
            const i64 group = pick(children.groups, 8, points[i]);
            if (children.sum != masses[i] || group < 0) return false;
            double below[8];
            for (int j = 0; j < 8; ++j) below[j] = load<double>(children.bytes + (8 * group + j) * children.stride);
            const i64 child = pick(below, 8, points[i]);
            if (child < 0) return false;
            ids[i] = ids[i] * FAN + 8 * group + child;
            masses[i] = below[child];
        }
    }
    return true;
}

double SumTree::draw(const double* uniform, size_t count, i64* ids, double* masses) {
    double total;
    for (int attempt = 0; attempt < 2; ++attempt) {
        settle();
        if (descend(uniform, count, ids, masses, total)) return total;
        // The sums can be made again with no loss, but a leaf can't.
        if (!check_leaves(/*mend=*/false)) damaged("a priority is wrong");
        head_.prioritizing = 1;
    }
    damaged("the sum tree can't be rebuilt");
}

size_t SumTree::set(const i64* ids, const double* priorities, size_t count) {
    settle();
    Counters counters = head_.current();
    std::vector<u64> changed;
    changed.reserve(count);
    head_.touched = 1;
    head_.prioritizing = SETTING;
    head_.updates = head_.updates + 1;
    for (size_t i = 0; i < count; ++i) {
        if (i + 8 < count) view_.tape(PRIORITIES).prefetch(view_.file(), u64(ids[i + 8]) * 8, 8);
        if (!view_.live(ids[i])) continue;
        put_leaf(ids[i], priorities[i]);
        counters.top_priority = std::max(counters.top_priority, priorities[i]);
        changed.push_back(ids[i]);
    }
    const size_t dropped = count - changed.size();
    std::sort(changed.begin(), changed.end());
    for (int level = 1; level <= LEVELS; ++level) {
        for (u64& index : changed) index /= FAN;
        changed.erase(std::unique(changed.begin(), changed.end()), changed.end());
        for (const u64 index : changed)
            if (index * span(level) >= view_.first && index < view_.next / span(level)) recompute(level, index);
    }
    head_.publish(view_.next, counters);
    head_.prioritizing = 0;
    return dropped;
}

void SumTree::get(const i64* ids, double* priorities, size_t count) {
    if (head_.prioritizing) settle();
    for (size_t i = 0; i < count; ++i) {
        if (!view_.live(ids[i])) throw Failure{"missing", ids[i]};
        priorities[i] = unmask_priority(view_, ids[i], view_.take<u64>(PRIORITIES, ids[i] * 8));
        if (!agree(priorities[i], view_.take<double>(MASSES, ids[i] * 8))) damaged("a priority is wrong", ids[i]);
    }
}

void SumTree::changed_since(u64 stamp, const std::function<void(u64)>& visit) {
    std::vector<Piece> todo = tiles();
    while (!todo.empty()) {
        const Piece piece = todo.back();
        todo.pop_back();
        if (piece.node.stamp <= stamp) continue;
        if (piece.level <= 1) {
            visit(piece.level ? piece.index : piece.index / FAN);
            continue;
        }
        Node below[FAN];
        nodes(piece.level - 1, piece.index * FAN, FAN, below);
        for (u64 i = 0; i < FAN; ++i)
            if (below[i].stamp > stamp) todo.push_back({piece.level - 1, piece.index * FAN + i, below[i]});
    }
}

bool SumTree::sound() {
    if (head_.prioritizing) return true;  // it will be rebuilt before its next use
    for (int level = 1; level <= LEVELS; ++level) {
        for (u64 i = (view_.first + span(level) - 1) / span(level); i < head_.summed / span(level); ++i)
            if (sum_of_children(level, i) != view_.take<Node>(MASSES + level, i * sizeof(Node)).sum) return false;
    }
    return check_leaves(/*mend=*/false);
}

}  // namespace stepwell
