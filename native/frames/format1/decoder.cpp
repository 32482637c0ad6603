#include "frames/format1/decoder.hpp"

#include "base/bypass.hpp"
#include "base/checksum.hpp"
#include "frames/format1/patch.hpp"

namespace stepwell::format1 {
namespace {

constexpr size_t PARENT_CACHE = 256 << 10;
// Around a patch that lies outside its value's span are the rest of its group, most likely.
constexpr u64 GUESS = 2048;
// A value of up to this size can be put together in a core's own cache.
constexpr size_t CORE_CACHE = 256 << 10;

}  // namespace

Decoder::FrameRef Decoder::follow(u64 from, u64 code) { return {from - unzigzag(code >> 1), bool(code & 1)}; }

void Decoder::begin(u64 owner) {
    owner_ = owner;
    for (u32 i = 0; i < cached_count_; ++i) cached_[i].used = 0;
}

void Decoder::prepare(size_t frame_size, u32 count) {
    if (frame_size != frame_size_ || parents_.empty())
        parents_.assign(std::min<size_t>(61, PARENT_CACHE / frame_size), {});
    if (frame_size == frame_size_ && count + 1 == cached_count_) return;
    cached_count_ = 0;
    stride_ = (frame_size + 63) / 64 * 64;
    u8* start = scratch(cached_bytes_, (count + 1) * stride_ + 64);
    aligned_ = start + -reinterpret_cast<uintptr_t>(start) % 64;
    scratch(parent_bytes_, parents_.size() * frame_size);
    frame_size_ = frame_size;
    cached_count_ = count + 1;
    begin(owner_);
}

Decoder::CachedFrame* Decoder::find(u64 at) {
    for (CachedFrame* cached = cached_; cached < cached_ + cached_count_; ++cached)
        if (cached->used && cached->frame.at == at) return cached;
    return nullptr;
}

bool Decoder::read_raw(Cursor& blobs, u64 at, bool is_parent, CachedFrame* cached) {
    const size_t index = parents_.empty() ? 0 : (at * 0x9E3779B97F4A7C15 >> 32) % parents_.size();
    Parent* parent = is_parent && !parents_.empty() ? &parents_[index] : nullptr;
    u8* const to = parent ? parent_bytes_.data() + index * frame_size_ : cached->bytes;
    if (parent && parent->owner == owner_ && parent->at == at) {
        cached->frame = {at, parent->hash};
    } else {
        if (parent) parent->owner = 0;
        if (!blobs.copy(at, frame_size_, to)) return false;
        cached->frame = {at, checksum(1, to, frame_size_)};
        if (parent) *parent = {owner_, at, cached->frame.hash};
    }
    if (parent) std::memcpy(cached->bytes, to, frame_size_);
    end_ = std::max(end_, at + frame_size_);
    return true;
}

// The frame ends up at `to`, or if that is null, wherever is cheapest.
Decoder::CachedFrame* Decoder::resolve(Cursor& blobs, FrameRef frame_ref, u8* to) {
    struct {
        u64 at, header, literals, ops;
    } chain[MAX_DEPTH];
    u32 depth = 0;
    CachedFrame* known;
    while (!(known = find(frame_ref.at)) && !frame_ref.raw) {
        if (depth == MAX_DEPTH) damaged("a chain of patches is too long");
        const u64 size = std::min<u64>(MAX_PATCH_HEADER, blobs.tape().end() - frame_ref.at);
        const u8* const start = blobs.get(frame_ref.at, size, GUESS, GUESS);
        if (!start) return nullptr;
        const u8* at = start;
        const u64 code = take_varint(at, start + size);
        const u64 literals = take_varint(at, start + size), ops = take_varint(at, start + size);
        if (literals > frame_size_ || ops > frame_size_ / 2) damaged("a patch is larger than its frame");
        chain[depth++] = {frame_ref.at, u64(at - start), literals, ops};
        frame_ref = follow(frame_ref.at, code);
    }
    if (known && !depth) {
        if (to) known->bytes = static_cast<u8*>(std::memcpy(to, known->bytes, frame_size_));
        return known;
    }

    CachedFrame* cached =
        std::min_element(cached_, cached_ + cached_count_, [](auto& a, auto& b) { return a.used < b.used; });
    if (!to) to = aligned_ + (cached - cached_) * stride_;
    if (known && known->bytes != to) std::memcpy(to, known->bytes, frame_size_);
    *cached = {known ? known->frame : Frame{}, 0, to};
    if (!known && !read_raw(blobs, frame_ref.at, depth > 0, cached)) return nullptr;
    while (depth--) {
        const auto& patch = chain[depth];
        const u64 size = patch.header + patch.literals + 2 * patch.ops;
        const u8* record = blobs.get(patch.at, size, 0, GUESS);
        if (!record) return nullptr;
        cached->frame = {patch.at, checksum(cached->frame.hash, record, size)};
        apply_patch(record + patch.header, patch.literals, patch.ops, cached->bytes, frame_size_);
        end_ = std::max(end_, patch.at + size);
    }
    return cached;
}

bool Decoder::decode(Cursor& blobs, const Ref& ref, size_t size, u8* to, u64 ahead) {
    const u64 available = std::min<u64>(MAX_VALUE_RECORD, blobs.tape().end() - ref.at);
    const u8* const start = blobs.get(ref.at, available, ref.size, ahead);
    if (!start) return false;
    const u8 *at = start, *const end = start + available;
    const u64 head = take_varint(at, end), count = head >> 1, run = count > 1 ? take_varint(at, end) : size;
    if (!count || count > MAX_STACK || !run || run > size || size % (count * run))
        damaged("a stack has an impossible shape");
    const Stack stack{u32(count), u32(run), bool(head & 1)};
    FrameRef frame_refs[MAX_STACK];
    for (u32 age = 0; age < count; ++age)
        frame_refs[age] = follow(age ? frame_refs[age - 1].at : ref.at, take_varint(at, end));
    u32 sum = checksum(1, start, at - start);
    end_ = ref.at + (at - start);

    prepare(size / count, stack.count);
    const bool whole_frames = to && count * run == size;
    const bool in_place = whole_frames && !(bypass_caches && size <= CORE_CACHE);
    const u8* frames[MAX_STACK];
    for (u32 age = 0; age < count; ++age) {
        CachedFrame* cached = resolve(blobs, frame_refs[age], in_place ? to + stack.place(age) * run : nullptr);
        if (!cached) return false;
        cached->used = ++clock_;
        frames[stack.place(age)] = cached->bytes;
        sum = checksum(sum, bytes_of(cached->frame.hash), 4);
    }
    if (sum != ref.sum) damaged("a frame's checksum is wrong");
    if (to && !whole_frames) stack.join(frames, size, to, bypass_caches);
    if (whole_frames && !in_place)
        for (u32 place = 0; place < count; ++place) copy_bypassing(to + place * run, frames[place], run);
    return true;
}

}  // namespace stepwell::format1
