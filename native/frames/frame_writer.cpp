#include "frames/frame_writer.hpp"

#include "frames/chains.hpp"

namespace stepwell {
namespace {

constexpr u16 LONGEST_WAIT = 127;
// A reader is unlikely to have a larger base at hand, and must decode it too.
constexpr size_t CACHED_BASE = 128 << 10;
constexpr size_t MAX_BASES = 16;
// A new scene that flickers needs several bases, so only this many misses in a row say that bases don't pay.
constexpr u32 NEW_BASES = 8;
// A base is replaced once its keys have cost this many new ones. More hardly saves space, and fewer crowd the cache.
constexpr float MAX_DEBT = 6;

// How many of some evenly spread words differ.
size_t rough_distance(const u8* a, const u8* b, size_t size) {
    size_t distance = 0;
    for (size_t at = 0, step = std::max<size_t>(8, size / 128 | 1); at + 8 <= size; at += step)
        distance += load<u64>(a + at) != load<u64>(b + at);
    return distance;
}

}  // namespace

void FrameWriter::write(const u8* bytes, const u8* previous) {
    const Frame* const newest = stream_.frames.empty() ? nullptr : &stream_.frames.back();
    const bool may_chain = previous && newest->depth < MAX_DEPTH && out_.in_reach(newest->oldest);
    if (may_chain && same(bytes, previous, size_))
        put({PATCHES, bytes, {}}, Parent::PREVIOUS);
    else if (!compress_)
        put({RAW, bytes, {size_, 0}}, Parent::NONE);
    else if (!(may_chain && write_delta(bytes, previous)) && !write_from_base(bytes))
        write_alone(bytes);
}

// A frame that has little in common with the one before is better off as a key. While bases are being tried the limit
// is lower, since one of them may be more like the frame, as when scenes take turns.
size_t FrameWriter::largest_delta() const {
    float bytes = 2 * table_.key_cost.bytes + float(size_) / 16;
    if (table_.delta_cost.is_known && table_.base_trial.is_due())
        bytes =
            std::min(bytes, std::max({table_.alone_cost.bytes / 2, 1.5f * table_.delta_cost.bytes, float(size_) / 16}));
    return std::min(largest_body(), size_t(bytes));
}

bool FrameWriter::write_delta(const u8* bytes, const u8* previous) {
    const bool chain_goes_on = stream_.frames.back().depth + 1 < table_.chain_length;
    // Where chains don't pay, it still finds out now and then whether they have come to.
    const bool is_probe = table_.chain_length == 1 && table_.delta_probe.take_turn();
    if (!chain_goes_on && !is_probe) return false;
    const size_t limit = is_probe ? largest_body() : largest_delta();
    const auto encoded = table_.from_previous.run({table_.image, bytes, previous, limit, nullptr}, room_);
    if (table_.from_previous.has_met_cut()) table_.alone.try_all_next();
    if (is_probe) table_.delta_cost = {};
    table_.delta_cost.note(encoded ? encoded->cost : Cost{size_t(table_.key_cost.bytes), size_t(table_.key_cost.work)});
    if (is_probe) {
        table_.chain_length = best_chain_length(table_.key_cost, table_.delta_cost, size_, table_.stack.count);
        if (table_.chain_length == 1) {
            table_.delta_probe.failed(LONGEST_WAIT);
            return false;
        }
        table_.delta_probe.succeeded();
    }
    if (encoded) put(*encoded, Parent::PREVIOUS);
    return bool(encoded);
}

bool FrameWriter::write_from_base(const u8* bytes) {
    if (!table_.base_trial.take_turn()) return false;
    const std::shared_ptr<Base> base = nearest_base(bytes);
    if (!base) return false;
    const float worth = table_.alone_cost.bytes * (size_ <= CACHED_BASE ? 0.75f : 0.5f);
    const size_t limit = std::min(largest_body(), size_t(worth));
    auto encoded = table_.from_base.run({table_.image, bytes, base->bytes.data(), limit, nullptr}, room_);
    if (!encoded) {
        if (size_ > CACHED_BASE || ++table_.base_misses % NEW_BASES == 0) table_.base_trial.failed(LONGEST_WAIT);
        return false;
    }
    table_.base_misses = 0;
    table_.base_trial.succeeded();
    base->debt += encoded->cost.bytes - std::min(encoded->cost.bytes, size_t(table_.delta_cost.bytes));
    // Beside its bytes on disk, a base costs readers room in their cache.
    if (float(base->debt) > MAX_DEBT * (table_.alone_cost.bytes + float(size_) / 2)) {
        base->debt = 0;
        return false;
    }
    use_base(base);
    put(*encoded, Parent::BASE);
    note_key({encoded->cost.bytes, encoded->cost.work + size_ / 12});
    return true;
}

void FrameWriter::write_alone(const u8* bytes) {
    const EncodedFrame encoded = table_.alone.run({table_.image, bytes, nullptr, largest_body(), nullptr}, room_)
                                     .value_or(EncodedFrame{RAW, bytes, {size_, size_ / 16}});
    const Record record = put(encoded, Parent::NONE);
    if (table_.alone_cost.is_far_from(encoded.cost)) table_.reconsider_parents();
    table_.alone_cost.note(encoded.cost);
    note_key(encoded.cost);
    stream_.base.reset();
    if (table_.base_trial.is_due()) make_base(record, bytes);
}

void FrameWriter::make_base(const Record& record, const u8* bytes) {
    table_.drop_bases(bases_, /*kept=*/size_ <= CACHED_BASE ? MAX_BASES - 1 : 0);
    const auto base = std::make_shared<Base>();
    base->size = sizeof(Base) + size_;
    bases_.keep(base);
    base->ref = {record.end, u32(record.end - record.start), stream_.frames.back().hash};
    base->stack = table_.stack;
    base->bytes.assign(bytes, bytes + size_);
    table_.bases.insert(table_.bases.begin(), base);
    stream_.base = base;
}

void FrameWriter::note_key(const Cost& cost) {
    table_.key_cost.note(cost);
    if (table_.delta_cost.is_known && table_.chain_length > 1)
        table_.chain_length = best_chain_length(table_.key_cost, table_.delta_cost, size_, table_.stack.count);
}

std::shared_ptr<Base> FrameWriter::nearest_base(const u8* bytes) const {
    std::shared_ptr<Base> nearest;
    size_t least = ~size_t(0);
    const auto consider = [&](const std::shared_ptr<Base>& base) {
        if (!base || !(base->stack == table_.stack) || !out_.in_reach(base->ref.end - base->ref.size)) return;
        if (const size_t distance = rough_distance(bytes, base->bytes.data(), size_); distance < least) {
            least = distance;
            nearest = base;
        }
    };
    consider(stream_.base);
    for (const auto& base : table_.bases) consider(base.lock());
    return nearest;
}

void FrameWriter::use_base(std::shared_ptr<Base> base) {
    auto& bases = table_.bases;
    const auto kept = std::find_if(bases.begin(), bases.end(), [&](const auto& other) { return other.lock() == base; });
    if (kept != bases.end()) std::rotate(bases.begin(), kept, kept + 1);
    stream_.base = std::move(base);
}

u64 FrameWriter::span_from(u64 start) const {
    const u64 end = stream_.frames.back().end;
    return end - (start > stream_.run_start && start < end ? start : stream_.run_start);
}

Record FrameWriter::put(const EncodedFrame& encoded, Parent parent) {
    auto& frames = stream_.frames;
    const u32 count = table_.stack.count;
    Record record;
    record.codec = encoded.codec;
    record.parent = parent;
    record.body_size = u32(encoded.cost.bytes);
    if (parent == Parent::BASE) record.base = stream_.base->ref;
    record.start = out_.place(record.body_size + MAX_TRAILER, /*is_linked=*/count > 1 || encoded.codec != RAW);

    record.previous = frames.empty() ? record.start : frames.back().end;
    // One read should fetch both, unless other streams' bytes would make up most of it.
    if (record.start - record.previous > 2048 + 2 * record.body_size)
        record.far_span = u32(std::min<u64>(span_from(frames.front().key_start), ~u32(0)));
    if (frames.empty() || record.far_span) stream_.run_start = record.start;

    u8 trailer[MAX_TRAILER];
    const u8* const start = record.put_trailer(std::end(trailer));
    out_.write(encoded.body, record.body_size, start, std::end(trailer) - start);
    const Frame* const previous = frames.empty() ? nullptr : &frames.back();
    const Frame frame = Frame::of(record, record.hash(encoded.body, previous ? previous->hash : 0), previous);
    if (frames.size() == count) frames.erase(frames.begin());
    frames.push_back(frame);
    return record;
}

}  // namespace stepwell
