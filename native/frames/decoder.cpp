#include "frames/decoder.hpp"

#include "base/bypass.hpp"

namespace stepwell {
namespace {

// A long window is decoded in parts of about this many records.
constexpr size_t MAX_PLANNED = 256;
// When a batch bypasses the caches, a small frame is decoded in scratch space, which stays cached, and then copied out.
// That pays for a stack's frame if it fits a core's own cache, and for a single frame only if it fits the first level.
constexpr size_t CORE_CACHE = 256 << 10, FIRST_CACHE = 32 << 10;

// Whether one read should fetch the bytes up to `end`, and the later ones from `start` on.
bool is_near(u64 end, u64 start, u64 later_end) { return later_end >= end && start <= end + 4096; }

}  // namespace

void FrameDecoder::bind(Cursor& blobs, ReadCache* bases, u64 table) {
    blobs_ = &blobs;
    bases_ = bases;
    table_ = table;
    verified_base_ = {};
}

void FrameDecoder::begin_plan(const Field& field, ValueShape shape) {
    stack_ = shape.stack(field);
    size_ = field.size;
    frame_size_ = size_ / stack_.count;
    records_.clear();
    values_.clear();
}

// A read of the file takes in everything from `low` to `high`, or as much of it as a window should hold.
std::optional<Record> FrameDecoder::read_trailer(u64 end, u64 low, u64 high) {
    if (end <= blobs_->start()) damaged("an address lies outside its tape");
    const u64 most = std::clamp<u64>(frame_size_ + MAX_TRAILER, Cursor::MAX_AROUND, Cursor::MAX_IN_BOTH - MAX_TRAILER);
    const u64 size = std::min<u64>(MAX_TRAILER, end - blobs_->start());
    const u64 before = end - low <= most ? end - low : low < end && frame_size_ < most / 2 ? most : 0;
    const u8* const bytes = blobs_->get(end - size, size, before, high - end <= most - before ? high - end : 0, most);
    if (!bytes) return {};
    const Record record = Record::take_trailer(bytes + size, bytes, end);
    if (record.body_size > frame_size_) damaged("a frame's record is larger than the frame");
    return record;
}

const u8* FrameDecoder::read_body(const Record& record, u64 high) {
    // With its trailer it is never empty.
    return blobs_->get(record.start, record.end - record.start, 0, high - record.end);
}

bool FrameDecoder::plan(const Wanted& wanted, u64 high) {
    const size_t earlier = records_.size();
    u64 end = wanted.ref.at, low = end - ValueShape(wanted.ref).span();
    const auto go_back = [&](const Record& record) {
        end = record.previous;
        if (record.far_span) low = (high = end) - record.far_span;
    };
    for (u32 skipped = 0; skipped < wanted.frames_back; ++skipped) {
        const auto record = read_trailer(end, low, high);
        if (!record) return false;
        go_back(*record);
    }
    // Once it reaches the newest frame of the value before, all that it still needs is planned.
    for (u32 taken = 1; !earlier || end != records_[earlier - 1].end; ++taken) {
        const auto record = read_trailer(end, low, high);
        if (!record) return false;
        records_.push_back(*record);
        if (taken >= stack_.count && record->parent != Parent::PREVIOUS) break;
        if (taken == stack_.count + MAX_DEPTH) damaged("a chain of frames is too long");
        go_back(*record);
    }
    std::reverse(records_.begin() + earlier, records_.end());
    values_.push_back({records_.size() - stack_.count, wanted.ref.sum, wanted.to});
    return true;
}

bool FrameDecoder::decode(const Field& field, const Wanted* wanted, size_t count) {
    const Wanted *const end = wanted + count, *neighbours_end = wanted;
    while (wanted < end) {
        const ValueShape shape(wanted->ref);
        begin_plan(field, shape);
        for (; wanted < end && shape.is_stacked_like(ValueShape(wanted->ref)) && records_.size() < MAX_PLANNED;
             ++wanted) {
            if (neighbours_end <= wanted) {
                for (neighbours_end = wanted + 1; neighbours_end < end; ++neighbours_end) {
                    const Ref& later = neighbours_end->ref;
                    const bool fits = later.at - wanted->ref.at <= Cursor::MAX_AROUND / 2;
                    if (!fits || !is_near(neighbours_end[-1].ref.at, later.at - ValueShape(later).span(), later.at))
                        break;
                }
            }
            if (!plan(*wanted, neighbours_end[-1].ref.at)) return false;
        }
        if (!run_plan()) return false;
    }
    return true;
}

u64 FrameDecoder::end_of_neighbours(size_t index) const {
    const size_t first = index;
    while (index + 1 < records_.size() && !records_[index + 1].far_span &&
           records_[index + 1].end - records_[first].end <= Cursor::MAX_AROUND)
        ++index;
    return records_[index].end;
}

// Where a record is decoded. `value` is the first that needs it, perhaps only as an ancestor.
u8* FrameDecoder::place_for(size_t index, const Value& value) const {
    index = std::max(index, value.first);
    if (writes_in_place_) return value.to + stack_.place(u32(index - value.first)) * frame_size_;
    return stack_.has_whole_frames(size_) ? working_ : working_ + index % stack_.count * frame_size_;
}

bool FrameDecoder::read_base(const BaseRef& base, u8* to) {
    const ReadCache::Key key{table_, base.end, base.hash, u32(frame_size_)};
    if (const u8* const cached = to && bases_ ? bases_->find(key) : nullptr) {
        copy_frame(to, cached, frame_size_);
        return true;
    }
    const auto record = read_trailer(base.end, base.end - base.size, base.end);
    const u8* const body = record ? read_body(*record, base.end) : nullptr;
    if (!body) return false;
    if (record->parent != Parent::NONE || record->hash(body, 0) != base.hash)
        damaged("a base frame's checksum is wrong");
    if (!to) return true;
    codec(record->codec).decode({body, body + record->body_size, to, frame_size_, /*has_parent=*/false}, scratch_);
    if (bases_) bases_->keep(key, to);
    return true;
}

// Gives the frame to each value that holds it, from `value` on.
void FrameDecoder::deliver(size_t index, const u8* frame, const Value* value) {
    for (; value < values_.data() + values_.size() && value->first <= index; ++value) {
        const u32 age = u32(index - value->first);
        if (stack_.has_whole_frames(size_)) {
            u8* const to = value->to + stack_.place(age) * frame_size_;
            if (to == frame) continue;
            bypass_caches ? copy_bypassing(to, frame, frame_size_) : copy_frame(to, frame, frame_size_);
        } else if (age + 1 == stack_.count) {
            const u8* frames[MAX_STACK];
            for (u32 older = 0; older <= age; ++older)
                frames[stack_.place(older)] = place_for(value->first + older, *value);
            stack_.join(frames, size_, value->to, bypass_caches);
        }
    }
}

void FrameDecoder::check(const Value& value) const {
    if (value_checksum(stack_, &hashes_[value.first]) != value.sum) damaged("a frame's checksum is wrong");
}

bool FrameDecoder::run_plan() {
    const bool has_whole_frames = stack_.has_whole_frames(size_);
    const size_t largest_bypassed = stack_.count > 1 ? CORE_CACHE : FIRST_CACHE;
    writes_in_place_ = has_whole_frames && !(bypass_caches && frame_size_ <= largest_bypassed);
    if (!writes_in_place_) {
        u8* const start = scratch(working_bytes_, (has_whole_frames ? frame_size_ : size_) + 64);
        working_ = start + -reinterpret_cast<uintptr_t>(start) % 64;
    }
    hashes_.resize(records_.size());
    const Value *value = values_.data(), *const values_end = value + values_.size();
    const u8* frame = nullptr;
    u64 high = 0;
    for (size_t index = 0; index < records_.size(); ++index) {
        const Record& record = records_[index];
        u8* const place = place_for(index, *value);
        if (record.parent == Parent::PREVIOUS && place != frame) copy_frame(place, frame, frame_size_);
        if (record.parent == Parent::BASE && !read_base(record.base, place)) return false;
        if (high - record.end > Cursor::MAX_AROUND) high = end_of_neighbours(index);
        const u8* const body = read_body(record, high);
        if (!body) return false;
        hashes_[index] = record.hash(body, index ? hashes_[index - 1] : 0);

        const bool has_child = index + 1 < records_.size() && records_[index + 1].parent == Parent::PREVIOUS;
        if (record.codec == RAW && record.body_size == frame_size_ && has_whole_frames && !has_child) {
            frame = body;
        } else {
            const Decoding job{body, body + record.body_size, place, frame_size_, record.parent != Parent::NONE};
            codec(record.codec).decode(job, scratch_);
            frame = place;
        }
        deliver(index, frame, value);
        for (; value < values_end && value->first + stack_.count == index + 1; ++value) check(*value);
    }
    return true;
}

u64 FrameDecoder::verify(const Field& field, const Wanted& value, u64 ahead) {
    begin_plan(field, ValueShape(value.ref));
    plan(value, value.ref.at + ahead);
    hashes_.resize(records_.size());
    u64 end = 0;
    for (size_t index = 0; index < records_.size(); ++index) {
        const Record& record = records_[index];
        if (record.parent == Parent::BASE) {
            if (record.base.end != verified_base_.end || record.base.hash != verified_base_.hash)
                read_base(record.base, /*to=*/nullptr);
            verified_base_ = record.base;
            end = std::max(end, record.base.end);
        }
        hashes_[index] = record.hash(read_body(record, record.end), index ? hashes_[index - 1] : 0);
        end = std::max(end, record.end);
    }
    check(values_[0]);
    return end;
}

}  // namespace stepwell
