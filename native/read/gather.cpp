#include "read/gather.hpp"

#include "base/bypass.hpp"

namespace stepwell {
namespace {

// Rows are located a block at a time, one block ahead.
constexpr size_t BLOCK = 32, SPOTS = 2 * BLOCK;
// How many samples ahead a row is prefetched, and how many the frames that it names.
constexpr size_t ROWS_AHEAD = 8, FRAMES_AHEAD = 1;
// A long window's rows are held in runs of up to this size.
constexpr size_t RUN_BYTES = 64 << 10;
// One round each for rows, frames and their bases. In the last round, reads wait for the disk.
constexpr int COLD_ROUNDS = 4;
// A larger batch, beside the one before it that its caller still holds, outgrows the caches.
constexpr size_t CACHED_BATCH = 12 << 20;

}  // namespace

Plan::Plan(const Layout& layout, std::vector<Output> wanted) : outputs(std::move(wanted)) {
    for (size_t i = 0; i < outputs.size(); ++i) {
        const Kind kind = layout.fields.at(outputs[i].field).kind;
        if (kind != FRAMED && outputs[i].role != SUM) (kind == RAGGED ? ragged : small).push_back(i);
        const Field& field = layout.fields[outputs[i].field];
        if ((kind == INLINE || kind == CARRIED) && outputs[i].role == FIRST)
            copies.push_back({field.offset, field.size, kind == CARRIED});
    }
    plain =
        copies.size() == outputs.size() && (layout.terminated < 0 || layout.fields[layout.terminated].kind == INLINE);
    for (const Channel& channel : layout.framed) {
        std::vector<size_t> members;
        for (const int field : {channel.field, channel.successor})
            for (size_t i = 0; i < outputs.size(); ++i)
                if (outputs[i].field == field) members.push_back(i);
        if (!members.empty()) channels.push_back(members);
    }
    wants_all_frames = !channels.empty() && channels.size() == layout.framed.size();
}

constexpr u64 NOWHERE = ~u64(0);

// The index of the step's value in the output, if it belongs there.
u64 Gatherer::place(size_t output, const Step& step) const {
    const Role role = source_->plan->outputs[output].role;
    if (role == EACH) return sample_ * request_->positions() + step.position;
    return (role == FIRST ? step.first : step.last) ? sample_ : NOWHERE;
}

bool Gatherer::emit(const Step* steps, size_t count) {
    const Plan& plan = *source_->plan;
    const auto& fields = source_->view.layout().fields;
    for (const Step* step = steps; step < steps + count; ++step) {
        for (const size_t output : plan.small) {
            const Field& field = fields[plan.outputs[output].field];
            const u64 index = place(output, *step);
            if (index == NOWHERE) continue;
            const u8* bytes = reader_.small(step->row, field);
            if (!bytes) return false;
            copy_small(request_->arrays[output] + index * field.size, bytes, field.size);
        }
        for (const size_t output : plan.ragged) {
            const u64 index = place(output, *step);
            if (index == NOWHERE) continue;
            if (!reader_.ragged(reader_.ref(step->row, fields[plan.outputs[output].field].offset),
                                request_->ragged[output][index]))
                return false;
        }
    }
    for (const auto& channel : plan.channels) {
        wanted_.clear();
        for (const Step* step = steps; step < steps + count; ++step) {
            for (const size_t output : channel) {
                const Field& field = fields[plan.outputs[output].field];
                if (const u64 index = place(output, *step); index != NOWHERE)
                    wanted_.push_back(Wanted::in_row(step->row.bytes, field, reader_.blobs.start(),
                                                     request_->arrays[output] + index * field.size));
            }
        }
        if (!reader_.framed(fields[plan.outputs[channel[0]].field], wanted_)) return false;
    }
    return true;
}

bool Gatherer::add_rewards(const Row& row, double weight, bool first) {
    const auto& outputs = source_->plan->outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].role != SUM) continue;
        const Field& field = source_->view.layout().fields[outputs[i].field];
        const u8* bytes = reader_.small(row, field);
        if (!bytes) return false;
        const size_t count = field.size / field.item;
        double* sums = reinterpret_cast<double*>(request_->arrays[i]) + sample_ * count;
        for (size_t j = 0; j < count; ++j) {
            const double reward = field.number(bytes + j * field.item);
            sums[j] = first ? reward : sums[j] + weight * reward;
        }
    }
    return true;
}

bool Gatherer::read_updated_flags(const Row& row, bool& ends) {
    const Layout& layout = source_->view.layout();
    for (const int flag : {layout.terminated, layout.truncated}) {
        if (flag < 0 || layout.fields[flag].kind != MUTABLE) continue;
        const u8* bytes = reader_.small(row, layout.fields[flag]);
        if (!bytes) return false;
        ends |= layout.fields[flag].number(bytes) != 0;
    }
    return true;
}

