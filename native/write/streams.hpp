// What this process knows of the streams that it writes to one table.
#pragma once

#include <unordered_map>

#include "frames/history.hpp"
#include "write/blob_writer.hpp"

namespace stepwell {

// A number, or a name if that isn't empty. A name that starts with 'L' lasts as a number does; any
// other is forgotten when its episode ends.
struct StreamKey {
    i64 number = 0;
    std::string name;

    bool lasts() const { return name.empty() || name[0] == 'L'; }
};

struct StreamHistory : Cache::Item {
    std::vector<StreamChannel> channels;  // one for each framed channel
};

struct Stream {
    struct Place {
        i64 last = -1;  // its newest step
        u64 episode = 0, t = 0;
        bool open = false;  // whether the next step continues `episode`
        Chunk chunk;
    } place;
    // The last step's small successors, then a `Ref` for each framed and each ragged channel.
    Bytes tail;
    std::weak_ptr<StreamHistory> history;
    u64 call = 0;      // the last append that named it
    u64 saved_in = 0;  // the last part of an append that saved its state, to put back after a failure
};

class Streams {
public:
    explicit Streams(const TableState& table) : table_(table) { measure(); }
    // Takes note of the table's layout. There must be no streams.
    void measure();

    Stream* find(const StreamKey& key);
    Stream& find_or_add(const StreamKey& key);
    void forget(const StreamKey& key);
    void forget_all();
    // Forgets the streams whose next step would link to nothing anyway, if they have piled up, or if `coming` new ones
    // may not fit.
    void prune(u64 first, size_t coming);
    // For a forked child whose parent was in mid-change: lets go of the maps without touching them.
    void abandon();

    // Finishes the stream's episode, or cuts it off for good. Does nothing for an unknown stream.
    void end(const StreamKey& key, bool cut);

    // Each stream's newest step and its key.
    std::vector<std::pair<i64, StreamKey>> list() const;
    // Lets a stream go on under a key that none has. Does nothing for an unknown stream.
    void rename(const StreamKey& from, const StreamKey& to);

    size_t size() const { return maps_->numbered.size() + maps_->named.size(); }
    size_t refs_offset() const { return refs_offset_; }

    // What the streams have in common, for each framed channel.
    std::vector<TableChannel>& shared();
    void drop_bases();

private:
    struct Maps {
        std::unordered_map<i64, Stream> numbered;
        std::unordered_map<std::string, Stream> named;
    };
    size_t cost(size_t name_size) const { return sizeof(Stream) + 120 + tail_size_ + name_size; }
    size_t shared_cost() const { return shared_->size() * (sizeof(TableChannel) + 512); }
    template <class Container, class Predicate>
    void erase_if(Container& map, Predicate doomed);
    void release(Stream& stream, size_t name_size);

    const TableState& table_;
    std::unique_ptr<Maps> maps_ = std::make_unique<Maps>();
    std::unique_ptr<std::vector<TableChannel>> shared_;
    size_t refs_offset_ = 0, tail_size_ = 0, prune_at_ = 1024;
};

// Notes a recent id in the episode's record, if that is still on its tape.
void hint_episode(const TableView& view, u64 episode, u64 id);

}  // namespace stepwell
