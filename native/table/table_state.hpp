// One table as the native code sees it.
#pragma once

#include <array>
#include <memory>

#include "base/checksum.hpp"
#include "io/store_state.hpp"
#include "io/tape.hpp"
#include "table/episode_set.hpp"
#include "table/layout.hpp"

namespace stepwell {

// What the catalog says of a table. It is replaced whole, so a reader needs no lock to use one.
struct TableMap {
    std::array<Tape, TAPES> tapes;
    u64 first = 0, capacity = 0;                     // no id below `first` is live; a capacity of 0 is endless
    u64 room = 0;                                    // the tapes have room for the ids below this
    u64 row_floor = 0, blob_floor = 0;               // a new step may refer to nothing older
    u64 crashed = 0;                                 // the ids below this have been through a recovery
    std::vector<std::pair<u64, u32>> salts{{0, 0}};  // from each id on

    std::string name{};
    std::shared_ptr<const EpisodeSet> deleted{};  // null if there is none

    u64 oldest(u64 next) const {
        return std::min(next, std::max(first, capacity ? next - std::min(next, capacity) : 0));
    }

    // Ties a checksum to its table, its id, and the run in which that id was given out.
    u32 seed(u64 id) const {
        auto after = salts.end();
        if (id < salts.back().first)
            after = std::upper_bound(salts.begin() + 1, salts.end(), std::pair<u64, u32>{id, ~u32(0)});
        return (after - 1)->second + u32((id * 0x9E3779B97F4A7C15) >> 32);
    }
};

struct TableState {
    std::shared_ptr<StoreState> store;
    size_t table_id;
    std::shared_ptr<const Layout> layout;  // changes only until the first step is added
    u64 serial;                            // unique in this process
    std::shared_ptr<const TableMap> map = std::make_shared<TableMap>();
    bool retired = false;  // the table was dropped

    const Head& head() const { return store->head(table_id); }
    Head& head_to_change() const { return store->head_to_change(table_id); }
};

struct Row;

// A table at one moment.
struct TableView {
    TableView() = default;
    explicit TableView(const TableState& table)
        : table(&table),
          map(table.map),
          next(table.head().next()),
          first(map->oldest(next)),
          gap(table.head().current().gap) {}

    const Layout& layout() const { return *table->layout; }
    DataFile& file() const { return table->store->data; }
    const Tape& tape(int name) const { return map->tapes[name]; }
    bool live(i64 id) const { return id >= i64(first) && id < i64(next); }
    bool is_deleted(u64 episode) const { return map->deleted && map->deleted->has(episode); }
    void refuse_deleted(const Row& row) const;

    template <class T>
    void put(int name, u64 at, const T& value) const {
        tape(name).write(file(), at, bytes_of(value), sizeof value);
    }
    template <class T>
    T take(int name, u64 at) const {
        u8 bytes[sizeof(T)];
        tape(name).read(file(), at, sizeof bytes, bytes);
        return load<T>(bytes);
    }

    const TableState* table = nullptr;
    std::shared_ptr<const TableMap> map;
    u64 next = 0, first = 0;
    u64 gap = 0;  // only a hint, unless the lock is held
};

// A row whose checksum has been verified.
struct Row {
    u64 id = 0;
    const u8* bytes = nullptr;
    bool is_copy = false;  // which lacks the link and the mark

    bool has(u8 flag) const { return bytes[row::FLAGS] & flag; }
    // Inside an episode, its X isn't the previous step's next_X.
    bool is_jump() const { return has(row::BREAKS) && !has(row::OPENS); }
    u32 link() const { return load<u32>(bytes + row::LINK); }
    u32 back() const { return load<u32>(bytes + row::BACK); }
    u64 t() const { return load<u64>(bytes + row::T, 5); }
    u64 episode() const { return load<u64>(bytes + row::EPISODE, 5); }
    // No checksum covers the mark, so it is read in a way that one flipped bit can't change.
    bool finished() const {
        const u8 wrong = bytes[row::MARK] ^ row::ENDED;
        return has(row::FINISHES) || !(wrong & (wrong - 1));
    }
};

inline void TableView::refuse_deleted(const Row& row) const {
    if (is_deleted(row.episode())) throw Failure{"deleted", i64(row.id)};
}

inline u32 row_checksum(const TableMap& map, u64 id, const u8* bytes, size_t width) {
    return checksum(map.seed(id), bytes + row::FLAGS, width - row::FLAGS);
}

// An episode's record on its tape: its first id, then a recent one, from which its end is a short walk.
constexpr size_t EPISODE_SIZE = 16;
constexpr u64 EPISODE_HINT_EVERY = 1024;

}  // namespace stepwell