bool Gatherer::transition() {
    Request& request = *request_;
    const Layout& layout = source_->view.layout();
    u8* const rows = scratch(rows_, 3 * layout.width);
    Row first, last, next;
    const u64 id = request.anchors[sample_];
    const auto copy =
        source_->plan->wants_all_frames ? reader_.row_copy(id, rows, first, request.length - 1) : Reader::Next::NEVER;
    if (copy == Reader::Next::COLD) return false;
    if (copy == Reader::Next::NEVER &&
        !reader_.row(id, rows, first, layout.carry_size ? gap_ : 0, gap_ * (request.length - 1)))
        return false;
    source_->view.refuse_deleted(first);
    if (request.length == 1 && first.is_jump()) request.jump.store(i64(first.id), std::memory_order_relaxed);
    if (request.length > 1 && !add_rewards(first, /*weight=*/1, /*first=*/true)) return false;
    last = first;
    double weight = request.gamma;
    bool met_jump = false;
    for (u64 taken = 1; taken < request.length; ++taken, weight *= request.gamma) {
        bool ends = false;
        if (layout.state_size && !read_updated_flags(last, ends)) return false;
        if (ends) break;
        const auto found = reader_.successor(last, /*across_episodes=*/false, rows + (1 + taken % 2) * layout.width,
                                             next, gap_ * (request.length - taken - 1));
        if (found == Reader::Next::COLD) return false;
        if (found != Reader::Next::FOUND) break;
        met_jump = next.has(row::BREAKS);
        if (met_jump) break;
        last = next;
        if (!add_rewards(last, weight, /*first=*/false)) return false;
    }
    if (request.discounts) {
        const Field& field = layout.fields[layout.terminated];
        const u8* terminated = reader_.small(last, field);
        if (!terminated) return false;
        request.set_discount(sample_, field.number(terminated) != 0 ? 0 : weight);
    }
    request.episodes[sample_] = i64(first.episode());
    request.ts[sample_] = i64(first.t());
    const Step steps[] = {{first, 0, true, first.id == last.id}, {last, 0, false, true}};
    if (!emit(steps, first.id == last.id ? 1 : 2)) return false;
    if (met_jump && first.id == last.id) request.stopped_at_once.fetch_add(1, std::memory_order_relaxed);
    return true;
}

void Gatherer::pad(u64 start, u64 stop, u64 edge) {
    Request& request = *request_;
    const u64 at = sample_ * request.positions() + start, count = stop - start;
    for (i64* numbers : {request.ids, request.episodes, request.ts}) std::fill_n(numbers + at, count, -1);
    for (u8* flags : {request.opens, request.closes}) std::fill_n(flags + at, count, 0);
    for (size_t i = 0; i < request.arrays.size(); ++i) {
        const Output& output = source_->plan->outputs[i];
        const size_t size = source_->view.layout().fields[output.field].size;
        if (output.role != EACH) continue;
        if (!request.pad_with_edge || !output.repeats_edge) {
            if (size) std::memset(request.arrays[i] + at * size, 0, count * size);
            continue;
        }
        const u64 from = sample_ * request.positions() + edge;
        for (u64 to = at; to < at + count; ++to) {
            if (size)
                std::memcpy(request.arrays[i] + to * size, request.arrays[i] + from * size, size);
            else if (!request.ragged[i].empty())
                request.ragged[i][to] = request.ragged[i][from];
        }
    }
}

bool Gatherer::sequence() {
    Request& request = *request_;
    const TableView& view = source_->view;
    const size_t width = view.layout().width, run = std::max<size_t>(1, RUN_BYTES / width);
    u8* const rows = scratch(rows_, (run + 1) * width);
    Row row;
    if (!reader_.row(request.anchors[sample_], rows, row, gap_ * (request.before + 1), gap_ * (request.length - 1)))
        return false;
    view.refuse_deleted(row);
    u64 position = request.before;
    for (; position && row.back() && view.live(i64(row.id - row.back())); --position) {
        if (row.has(row::OPENS) && !request.across_episodes) break;
        Row previous;
        if (!reader_.row(row.id - row.back(), rows + width, previous, gap_ * position)) return false;
        if (view.is_deleted(previous.episode())) break;
        row = {previous.id, static_cast<u8*>(std::memcpy(rows, previous.bytes, width))};
    }
    const u64 start = position;

    steps_.clear();
    for (bool first = true;; first = false) {
        steps_.push_back({row, position, first, false});
        const u64 at = sample_ * request.positions() + position++;
        request.ids[at] = i64(row.id);
        request.episodes[at] = i64(row.episode());
        request.ts[at] = i64(row.t());
        request.opens[at] = row.t() == 0;
        // One step past the window is looked at too: a link alone doesn't prove that the episode goes on.
        Row next;
        const u64 left = request.positions() - position;
        const auto found =
            reader_.successor(row, request.across_episodes, rows + steps_.size() * width, next, gap_ * left);
        if (found == Reader::Next::COLD) return false;
        request.closes[at] =
            row.finished() || found == Reader::Next::NEVER || (found == Reader::Next::FOUND && next.has(row::OPENS));
        const bool done = found != Reader::Next::FOUND || !left;
        if ((done || steps_.size() == run) && !emit(steps_.data(), steps_.size())) return false;
        if (done) break;
        if (next.is_jump()) request.jump.store(i64(next.id), std::memory_order_relaxed);
        row = next;
        if (steps_.size() < run) continue;
        row.bytes = static_cast<u8*>(std::memcpy(rows, next.bytes, width));
        steps_.clear();
    }
    pad(0, start, start);
    pad(position, request.positions(), position - 1);
    return true;
}

