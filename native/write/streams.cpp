#include "write/streams.hpp"

namespace stepwell {
namespace {

size_t name_size(i64) { return 0; }
size_t name_size(const std::string& name) { return name.size(); }

}  // namespace

void Streams::measure() {
    const Layout& layout = *table_.layout;
    refs_offset_ = 0;
    for (const Channel& pair : layout.small_pairs) refs_offset_ += layout.fields[pair.field].size;
    tail_size_ = refs_offset_ + Ref::SIZE * (layout.framed.size() + layout.ragged.size());
}

Stream* Streams::find(const StreamKey& key) {
    const auto in = [](auto& map, const auto& wanted) {
        const auto found = map.find(wanted);
        return found == map.end() ? nullptr : &found->second;
    };
    return key.name.empty() ? in(maps_->numbered, key.number) : in(maps_->named, key.name);
}

Stream& Streams::find_or_add(const StreamKey& key) {
    if (Stream* known = find(key)) return *known;
    StoreState& store = *table_.store;
    if (store.stream_bytes + cost(key.name.size()) > store.stream_limit) throw Failure{"streams", i64(size())};
    Stream& stream = key.name.empty() ? maps_->numbered[key.number] : maps_->named[key.name];
    store.stream_bytes += cost(key.name.size());
    stream.tail.resize(tail_size_);
    return stream;
}

void Streams::release(Stream& stream, size_t name_size) {
    if (const auto history = stream.history.lock()) table_.store->histories.drop(*history);
    table_.store->stream_bytes -= cost(name_size);
}

void Streams::forget(const StreamKey& key) {
    Stream* stream = find(key);
    if (!stream) return;
    release(*stream, key.name.size());
    if (key.name.empty())
        maps_->numbered.erase(key.number);
    else
        maps_->named.erase(key.name);
}

template <class Container, class Predicate>
void Streams::erase_if(Container& map, Predicate doomed) {
    for (auto at = map.begin(); at != map.end();) {
        const bool erase = doomed(at->second.place);
        if (erase) release(at->second, name_size(at->first));
        at = erase ? map.erase(at) : std::next(at);
    }
}

void Streams::forget_all() {
    const auto always = [](const Stream::Place&) { return true; };
    erase_if(maps_->numbered, always);
    erase_if(maps_->named, always);
    drop_bases();
    if (shared_) table_.store->stream_bytes -= shared_cost();
    shared_.reset();
}

std::vector<TableChannel>& Streams::shared() {
    if (!shared_) {
        shared_ = std::make_unique<std::vector<TableChannel>>(table_.layout->framed.size());
        table_.store->stream_bytes += shared_cost();
    }
    return *shared_;
}

void Streams::drop_bases() {
    if (!shared_) return;
    for (TableChannel& channel : *shared_) channel.drop_bases(table_.store->bases);
}

void Streams::prune(u64 first, size_t coming) {
    const StoreState& store = *table_.store;
    if (size() < prune_at_ && (!coming || store.stream_bytes + coming * cost(64) <= store.stream_limit)) return;
    const auto spent = [&](const Stream::Place& place) { return !place.open && place.last < i64(first); };
    erase_if(maps_->numbered, spent);
    erase_if(maps_->named, spent);
    prune_at_ = 2 * size() + 1024;
}

std::vector<std::pair<i64, StreamKey>> Streams::list() const {
    std::vector<std::pair<i64, StreamKey>> all;
    for (const auto& [number, stream] : maps_->numbered) all.push_back({stream.place.last, {number, {}}});
    for (const auto& [name, stream] : maps_->named) all.push_back({stream.place.last, {0, name}});
    return all;
}

void Streams::rename(const StreamKey& from, const StreamKey& to) {
    Stream* stream = find(from);
    if (!stream) return;
    Stream moved = std::move(*stream);
    forget(from);
    find_or_add(to) = std::move(moved);
}

void Streams::abandon() {
    static_cast<void>(maps_.release());
    maps_ = std::make_unique<Maps>();
    static_cast<void>(shared_.release());
}

void hint_episode(const TableView& view, u64 episode, u64 id) {
    if (view.tape(EPISODES).holds(episode * EPISODE_SIZE, EPISODE_SIZE))
        view.put(EPISODES, episode * EPISODE_SIZE + 8, id);
}

void Streams::end(const StreamKey& key, bool cut) {
    Stream* stream = find(key);
    if (!stream) return;
    const TableView view(table_);
    Stream::Place& place = stream->place;
    const bool over = cut || !key.lasts();
    if (view.live(place.last)) {
        const u64 at = place.last * view.layout().width;
        table_.head_to_change().touched = 1;
        if (place.open) hint_episode(view, place.episode, place.last);
        if (place.open && !cut) {
            view.put(ROWS, at + row::MARK, row::ENDED);
            place.open = false;
        }
        if (over) view.put(ROWS, at + row::LINK, u32(0));
    }
    place.open = false;
    if (over) forget(key);
}

}  // namespace stepwell
