#include "codec/patches/encoder.hpp"

namespace stepwell {
namespace {

// Patches in a chain. Longer chains are a little smaller, and slower to sample.
constexpr u32 GROUP = 12;
static_assert(GROUP <= MAX_DEPTH);

}  // namespace

struct PatchEncoder::Job {
    BlobWriter& out;
    PatchHistory &last, &shared;
    const Stack& stack;
    size_t frame_size;

    const Base* base() {
        const auto usable = [&](const auto& base) {
            return base && base->stack == stack && out.in_reach(base->frame.at);
        };
        if (!usable(last.base)) {
            last.base = usable(shared.base) ? shared.base : nullptr;
            last.debt = 0;
        }
        return last.base.get();
    }
};

Stack PatchEncoder::find_stack(const Channel& channel, const Stack& usual, const u8* earlier, const u8* later,
                               size_t size) {
    if (usual.shifted(earlier, later, size)) return usual;
    for (const Stack& stack : channel.stacks)
        if (stack.shifted(earlier, later, size)) return stack;
    return {1, u32(size)};
}

bool PatchEncoder::in_reach(const BlobWriter& out, const PatchHistory& last) {
    const Frame* frames = last.value.frames;
    return out.in_reach(last.ref.at) && std::all_of(frames, frames + last.value.stack.count,
                                                    [&](auto& frame) { return out.in_reach(frame.oldest); });
}

Frame PatchEncoder::put_patch(BlobWriter& out, const Patch& patch, const Frame& parent) {
    const u64 at = out.place(MAX_PATCH_HEADER + patch.size());
    u8 header[MAX_PATCH_HEADER];
    const size_t start =
        put_varint(put_varint(put_varint(header, parent.code(at)), patch.literals), patch.ops) - header;
    const size_t size = start + patch.size();
    u8* record = out.claim(size);
    std::memcpy(record, header, start);
    std::memcpy(record + start, patch.literal_bytes.data(), patch.literals);
    std::memcpy(record + start + patch.literals, patch.op_bytes.data(), 2 * patch.ops);
    return parent.patched(at, size, checksum(parent.hash, record, size));
}

Frame PatchEncoder::put_base(Job& job, const u8* bytes) {
    const Ref ref = job.out.put(bytes, job.frame_size);
    job.last.base.reset();
    job.shared.base.reset();
    const Frame frame = Frame::raw(ref.at, ref.sum);
    job.last.base = job.shared.base = std::make_shared<Base>(Base{frame, job.stack, {bytes, bytes + job.frame_size}});
    job.last.debt = 0;
    return frame;
}

// A frame is a patch against the one before it; every so often a key, which is a patch against the
// base; and a new base once keys have cost as much as one.
Frame PatchEncoder::encode_frame(Job& job, const u8* bytes, const Frame* parent, const u8* parent_bytes) {
    const size_t size = job.frame_size, limit = size - std::min(size, size / 4 + MAX_PATCH_HEADER);
    PatchHistory& last = job.last;
    if (parent && !job.out.in_reach(parent->oldest)) parent = nullptr;
    if (parent && !std::memcmp(bytes, parent_bytes, size)) return *parent;

    const bool tried = parent && parent->depth < GROUP && parent->cost < 2 * size;
    const bool chained = tried && patch_.make(parent_bytes, bytes, size, limit);
    if (chained) last.last_patch = patch_.size();
    if (chained && patch_.size() <= size / 8) return put_patch(job.out, patch_, *parent);

    const Base* base = job.base();
    if (base && !(tried && parent->at == base->frame.at) &&
        key_.make(base->bytes.data(), bytes, size, chained ? patch_.size() : limit)) {
        if (!key_.ops) return base->frame;
        last.debt += key_.size() - std::min<u64>(key_.size(), last.last_patch);
        if (chained || last.debt <= 3 * size) return put_patch(job.out, key_, base->frame);
    }
    return chained ? put_patch(job.out, patch_, *parent) : put_base(job, bytes);
}

Ref PatchEncoder::put_value(BlobWriter& out, const Value& value, size_t size) {
    const Stack& stack = value.stack;
    const u64 at = out.place(6 + 10 * stack.count);
    u8 record[MAX_VALUE_RECORD];
    u8* end = put_varint(record, stack.count << 1 | stack.newest_first);
    if (stack.count > 1) end = put_varint(end, stack.run);
    for (u32 age = 0; age < stack.count; ++age)
        end = put_varint(end, value.frames[age].code(age ? value.frames[age - 1].at : at));
    std::memcpy(out.claim(end - record), record, end - record);

    Ref ref{at, 0, checksum(1, record, end - record)};
    // One read should fetch the frames, unless other streams' bytes would make up most of it.
    u64 needed = 2048;
    for (u32 age = stack.count; age--;) {
        const Frame& frame = value.frames[age];
        needed += frame.depth ? frame.cost : size / stack.count;
        if (at - frame.group <= needed) ref.size = std::max(ref.size, u32(at - frame.group));
    }
    for (u32 age = 0; age < stack.count; ++age) ref.sum = checksum(ref.sum, bytes_of(value.frames[age].hash), 4);
    return ref;
}

void PatchEncoder::encode_value(BlobWriter& out, PatchHistory& last, PatchHistory& shared, const Stack& stack,
                                bool shifted, const u8* bytes, size_t size) {
    Job job{out, last, shared, stack, size / stack.count};
    Value& value = last.value;
    const bool follows = last.known && value.stack == stack;
    const Frame previous = value.frames[stack.count - 1];
    last.known = false;
    value.stack = stack;
    for (u32 age = 0; age < stack.count; ++age) {
        if (follows && shifted && age + 1 < stack.count && out.in_reach(value.frames[age + 1].oldest)) {
            value.frames[age] = value.frames[age + 1];
            continue;
        }
        const Frame* parent = nullptr;
        const u8* parent_bytes = nullptr;
        if (age) {
            parent = &value.frames[age - 1];
            parent_bytes = stack.frame(bytes, size, stack.place(age - 1), planes_[0]);
        } else if (follows) {
            parent = &previous;
            parent_bytes = stack.frame(last.bytes.data(), size, stack.place(stack.count - 1), planes_[0]);
        }
        value.frames[age] =
            encode_frame(job, stack.frame(bytes, size, stack.place(age), planes_[1]), parent, parent_bytes);
    }
    last.ref = put_value(out, value, size);
    last.bytes.assign(bytes, bytes + size);
    last.known = true;
}

Encoded PatchEncoder::encode(BlobWriter& out, const Channel& channel, const ChannelValues& values,
                             ChannelHistory& stream, ChannelHistory& table) {
    auto& last = static_cast<PatchHistory&>(stream);
    auto& shared = static_cast<PatchHistory&>(table);
    const auto [now, next, size, continues_episode] = values;
    const bool unchanged = last.known && same(last.bytes.data(), now, size);
    const bool moves = next && !same(now, next, size);

    // Only two values that differ, within an episode, say anything about the layout.
    Stack& stack = shared.value.stack;
    if (!stack.run) stack = last.known ? last.value.stack : Stack{1, u32(size)};
    const bool follows_last = !next && last.known && continues_episode && !unchanged;
    if (moves) stack = find_stack(channel, stack, now, next, size);
    if (follows_last) stack = find_stack(channel, stack, last.bytes.data(), now, size);

    if (!unchanged || !in_reach(out, last)) encode_value(out, last, shared, stack, follows_last, now, size);
    const Ref now_ref = last.ref;
    if (moves) encode_value(out, last, shared, stack, /*shifted=*/true, next, size);
    return {now_ref, last.ref, unchanged};
}

void PatchEncoder::recall(Cursor& blobs, const Ref& ref, size_t size, ChannelHistory& stream) {
    auto& last = static_cast<PatchHistory&>(stream);
    last.bytes.resize(size);
    decoder_.begin(/*owner=*/1);
    decoder_.forget();
    decoder_.decode(blobs, ref, size, last.bytes.data(), /*ahead=*/0);
    last.value = decoder_.value();
    last.ref = ref;
    last.known = true;
}

}  // namespace stepwell