// The row hasn't been verified yet, which a hint can do without.
void Gatherer::prefetch_frames(size_t sample, const u8* row) const {
    const auto& [view, plan] = source(sample);
    const Tape& blobs = view.tape(BLOBS);
    const auto ref = [&, &view = view, plan = plan](size_t output) {
        return Wanted::in_row(row, view.layout().fields[plan->outputs[output].field], blobs.start(), nullptr).ref;
    };
    for (const auto& channel : plan->channels) {
        const Ref first = ref(channel.front());
        const u64 start = first.at - ValueShape(first).span();
        blobs.prefetch(view.file(), start, std::min<u64>(ref(channel.back()).at - start, 4096));
    }
}

bool Gatherer::attempt(size_t sample, u32 allowed_reads) {
    const Source& from = source(sample);
    const i64 anchor = request_->anchors[sample];
    if (&from != source_) {
        source_ = &from;
        reader_.bind(from.view, request_->locked ? Locking::LOCKED : Locking::LOCK_FREE);
        gap_ = from.view.gap * from.view.layout().width <= 2048 ? from.view.gap : 0;
    }
    sample_ = sample;
    reader_.budget = {0, allowed_reads};
    try {
        if (!from.view.live(anchor)) throw Failure{"missing", anchor};
        return request_->transitions ? transition() : sequence();
    } catch (Failure& failure) {
        reader_.forget_decoded();
        if (failure.number < 0 && failure.is("damage")) failure.number = anchor;
        failure.path = from.view.table->store->path;
        failure.table = from.view.map->name;
        throw;
    }
}

size_t Gatherer::gather(const std::vector<Source>& sources, Request& request, Share& share, bool backwards) {
    sources_ = &sources;
    request_ = &request;
    source_ = nullptr;
    const BypassFence fence;
    reader_.bypass_caches(request.bytes > CACHED_BATCH);
    std::vector<Miss> cold;
    const size_t count = share.count;
    const bool single_steps = request.transitions && request.length == 1;
    const auto nth = [&](size_t turn) { return share.start + (backwards ? count - 1 - turn : turn); };
    Spot spots[SPOTS];
    const auto locate_block = [&](size_t start) {
        const size_t stop = std::min(count, start + BLOCK);
        for (size_t turn = start; turn < stop; ++turn) spots[turn % SPOTS] = locate(nth(turn));
        // Only in so tight a loop do the processor's walks of the page tables overlap.
        for (size_t turn = start; turn < stop; ++turn) __builtin_prefetch(spots[turn % SPOTS].row);
    };
    locate_block(0);
    for (size_t turn = 0; turn < std::min(count, ROWS_AHEAD); ++turn) spots[turn].prefetch();
    size_t turn = 0;
    for (size_t taken; (taken = share.taken.fetch_add(share.at_a_time)) < count;) {
        for (const size_t stop = turn + std::min(share.at_a_time, count - taken); turn < stop; ++turn) {
            if (turn % BLOCK == 0) locate_block(turn + BLOCK);
            if (turn + ROWS_AHEAD < count) spots[(turn + ROWS_AHEAD) % SPOTS].prefetch();
            if (single_steps && copy_plain(nth(turn), spots[turn % SPOTS])) continue;
            if (const u8* row = spots[(turn + FRAMES_AHEAD) % SPOTS].row; row && turn + FRAMES_AHEAD < count)
                prefetch_frames(nth(turn + FRAMES_AHEAD), row);
            if (!attempt(nth(turn), request.count == 1 ? ReadBudget::ENDLESS : 0))
                cold.emplace_back(nth(turn), reader_.budget.reads);
        }
    }
    retry(cold);
    return turn;
}

void Gatherer::retry(std::vector<Miss>& cold) {
    for (int round = 1; !cold.empty(); ++round) {
        size_t left = 0;
        for (const auto& [sample, reads] : cold) {
            // If the kernel can't say what is cached, every read counts as cold, and more rounds would slow warm data.
            const TableView& view = source(sample).view;
            const int rounds = view.file().can_probe_cache() ? COLD_ROUNDS : 2;
            if (!attempt(sample, round < rounds ? reads : ReadBudget::ENDLESS))
                cold[left++] = {sample, reader_.budget.reads};
        }
        cold.resize(left);
    }
}

}  // namespace stepwell
