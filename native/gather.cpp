#include "gather.hpp"

namespace stepwell {
namespace {

constexpr size_t PREFETCH_AHEAD = 8;
constexpr size_t RUN_BYTES = 64 << 10;
// Rows, frames, their bases. What is still cold after that is waited for.
constexpr int COLD_ROUNDS = 4;

}  // namespace

Plan::Plan(const Layout& layout, std::vector<Output> wanted) : outputs(std::move(wanted)) {
    for (size_t i = 0; i < outputs.size(); ++i) {
        const Kind kind = layout.fields.at(outputs[i].field).kind;
        if (kind != FRAMED && outputs[i].role != SUM) (kind == RAGGED ? ragged : small).push_back(i);
    }
    for (const Channel& channel : layout.framed) {
        std::vector<size_t> members;
        for (const int field : {channel.field, channel.successor})
            for (size_t i = 0; i < outputs.size(); ++i)
                if (outputs[i].field == field) members.push_back(i);
        if (!members.empty()) channels.push_back(members);
    }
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
            const u8* bytes = reader.small(step->row, field);
            if (!bytes) return false;
            copy_small(request_->arrays[output] + index * field.size, bytes, field.size);
        }
        for (const size_t output : plan.ragged) {
            const u64 index = place(output, *step);
            if (index == NOWHERE) continue;
            if (!reader.ragged(reader.ref(step->row, fields[plan.outputs[output].field].offset),
                               request_->ragged[output][index]))
                return false;
        }
    }
    for (const auto& channel : plan.channels) {
        const u64 end = reader.ref(steps[count - 1].row, fields[plan.outputs[channel.back()].field].offset).at;
        for (const Step* step = steps; step < steps + count; ++step) {
            for (const size_t output : channel) {
                const Field& field = fields[plan.outputs[output].field];
                const u64 index = place(output, *step);
                if (index == NOWHERE) continue;
                const Ref ref = reader.ref(step->row, field.offset);
                const u64 ahead =
                    end - ref.at <= std::min<u64>(field.size, 4096 + ref.size) * (request_->before + request_->length)
                        ? end - ref.at
                        : 0;
                if (!reader.framed(step->row, field, request_->arrays[output] + index * field.size, ahead))
                    return false;
            }
        }
    }
    return true;
}

bool Gatherer::add_rewards(const Row& row, double weight, bool first) {
    const auto& outputs = source_->plan->outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].role != SUM) continue;
        const Field& field = source_->view.layout().fields[outputs[i].field];
        const u8* bytes = reader.small(row, field);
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

bool Gatherer::transition() {
    Request& request = *request_;
    const Layout& layout = source_->view.layout();
    u8* const rows = scratch(rows_, 3 * layout.width);
    Row first, last, next;
    if (!reader.row(request.anchors[sample_], rows, first, layout.carry_size ? gap_ : 0, gap_ * (request.length - 1)))
        return false;
    if (request.length > 1 && !add_rewards(first, 1, true)) return false;
    last = first;
    double weight = request.gamma;
    for (u64 taken = 1; taken < request.length; ++taken, weight *= request.gamma) {
        const auto found = reader.successor(last, false, rows + (1 + taken % 2) * layout.width, next,
                                            gap_ * (request.length - taken - 1));
        if (found == Reader::Next::COLD) return false;
        if (found != Reader::Next::FOUND || next.has(row::BREAKS)) break;
        if (!add_rewards(last = next, weight, false)) return false;
    }
    if (request.discounts) {
        const Field& field = layout.fields[layout.terminated];
        const u8* terminated = reader.small(last, field);
        if (!terminated) return false;
        request.discounts[sample_] = field.number(terminated) != 0 ? 0 : weight;
    }
    request.episodes[sample_] = i64(first.episode());
    request.ts[sample_] = i64(first.t());
    const Step steps[] = {{first, 0, true, first.id == last.id}, {last, 0, false, true}};
    return emit(steps, first.id == last.id ? 1 : 2);
}

void Gatherer::pad(u64 start, u64 stop) {
    Request& request = *request_;
    const u64 at = sample_ * request.positions() + start, count = stop - start;
    for (i64* numbers : {request.ids, request.episodes, request.ts}) std::fill_n(numbers + at, count, -1);
    for (u8* flags : {request.opens, request.closes}) std::fill_n(flags + at, count, 0);
    for (size_t i = 0; i < request.arrays.size(); ++i) {
        const Output& output = source_->plan->outputs[i];
        const size_t size = source_->view.layout().fields[output.field].size;
        if (output.role == EACH && size) std::memset(request.arrays[i] + at * size, 0, count * size);
    }
}

