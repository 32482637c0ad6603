// The course of an append: streams, room, links, publication. `compose.cpp` builds each row.
#include "write/appender.hpp"

#include "table/row_copy.hpp"

namespace stepwell {

// A step's input and its stream are fetched this many steps before their turn.
constexpr size_t AHEAD = 12;

StreamKey Appender::key(size_t step) const {
    const auto& keys = steps_->keys;
    return keys.empty() ? StreamKey{i64(step), {}} : keys[step];
}

void Appender::resolve_streams() {
    const Steps& steps = *steps_;
    const size_t count = steps.keys.empty() ? steps.count : steps.keys.size();
    streams_->prune(view_.first, count - std::min(count, steps.keys.empty() ? streams_->size() : 0));
    call_ = ++view_.table->store->appends;
    targets_.assign(count, nullptr);
    for (size_t i = 0; i < count; ++i) {
        if (count == steps.count && steps.mask && !steps.mask[i]) continue;
        Stream& stream =
            steps.keys.empty() ? streams_->find_or_add({i64(i), {}}) : streams_->find_or_add(steps.keys[i]);
        if (stream.call == call_) throw Failure{"repeat", i64(i)};
        stream.call = call_;
        targets_[i] = &stream;
    }
}

void Appender::ensure_room(size_t step, Stream& stream, AppendCallbacks& callbacks) {
    const Layout& layout = view_.layout();
    u64 worst = worst_;
    for (const Channel& channel : layout.ragged)
        for (const int field : {channel.field, channel.successor})
            if (field >= 0) worst += piece(field, step).size;
    const u64 episodes = counters_.episodes + (!stream.place.open || must_cut(stream.place));
    while (next_ >= view_.map->room || counters_.blob + worst > view_.tape(BLOBS).end() ||
           episodes * EPISODE_SIZE > view_.tape(EPISODES).end()) {
        if (!callbacks.make_room(next_, steps_->count - step, counters_.blob, counters_.blob + worst, episodes))
            publish();
        view_ = TableView(*view_.table);
    }
    blobs_.begin_step(view_, stream.place.chunk, counters_.blob, worst);
}

void Appender::prefetch(size_t step) const {
    for (const Column& column : steps_->columns)
        if (column.stride > 8) __builtin_prefetch(column.data + i64(step - steps_->loaded_from) * column.stride);
    if (step >= targets_.size()) return;
    if (const Stream* stream = targets_[step]) prefetch_lines(bytes_of(*stream), sizeof *stream);
    if (const Stream* stream = targets_[step - AHEAD / 2])
        prefetch_lines(stream->tail.data(), std::min<size_t>(stream->tail.size(), 256));
}

void Appender::link(u64 from, u32 distance) {
    const u64 at = from * view_.layout().width + row::LINK;
    if (from < view_.next)
        links_.push_back({from, distance});
    else if (u8* waiting = buffers_[ROWS].find(at))
        store(waiting, distance);
    else
        view_.put(ROWS, at, distance);
}

// Links in neighbouring rows are rewritten as one run if separate writes would cost many system calls or page faults.
void Appender::write_links() {
    const size_t width = view_.layout().width;
    const Tape& tape = view_.tape(ROWS);
    const bool many = links_.size() * width >= DataFile::LONG_WRITE;
    for (size_t i = 0, j; i < links_.size(); i = j) {
        const u64 from = links_[i].from, at = from * width + row::LINK;
        j = i + 1;
        if (from < view_.first) continue;
        if (many ||
            !view_.file().writes_in_place(tape.offsets[tape.extent(at)] + at - tape.bounds[tape.extent(at)] + 4))
            while (j < links_.size() && (links_[j].from - links_[j - 1].from) <= 2048 / width &&
                   (links_[j].from - from) * width < Cursor::MAX_AROUND)
                ++j;
        if (j == i + 1) {
            view_.put(ROWS, at, links_[i].distance);
            continue;
        }
        const u64 size = (links_[j - 1].from - from) * width + 4;
        u8* run = scratch(spare_, size);
        tape.read(view_.file(), at, size, run);
        for (size_t k = i; k < j; ++k) store(run + (links_[k].from - from) * width, links_[k].distance);
        tape.write(view_.file(), at, run, size);
    }
    links_.clear();
}

void Appender::publish(std::optional<u64> labels_end) {
    if (next_ == view_.next) return;
    blobs_.flush();
    for (const int name : {STATE, PRIORITIES, MASSES, LOCATORS, EPISODES, ROWS})
        buffers_[name].flush(view_.file(), view_.tape(name));
    write_links();
    // The head moves last: a reader that sees it can trust all that the new rows point to.
    Head& head = view_.table->head_to_change();
    head.publish(next_, counters_, labels_end.value_or(head.labels_end()));
    // The steps are in, so this must not fail. A flag that stays up only costs a new salt.
    try_write([&] { head.appending.value.store(0, std::memory_order_release); });
    view_.next = next_;
    undo_.clear();
    undo_tails_.clear();
    has_set_appending_ = false;
    part_ = ++view_.table->store->appends;
}

void Appender::roll_back() {
    const u8* tail = undo_tails_.data();
    for (const Undo& undo : undo_) {
        Stream& stream = *undo.stream;
        stream.place = undo.place;
        std::copy_n(tail, stream.tail.size(), stream.tail.data());
        tail += stream.tail.size();
        if (const auto history = stream.history.lock()) view_.table->store->histories.drop(*history);
    }
    if (!undo_.empty()) streams_->drop_bases();
    for (WriteBuffer& buffer : buffers_) buffer.discard();
    blobs_.buffer.discard();
    undo_.clear();
    undo_tails_.clear();
    links_.clear();
}

// A stream with no last step is new and unused, or was named and has finished.
void Appender::finish() {
    for (size_t i = 0; i < targets_.size(); ++i)
        if (targets_[i] && targets_[i]->place.last < 0) streams_->forget(key(i));
    targets_.clear();
    view_ = {};
}

void Appender::append(const TableState& table, Streams& streams, const Steps& steps, AppendCallbacks& callbacks) {
    Head& head = table.head_to_change();
    if (head.appending) {
        callbacks.renew_salt();
        head.appending = 0;
    }
    streams_ = &streams;
    steps_ = &steps;
    encoder_.compress = steps.compress;
    view_ = TableView(table);
    next_ = view_.next;
    counters_ = head.current();
    has_set_appending_ = false;
    part_ = ++view_.table->store->appends;
    const Layout& layout = view_.layout();
    worst_ = layout.carry_size + (layout.has_locators ? largest_copy(layout.width) : 0);
    for (const Channel& channel : layout.framed) {
        const Field& field = layout.fields[channel.field];
        worst_ += FrameNeeds(field.size).worst_case * (channel.successor < 0 ? 1 : 2);
    }

    try {
        resolve_streams();
        for (size_t i = 0, turn = 0; i < steps.count; ++i, turn = turn + 1 < targets_.size() ? turn + 1 : 0) {
            if (i == steps.loaded_until) callbacks.load(i);
            steps.ids[i] = -1;
            if (steps.mask && !steps.mask[i]) continue;
            if (i + AHEAD < steps.count) prefetch(i + AHEAD);
            Stream& stream = *targets_[turn];
            ensure_room(i, stream, callbacks);
            if (stream.saved_in != part_) {
                stream.saved_in = part_;
                undo_tails_.insert(undo_tails_.end(), stream.tail.begin(), stream.tail.end());
                undo_.push_back({&stream, stream.place});
            }
            // The flag must be up before the first row can reach the file.
            if (!has_set_appending_) head.appending = 1;
            has_set_appending_ = true;
            add(i, stream, steps.keys.empty() || steps.keys[turn].lasts());
            steps.ids[i] = i64(next_++);
        }
        const auto labels_end = callbacks.before_publishing(next_, counters_.blob, counters_.episodes);
        if (labels_end) view_ = TableView(table);
        publish(labels_end);
    } catch (...) {
        roll_back();
        finish();
        throw;
    }
    finish();
}

}  // namespace stepwell
