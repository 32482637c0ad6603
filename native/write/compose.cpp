// Builds one step's row, and writes what the row points to. Each `put_` function for paired fields
// returns whether every X equalled the previous step's next_X.
#include "select/sum_tree.hpp"
#include "table/row_copy.hpp"
#include "write/appender.hpp"

namespace stepwell {
namespace {

u8* copy_strided(u8* to, const u8* from, const Field& field, const ssize_t* strides, size_t axis) {
    if (axis == field.shape.size()) return std::copy_n(from, field.item, to);
    for (i64 i = 0; i < field.shape[axis]; ++i)
        to = copy_strided(to, from + i * strides[axis], field, strides, axis + 1);
    return to;
}

}  // namespace

const u8* Column::packed(const u8* start, const Field& field, Bytes& buffer) const {
    copy_strided(scratch(buffer, field.size + 1), start, field, strides, 0);
    return buffer.data();
}

const u8* Appender::input(int field, size_t step, int buffer) {
    return steps_->columns[field].at(step - steps_->loaded_from, view_.layout().fields[field], inputs_[buffer]);
}

bool Appender::flag(int field, size_t step) {
    return field >= 0 && view_.layout().fields[field].number(input(field, step)) != 0;
}

// The tail holds the carried pairs first, in the order of the row's block of successors.
bool Appender::put_small_pairs(size_t step, Stream& stream, u8* row) {
    const Layout& layout = view_.layout();
    bool follows = stream.place.last >= 0, carries = follows;
    u8* tail = stream.tail.data();
    for (const Channel& pair : layout.small_pairs) {
        const Field& field = layout.fields[pair.field];
        const u8* bytes = input(pair.field, step);
        if (!same(tail, bytes, field.size)) {
            follows = false;
            carries &= field.kind != CARRIED;
            std::memcpy(tail, bytes, field.size);
        }
        if (field.kind != CARRIED) std::copy_n(input(pair.successor, step), field.size, tail);
        tail += field.size;
    }
    if (!layout.carry_size) return follows;
    tail = stream.tail.data();
    if (carries && u64(stream.place.last) >= view_.map->row_floor) {
        row[row::FLAGS] |= row::CARRIES;
        Ref{0, 0, checksum(1, tail, layout.carry_size)}.put(row + row::HEADER);
    } else {
        blobs_.put(tail, layout.carry_size).put(row + row::HEADER);
    }
    std::memcpy(tail, row + layout.carry_offset, layout.carry_size);
    return follows;
}

// It stays in the cache until another stream's is made.
StreamHistory& Appender::history(Stream& stream) {
    if (const auto kept = stream.history.lock()) return *kept;
    const Layout& layout = view_.layout();
    const auto made = std::make_shared<StreamHistory>();
    made->channels.resize(layout.framed.size());
    for (const Channel& channel : layout.framed)
        made->size += FrameNeeds(layout.fields[channel.field].size).stream_history;
    view_.table->store->histories.keep(made);
    stream.history = made;
    return *made;
}

void Appender::recall(const Field& field, const Ref& ref, StreamChannel& history) {
    blobs_.flush();
    ReadBudget endless;
    old_blobs_.bind(view_.file(), view_.tape(BLOBS), endless);
    try {
        encoder_.recall(old_blobs_, field, ref, history);
    } catch (const Failure& failure) {
        // Damage to an old step is for its readers to report. The new one is stored whole.
        if (!failure.is("damage")) throw;
    }
}

bool Appender::put_framed(size_t step, Stream& stream, u8* row) {
    const Layout& layout = view_.layout();
    if (layout.framed.empty()) return true;
    auto& own = history(stream).channels;
    auto& shared = streams_->shared();
    bool follows = true;
    u8* last_ref = stream.tail.data() + streams_->refs_offset();
    for (size_t i = 0; i < layout.framed.size(); ++i, last_ref += Ref::SIZE) {
        const Channel& channel = layout.framed[i];
        const Field& field = layout.fields[channel.field];
        const bool paired = channel.successor >= 0;
        if (!own[i].is_known && stream.place.last >= i64(view_.first))
            recall(field, Ref::from(last_ref, view_.tape(BLOBS).start()), own[i]);

        const u8* next = paired ? input(channel.successor, step, /*buffer=*/1) : nullptr;
        const ChannelValues values{input(channel.field, step), next, stream.place.open};
        const EncodedValues encoded =
            encoder_.encode({blobs_, field, own[i], shared[i], view_.table->store->bases}, values);
        if (field.successor_offset) {
            store(row + field.offset, encoded.now.sum);
            row[field.offset + sizeof encoded.now.sum] = u8(encoded.frames_between);
        } else {
            encoded.now.put(row + field.offset);
        }
        encoded.next.put(last_ref);
        if (paired) {
            encoded.next.put(row + layout.fields[channel.successor].offset);
            follows &= encoded.unchanged;
        }
    }
    return follows;
}

bool Appender::put_ragged(size_t step, Stream& stream, u8* row) {
    const Layout& layout = view_.layout();
    bool follows = true;
    u8* last_ref = stream.tail.data() + streams_->refs_offset() + layout.framed.size() * Ref::SIZE;
    for (const Channel& channel : layout.ragged) {
        const Column::Piece& now = piece(channel.field, step);
        Ref ref = Ref::from(last_ref, view_.tape(BLOBS).start());
        bool unchanged =
            stream.place.last >= i64(view_.first) && ref.size == now.size && ref.sum == checksum(1, now.data, now.size);
        for (u64 done = 0; unchanged && done < now.size; done += WriteBuffer::SIZE) {
            const u64 part = std::min<u64>(WriteBuffer::SIZE, now.size - done);
            blobs_.flush();
            view_.tape(BLOBS).read(view_.file(), ref.at + done, part, scratch(spare_, part));
            unchanged = same(spare_.data(), now.data + done, part);
        }
        if (!unchanged || !blobs_.in_reach(ref.at)) ref = blobs_.put(now.data, now.size);
        ref.put(row + layout.fields[channel.field].offset);
        counters_.ragged += now.size;
        if (channel.successor >= 0) {
            const Column::Piece& next = piece(channel.successor, step);
            ref = blobs_.put(next.data, next.size);
            ref.put(row + layout.fields[channel.successor].offset);
            counters_.ragged += next.size;
            follows &= unchanged;
        }
        ref.put(last_ref);
        last_ref += Ref::SIZE;
    }
    return follows;
}

void Appender::put_state(size_t step) {
    const Layout& layout = view_.layout();
    const size_t size = layout.version_size();
    u8* versions = buffers_[STATE].claim(view_.file(), view_.tape(STATE), next_ * 2 * size, 2 * size);
    std::memset(versions, 0, size);
    for (size_t i = 0; i < layout.fields.size(); ++i)
        if (const Field& field = layout.fields[i]; field.kind == MUTABLE)
            std::copy_n(input(int(i), step), field.size, versions + field.offset);
    store(versions, version_checksum(view_, next_, versions));
    std::memcpy(versions + size, versions, size);
}

void Appender::put_priority(size_t step) {
    const double priority =
        steps_->priorities ? steps_->priorities[step - steps_->loaded_from] : default_priority(counters_);
    counters_.top_priority = std::max(counters_.top_priority, priority);
    store(buffers_[PRIORITIES].claim(view_.file(), view_.tape(PRIORITIES), next_ * 8, 8),
          mask_priority(view_, next_, priority));
    store(buffers_[MASSES].claim(view_.file(), view_.tape(MASSES), next_ * 8, 8), mass(priority, view_.layout().alpha));
}

void Appender::put_locator(const u8* row) {
    const Layout& layout = view_.layout();
    const u64 start = blobs_.place_beside(largest_copy(layout.width));
    u64 low = start;
    // The channels were written in order, each just below the next unless it is unchanged or lies elsewhere.
    for (auto channel = layout.framed.rbegin(); channel != layout.framed.rend(); ++channel) {
        const Field& field = layout.fields[channel->successor >= 0 ? channel->successor : channel->field];
        const Ref ref = Ref::from(row + field.offset, view_.tape(BLOBS).start());
        if (ref.at <= start && ref.at + 4096 >= low)
            low = std::min(low, ref.at - std::min(ref.at, ValueShape(ref).span()));
    }
    u8 copy[largest_copy(MAX_COPIED_ROW)];
    const size_t size = put_row_copy(layout, row, start, copy);
    const u64 bits = Locator{start + size, start + size - low + MAX_TRAILER}.bits();
    blobs_.write(copy, bits ? size : 0, nullptr, 0);
    store(buffers_[LOCATORS].claim(view_.file(), view_.tape(LOCATORS), next_ * Locator::SIZE, Locator::SIZE), bits,
          Locator::SIZE);
}

void Appender::add(size_t step, Stream& stream, bool lasts) {
    const Layout& layout = view_.layout();
    Stream::Place& place = stream.place;
    if (must_cut(place)) {
        link(place.last, 0);
        place.last = -1;
        place.open = false;
    }
    const u32 back = place.last < 0 ? 0 : u32(next_ - place.last);
    const bool finishes =
        steps_->finishes ? steps_->finishes[step] : flag(layout.terminated, step) || flag(layout.truncated, step);

    u8* const row = buffers_[ROWS].claim(view_.file(), view_.tape(ROWS), next_ * layout.width, layout.width);
    row[row::MARK] = 0;
    row[row::FLAGS] = (place.open ? 0 : row::OPENS) | (finishes ? row::FINISHES : 0);
    if (layout.ragged_total) store(row + layout.ragged_total, counters_.ragged);
    for (size_t i = 0; i < layout.fields.size(); ++i)
        if (const Field& field = layout.fields[i]; field.kind == INLINE)
            copy_small(row + field.offset, input(int(i), step), field.size);
    const bool small = put_small_pairs(step, stream, row), framed = put_framed(step, stream, row);
    if (!(put_ragged(step, stream, row) && small && framed)) row[row::FLAGS] |= row::BREAKS;
    if (layout.state_size) put_state(step);
    if (layout.prioritized()) put_priority(step);

    if (place.open) {
        ++place.t;
    } else {
        place.episode = counters_.episodes++;
        place.t = step == 0 ? steps_->first_t : 0;
        u8* record =
            buffers_[EPISODES].claim(view_.file(), view_.tape(EPISODES), place.episode * EPISODE_SIZE, EPISODE_SIZE);
        store(record, next_);
        store(record + 8, next_);
    }
    if (place.open && (finishes || place.t % EPISODE_HINT_EVERY == 0)) {
        if (u8* waiting = buffers_[EPISODES].find(place.episode * EPISODE_SIZE + 8))
            store(waiting, next_);
        else
            hint_episode(view_, place.episode, next_);
    }

    const bool over = finishes && !lasts;
    store(row + row::LINK, over ? 0 : row::OPEN | view_.table->store->lock.user());
    store(row + row::BACK, back);
    store(row + row::T, place.t, 5);
    store(row + row::EPISODE, place.episode, 5);
    store(row + row::CHECKSUM, row_checksum(*view_.map, next_, row, layout.width));
    if (layout.has_locators) put_locator(row);
    if (back) link(place.last, back);
    counters_.gap = std::max<u64>(counters_.gap, back);
    place.last = over ? -1 : i64(next_);
    place.open = !finishes;
}

}  // namespace stepwell