bool Gatherer::sequence() {
    Request& request = *request_;
    const View& view = source_->view;
    const size_t width = view.layout().width, run = std::max<size_t>(1, RUN_BYTES / width);
    u8* const rows = scratch(rows_, (run + 1) * width);
    Row row;
    if (!reader.row(request.anchors[sample_], rows, row, gap_ * (request.before + 1), gap_ * (request.length - 1)))
        return false;
    u64 position = request.before;
    for (; position && row.back() && view.live(i64(row.id - row.back())); --position) {
        if (row.has(row::OPENS) && !request.across_episodes) break;
        if (!reader.row(row.id - row.back(), rows, row, gap_ * position)) return false;
    }
    pad(0, position);

    steps_.clear();
    for (bool first = true;; first = false) {
        steps_.push_back({row, position, first, false});
        const u64 at = sample_ * request.positions() + position++;
        request.ids[at] = i64(row.id), request.episodes[at] = i64(row.episode()), request.ts[at] = i64(row.t());
        request.opens[at] = row.t() == 0;
        // One step past the window is looked at too: a link alone doesn't prove that the episode goes on.
        Row next;
        const u64 left = request.positions() - position;
        const auto found =
            reader.successor(row, request.across_episodes, rows + steps_.size() * width, next, gap_ * left);
        if (found == Reader::Next::COLD) return false;
        request.closes[at] =
            row.finished() || found == Reader::Next::NEVER || (found == Reader::Next::FOUND && next.has(row::OPENS));
        const bool done = found != Reader::Next::FOUND || !left;
        if ((done || steps_.size() == run) && !emit(steps_.data(), steps_.size())) return false;
        if (done) break;
        row = next;
        if (steps_.size() < run) continue;
        row.bytes = static_cast<u8*>(std::memcpy(rows, next.bytes, width));
        steps_.clear();
    }
    pad(position, request.positions());
    return true;
}

void Gatherer::prefetch(size_t sample) const {
    const View& view = source(sample).view;
    const u64 width = view.layout().width, id = request_->anchors[sample];
    view.tape(ROWS).prefetch(view.file(), id * width, std::min<u64>(width, 512));
    if (const size_t size = view.layout().carry_size)
        view.tape(ROWS).prefetch(view.file(), (id - view.gap) * width + view.layout().carry_offset,
                                 std::min<u64>(size, 512));
}

bool Gatherer::attempt(size_t sample, u32 allowed_reads) {
    const Source& from = source(sample);
    const i64 anchor = request_->anchors[sample];
    if (&from != source_) {
        source_ = &from;
        reader.bind(from.view, request_->locked);
        gap_ = from.view.gap * from.view.layout().width <= 2048 ? from.view.gap : 0;
    }
    sample_ = sample;
    reader.patience = {0, allowed_reads};
    try {
        if (!from.view.live(anchor)) throw Failure{"missing", anchor};
        return request_->transitions ? transition() : sequence();
    } catch (Failure& failure) {
        reader.decoder.forget_parents();
        if (failure.number < 0 && failure.is("damage")) failure.number = anchor;
        failure.path = from.view.ring->volume->path, failure.table = from.view.ring->name;
        throw;
    }
}

void Gatherer::gather(const std::vector<Source>& sources, Request& request, size_t start, size_t stop) {
    sources_ = &sources, request_ = &request, source_ = nullptr;
    std::vector<std::pair<size_t, u32>> cold;
    for (size_t i = start; i < std::min(stop, start + PREFETCH_AHEAD); ++i) prefetch(i);
    for (size_t i = start; i < stop; ++i) {
        if (i + PREFETCH_AHEAD < stop) prefetch(i + PREFETCH_AHEAD);
        if (!attempt(i, stop - start == 1 ? Patience::ENDLESS : 0)) cold.emplace_back(i, reader.patience.reads);
    }
    for (int round = 1; !cold.empty(); ++round) {
        size_t left = 0;
        for (const auto& [sample, reads] : cold) {
            // Where every read has to be taken for cold, more rounds would cost warm data too much.
            const int rounds = source(sample).view.file().can_probe_cache() ? COLD_ROUNDS : 2;
            if (!attempt(sample, round < rounds ? reads : Patience::ENDLESS))
                cold[left++] = {sample, reader.patience.reads};
        }
        cold.resize(left);
    }
}

}  // namespace stepwell
