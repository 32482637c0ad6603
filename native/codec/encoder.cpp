#include "codec/encoder.hpp"

namespace stepwell {
namespace {

constexpr u64 MAX_CHUNK = 32 << 10;
// A larger record is worth a read of its own, and would waste the end of a chunk.
constexpr u64 MAX_CHUNKED_RECORD = 2 << 10;
// Patches in a chain. Longer chains are a little smaller, and slower to sample.
constexpr u32 GROUP = 12;
static_assert(GROUP <= MAX_DEPTH);

}  // namespace

void BlobWriter::begin_step(const TableView& view, Chunk& chunk, u64& tip, u64 worst) {
    view_ = &view, chunk_ = &chunk, tip_ = &tip;
    spare_ = view.tape(BLOBS).end() - tip - worst;
    if (!in_reach(chunk.at)) chunk.at = chunk.end = 0;
}

u64 BlobWriter::place(u64 size) {
    Chunk& chunk = *chunk_;
    if (chunk.end == *tip_ || chunk.end - chunk.at >= size) return placed_ = chunk.at;
    if (size <= MAX_CHUNKED_RECORD) {
        const u64 reserved = std::min({chunk.written / 4, MAX_CHUNK, spare_});
        spare_ -= reserved;
        chunk.at = *tip_;
        chunk.end = *tip_ += reserved;
        return placed_ = chunk.at;
    }
    if (chunk.end - chunk.at < MAX_CHUNKED_RECORD) chunk.at = chunk.end = *tip_;
    return placed_ = *tip_;
}

void BlobWriter::advance(u64 size) {
    Chunk& chunk = *chunk_;
    if (placed_ == chunk.at) chunk.end = std::max(chunk.end, chunk.at += size);
    if (size <= MAX_CHUNKED_RECORD) chunk.written += size;
    *tip_ = std::max(*tip_, placed_ + size);
}

u8* BlobWriter::claim(u64 size) {
    advance(size);
    return buffer.claim(view_->file(), view_->tape(BLOBS), placed_, size);
}

Ref BlobWriter::put(const u8* bytes, size_t size) {
    const u64 at = place(size);
    if (size > WriteBuffer::SIZE)
        advance(size), view_->tape(BLOBS).write(view_->file(), at, bytes, size);
    else if (size)
        std::memcpy(claim(size), bytes, size);
    return {at, u32(size), checksum(1, bytes, size)};
}

struct Encoder::Job {
    BlobWriter& out;
    ChannelHistory &last, &shared;
    const Stack& stack;
    size_t frame_size;

    const Base* base() {
        const auto usable = [&](const auto& base) {
            return base && base->stack == stack && out.in_reach(base->frame.at);
        };
        if (!usable(last.base)) last.base = usable(shared.base) ? shared.base : nullptr, last.debt = 0;
        return last.base.get();
    }
};

Stack Encoder::find_stack(const Channel& channel, const Stack& usual, const u8* earlier, const u8* later, size_t size) {
    if (usual.shifted(earlier, later, size)) return usual;
    for (const Stack& stack : channel.stacks)
        if (stack.shifted(earlier, later, size)) return stack;
    return {1, u32(size)};
}

bool Encoder::in_reach(const BlobWriter& out, const ChannelHistory& last) {
    const Frame* frames = last.value.frames;
    return out.in_reach(last.ref.at) && std::all_of(frames, frames + last.value.stack.count,
                                                    [&](auto& frame) { return out.in_reach(frame.oldest); });
}

Frame Encoder::put_patch(BlobWriter& out, const Patch& patch, const Frame& parent) {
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

Frame Encoder::put_base(Job& job, const u8* bytes) {
    const Ref ref = job.out.put(bytes, job.frame_size);
    job.last.base.reset(), job.shared.base.reset();
    const Frame frame = Frame::raw(ref.at, ref.sum);
    job.last.base = job.shared.base = std::make_shared<Base>(Base{frame, job.stack, {bytes, bytes + job.frame_size}});
    job.last.debt = 0;
    return frame;
}

// A frame is a patch against the one before it; every so often a key, which is a patch against the
// base; and a new base once keys have cost as much as one.
Frame Encoder::encode_frame(Job& job, const u8* bytes, const Frame* parent, const u8* parent_bytes) {
    const size_t size = job.frame_size, limit = size - std::min(size, size / 4 + MAX_PATCH_HEADER);
    ChannelHistory& last = job.last;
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
        last.debt += key_.size() - std::min(key_.size(), last.last_patch);
        if (chained || last.debt <= 3 * size) return put_patch(job.out, key_, base->frame);
    }
    return chained ? put_patch(job.out, patch_, *parent) : put_base(job, bytes);
}

Ref Encoder::put_value(BlobWriter& out, const Value& value, size_t size) {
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

Ref Encoder::encode(BlobWriter& out, ChannelHistory& last, ChannelHistory& shared, const Stack& stack, bool shifted,
                    const u8* bytes, size_t size) {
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
        const Frame* parent = age ? &value.frames[age - 1] : follows ? &previous : nullptr;
        const u8* parent_bytes = age ? stack.frame(bytes, size, stack.place(age - 1), planes_[0])
                                 : follows
                                     ? stack.frame(last.bytes.data(), size, stack.place(stack.count - 1), planes_[0])
                                     : nullptr;
        value.frames[age] =
            encode_frame(job, stack.frame(bytes, size, stack.place(age), planes_[1]), parent, parent_bytes);
    }
    last.ref = put_value(out, value, size);
    last.bytes.assign(bytes, bytes + size);
    last.known = true;
    return last.ref;
}

}  // namespace stepwell
