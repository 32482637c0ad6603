#include "frames/encoder.hpp"

namespace stepwell {
namespace {

// A stack moves on by several frames in an n-step transition, or where actions are repeated outside it.
constexpr u32 MAX_SHIFT = 3;

void use_stack(const FrameTarget& target, const Stack& stack) {
    const auto& [out, field, stream, table, bases] = target;
    if (stack == table.stack) return;
    std::vector<i64> shape = field.shape;
    if (stack.count > 1) shape[stack.axis] /= stack.count;
    const Backoff search = table.stack_search;
    table.drop_bases(bases);
    table = {};
    table.stack_search = search;
    table.stack = stack;
    table.image = Image::guess(std::move(shape), field.item);
}

// Whether it is one colour, for pixels of up to four bytes.
bool is_flat(const u8* frame, size_t size) { return same(frame, frame + 12, size - 12); }

bool are_in_reach(const RecordSink& out, const Frame* frames, const Frame* end) {
    return std::all_of(frames, end, [&](const Frame& frame) { return out.in_reach(frame.oldest); });
}

}  // namespace

u32 FrameEncoder::find_shift(const FrameTarget& target, const u8* earlier, const u8* later) {
    const auto& [out, field, stream, table, bases] = target;
    const size_t size = field.size;
    if (table.stack.shifted(earlier, later, size, table.shift)) {
        table.stack_search.succeeded();
        return table.shift;
    }
    if (!table.stack_search.take_turn()) return 0;
    for (u32 shift = 1; shift <= MAX_SHIFT; ++shift) {
        for (const Stack& stack : field.stacks) {
            if (!stack.shifted(earlier, later, size, shift)) continue;
            // A picture's plain borders would pass for frames that have moved along.
            const u8* const shared = stack.frame(later, size, stack.place(0), split_frames_[0]);
            if (!(stack == table.stack) && is_flat(shared, size / stack.count)) continue;
            table.stack_search.succeeded();
            use_stack(target, stack);
            return table.shift = shift;
        }
    }
    table.stack_search.failed(/*longest_wait=*/63);
    // A stack's first miss is more likely a jump, such as a reset that no flag tells of.
    if (!table.stack_search.is_due()) use_stack(target, {1, u32(size)});
    return 0;
}

u32 FrameEncoder::encode_value(const FrameTarget& target, Bytes& copy, u32 shift, bool is_successor) {
    const auto& [out, field, stream, table, bases] = target;
    const u8* const bytes = copy.data();
    const Stack stack = table.stack;
    std::vector<Frame>& frames = stream.frames;
    if (!stream.is_known || !(stream.stack == stack)) frames.clear();
    stream.is_known = false;
    stream.stack = stack;

    FrameWriter writer(target, room_, compress);
    const bool keeps_frames =
        shift && !frames.empty() && are_in_reach(out, &frames[0] + shift, &frames[0] + frames.size());
    const u32 newest = stack.count - 1, new_frames = keeps_frames ? shift : stack.count;
    const u64 last_key = is_successor ? frames.front().key_start : 0;
    const u8* previous =
        frames.empty() ? nullptr : stack.frame(stream.bytes.data(), field.size, stack.place(newest), split_frames_[0]);
    for (u32 age = stack.count - new_frames, turn = 1; age <= newest; ++age, turn ^= 1) {
        const u8* const frame = stack.frame(bytes, field.size, stack.place(age), split_frames_[turn]);
        writer.write(frame, previous);
        previous = frame;
    }

    const u64 span = writer.span_from(is_successor ? last_key : frames.front().key_start);
    u32 hashes[MAX_STACK];
    for (u32 age = 0; age <= newest; ++age) hashes[age] = frames[age].hash;
    stream.ref = {frames.back().end, ValueShape(stack, span).bits(), value_checksum(stack, hashes)};
    // A buffer that has grown for a larger field would cost the stream more RAM than it is charged.
    if (copy.size() == field.size)
        stream.bytes.swap(copy);
    else
        stream.bytes.assign(bytes, bytes + field.size);
    stream.is_known = true;
    return new_frames;
}

EncodedValues FrameEncoder::encode(const FrameTarget& target, const ChannelValues& values) {
    const auto& [out, field, stream, table, bases] = target;
    const auto copied = [size = field.size](const u8* bytes, Bytes& copy) {
        return static_cast<const u8*>(std::memcpy(scratch(copy, size), bytes, size));
    };
    // Later steps are encoded against what the stream remembers, so that must be exactly what is stored. A value is
    // read several times, and is therefore copied first.
    const bool unchanged = stream.is_known && same(stream.bytes.data(), values.now, field.size);
    const u8* const now = unchanged ? stream.bytes.data() : copied(values.now, now_copy_);
    const u8* const next = values.next ? copied(values.next, next_copy_) : nullptr;
    const bool moves = next && !same(now, next, field.size);

    // Only two values that differ, within an episode, say anything about the stack.
    if (!table.stack.run) use_stack(target, stream.is_known ? stream.stack : Stack{1, u32(field.size)});
    const bool follows_last = !next && stream.is_known && values.continues_episode && !unchanged;
    u32 shift = 0;
    if (moves) shift = find_shift(target, now, next);
    if (follows_last) shift = find_shift(target, stream.bytes.data(), now);

    // The frames of `next` must follow those of `now`, so both need the same stack.
    const bool is_stored = unchanged && (!moves || stream.stack == table.stack) &&
                           are_in_reach(out, stream.frames.data(), stream.frames.data() + stream.frames.size());
    if (!is_stored && unchanged) copied(now, now_copy_);
    if (!is_stored) encode_value(target, now_copy_, moves ? 0 : shift, /*is_successor=*/false);
    const Ref now_ref = stream.ref;
    const u32 frames_between = moves ? encode_value(target, next_copy_, shift, /*is_successor=*/true) : 0;
    return {now_ref, stream.ref, frames_between, unchanged};
}

void FrameEncoder::recall(Cursor& blobs, const Field& field, const Ref& ref, StreamChannel& stream) {
    stream.bytes.resize(field.size);
    decoder_.bind(blobs, /*bases=*/nullptr, /*table=*/0);
    const Wanted wanted{ref, stream.bytes.data()};
    decoder_.decode(field, &wanted, 1);
    stream.stack = ValueShape(ref).stack(field);
    stream.run_start = ref.at - std::min(ref.at, ValueShape(ref).span());
    stream.frames.clear();
    const auto& records = decoder_.records();
    Frame frame;
    for (size_t index = 0; index < records.size(); ++index) {
        frame = Frame::of(records[index], decoder_.hashes()[index], &frame);
        if (index + stream.stack.count >= records.size()) stream.frames.push_back(frame);
    }
    stream.ref = ref;
    stream.is_known = true;
}

}  // namespace stepwell
