// Drawing ids and gathering steps: `Plan`, `Gather`, and the priorities of `NativeTable`.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/session.hpp"
#include "read/scan.hpp"
#include "select/sum_tree.hpp"
#include "write/mutable_fields.hpp"

namespace stepwell {
namespace {

using namespace nb::literals;

constexpr size_t LARGE_READ = 4 << 20;
constexpr double NANOSECONDS_A_BYTE = 0.1;

// Tables that are read together.
struct Gather {
    std::vector<std::shared_ptr<NativeTable>> tables;
    std::vector<std::shared_ptr<Plan>> plans;
    std::vector<Session*> sessions;
    std::atomic<double> nanoseconds{0};  // that a step has lately taken
    i64 jump = -1;                       // as in `Request`, of any read so far
    u64 rows = 0, stopped_at_once = 0;   // of all reads so far

    void catch_up() const {
        for (Session* session : sessions) session->catch_up();
    }
    // With fewer rows, or a smaller share, chance could draw the step before a lone jump that often.
    bool mostly_stops_at_once() const { return stopped_at_once >= 32 && 3 * stopped_at_once > 2 * rows; }
    NativeTable& table(const i64* sources, size_t sample) const { return *tables.at(sources ? sources[sample] : 0); }
};

std::pair<u64, u64> span(const NativeTable& table) {
    const TableState& state = table.current();
    const u64 next = state.head().next();
    return {state.map->oldest(next), next};
}

// Turns each number in [0, 1) into a live id of its table. Returns the index of one that is empty, or -1.
i64 draw_uniform(Gather& self, nb::handle sources, nb::handle uniform, nb::handle ids) {
    const Array<const double> points(uniform);
    const Array<const i64> tables(sources, points.size());
    const Array<i64> to(ids, points.size());
    self.catch_up();
    u64 first = 0, next = 0;
    for (size_t i = 0; i < points.size(); ++i) {
        if (!i || tables.data()) std::tie(first, next) = span(self.table(tables.data(), i));
        if (first == next) return tables.data() ? tables.data()[i] : 0;
        to.data()[i] = i64(std::min(next - 1, first + u64(i64(points.data()[i] * double(i64(next - first))))));
    }
    return -1;
}

// Points `request` at the arrays. Returns their total size.
size_t bind_outputs(const Gather& self, Request& request, const nb::list& arrays, Buffer* buffers) {
    const auto& outputs = self.plans[0]->outputs;
    size_t total = 0;
    request.arrays.resize(outputs.size());
    request.ragged.resize(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
        const Field& field = self.tables[0]->state.layout->fields[outputs[i].field];
        const size_t count = request.count * (outputs[i].role == EACH ? request.positions() : 1);
        const size_t size = count * (outputs[i].role == SUM ? field.size / field.item * sizeof(double) : field.size);
        if (field.kind == RAGGED)
            request.ragged[i].resize(count);
        else if (!buffers[i].acquire(arrays[i], PyBUF_WRITABLE) || size_t(buffers[i].view.len) != size)
            throw nb::value_error("an output has the wrong size");
        request.arrays[i] = static_cast<u8*>(buffers[i].view.buf);
        total += size;
    }
    return total;
}

// Without the lock, this returns false if a writer may have got in the way, or anything is amiss:
// the caller then takes the lock and tries again. A ragged output's place in `arrays` gets a list.
bool gather(Gather& self, Request& request, nb::list& arrays) {
    const auto buffers = std::make_unique<Buffer[]>(arrays.size());
    if (arrays.size() != self.plans[0]->outputs.size()) throw nb::value_error("expected an array for each output");
    request.bytes = bind_outputs(self, request, arrays, buffers.get());
    // Until a read has been timed, a large one is taken to go at the speed of a copy.
    if (self.nanoseconds == 0 && request.bytes > LARGE_READ)
        self.nanoseconds =
            NANOSECONDS_A_BYTE * double(request.bytes) / double(request.count * (request.before + request.length));
    if (Session& session = *self.sessions[0]; !session.own_cores && self.nanoseconds > 0) {
        session.open();
        session.own_cores = nb::cast<size_t>(call_python(session.engine.attr("own_cores")));
    }
    self.catch_up();
    std::vector<u64> frees;
    request.locked = true;
    for (Session* session : self.sessions) {
        frees.push_back(session->open().frees_seen);
        request.locked &= session->store->lock.held();
    }
    std::vector<Source> sources(self.tables.size());
    for (size_t i = 0; i < (request.sources ? request.count : 1); ++i) {
        const size_t index = request.sources ? request.sources[i] : 0;
        if (sources.at(index).plan) continue;
        NativeTable& table = *self.tables[index];
        sources[index] = {TableView(table.current()), self.plans[index].get()};
        if (request.locked && table.state.layout->state_size) table.with_view(redo_update);
    }
    try {
        run_gatherers(self.sessions, sources, request, self.nanoseconds);
    } catch (const Failure&) {
        if (request.locked) throw;
        return false;
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    for (size_t i = 0; i < frees.size() && !request.locked; ++i)
        if (self.sessions[i]->open().word(FREES) != frees[i]) return false;

    if (request.jump >= 0) self.jump = request.jump;
    self.rows += request.count;
    self.stopped_at_once += request.stopped_at_once;

    for (const size_t output : self.plans[0]->ragged) {
        nb::list pieces;
        for (Bytes& piece : request.ragged[output]) {
            pieces.append(nb::bytearray(piece.data(), piece.size()));
            Bytes().swap(piece);
        }
        arrays[output] = pieces;
    }
    return true;
}

bool transitions(Gather& self, nb::handle anchors, nb::handle sources, nb::list arrays, u64 n_step, double gamma,
                 nb::handle episodes, nb::handle ts, nb::handle discounts) {
    const Array<const i64> ids(anchors), tables(sources, ids.size());
    const Array<i64> episode_array(episodes, ids.size()), t_array(ts, ids.size());
    const Array<u8> discount_array(discounts);
    Request request;
    request.count = ids.size();
    request.anchors = ids.data();
    request.sources = tables.data();
    request.transitions = true;
    request.length = n_step;
    request.gamma = gamma;
    request.episodes = episode_array.data();
    request.ts = t_array.data();
    request.discounts = discount_array.data();
    request.discount_size = discount_array.size() == 4 * ids.size() ? 4 : 8;
    if (request.discounts && discount_array.size() != request.discount_size * ids.size())
        throw nb::value_error("expected a float for each discount");
    return gather(self, request, arrays);
}

bool sequences(Gather& self, nb::handle anchors, nb::handle sources, nb::list arrays, u64 before, u64 length,
               bool across_episodes, bool pad_with_edge, nb::handle numbers, nb::handle flags) {
    const Array<const i64> ids(anchors), tables(sources, ids.size());
    const size_t size = ids.size() * (before + length);
    const Array<i64> number_array(numbers, 3 * size);
    const Array<u8> flag_array(flags, 2 * size);
    Request request;
    request.count = ids.size();
    request.anchors = ids.data();
    request.sources = tables.data();
    request.before = before;
    request.length = length;
    request.across_episodes = across_episodes;
    request.pad_with_edge = pad_with_edge;
    request.ids = number_array.data();
    request.episodes = request.ids + size;
    request.ts = request.episodes + size;
    request.opens = flag_array.data();
    request.closes = request.opens + size;
    return gather(self, request, arrays);
}

double draw_by_priority(NativeTable& table, nb::handle uniform, nb::handle to, nb::handle to_masses) {
    const Array<const double> points(uniform);
    const Array<i64> ids(to, points.size());
    const Array<double> masses(to_masses, points.size());
    Locked locked(*table.session, Access::READ);
    return table.with_view([&](const TableView& view) {
        return SumTree(view).draw(points.data(), points.size(), ids.data(), masses.data());
    });
}

}  // namespace

void bind_reading(nb::module_& module, nb::class_<NativeTable>& binding) {
    nb::class_<Plan>(module, "Plan")
        .def("__init__",
             [](Plan* self, const NativeLayout& schema, const std::vector<std::tuple<int, int, bool>>& wanted) {
                 std::vector<Output> outputs;
                 for (const auto& [field, role, repeats_edge] : wanted)
                     outputs.push_back({field, Role(role), repeats_edge});
                 new (self) Plan(*schema.layout, std::move(outputs));
             });

    nb::class_<Gather>(module, "Gather")
        .def("__init__",
             [](Gather* self, std::vector<std::shared_ptr<NativeTable>> tables,
                std::vector<std::shared_ptr<Plan>> plans) {
                 if (tables.empty() || tables.size() != plans.size())
                     throw nb::value_error("expected a plan for each table");
                 auto& sessions = (new (self) Gather{std::move(tables), std::move(plans), {}})->sessions;
                 for (const auto& table : self->tables)
                     if (!std::count(sessions.begin(), sessions.end(), table->session.get()))
                         sessions.push_back(table->session.get());
             })
        .def("sizes",
             [](Gather& self, nb::handle to) {
                 const Array<i64> sizes(to, self.tables.size());
                 self.catch_up();
                 for (size_t i = 0; i < sizes.size(); ++i) {
                     const auto [first, next] = span(*self.tables[i]);
                     sizes.data()[i] = i64(next - first);
                 }
             })
        .def_ro("jump", &Gather::jump)
        .def_prop_ro("mostly_stops_at_once", &Gather::mostly_stops_at_once)
        .def("draw_uniform", &draw_uniform, "sources"_a.none(), "uniform"_a, "ids"_a)
        .def("transitions", &transitions, "anchors"_a, "sources"_a.none(), "arrays"_a, "n_step"_a, "gamma"_a,
             "episodes"_a, "ts"_a, "discounts"_a.none())
        .def("sequences", &sequences, "anchors"_a, "sources"_a.none(), "arrays"_a, "before"_a, "length"_a,
             "across_episodes"_a, "pad_with_edge"_a, "numbers"_a, "flags"_a);

    binding.def("draw", &draw_by_priority)
        .def("priority_stamp",
             [](NativeTable& self) {
                 return self.under_lock([](const TableView& view) {
                     SumTree tree(view);
                     tree.settle();
                     return tree.stamp();
                 });
             })
        .def("changed_priorities",
             [](NativeTable& self, u64 stamp) {
                 std::vector<u64> runs;
                 self.under_lock([&](const TableView& view) {
                     SumTree(view).changed_since(stamp, [&](u64 run) { runs.push_back(run); });
                 });
                 return runs;
             })
        .def("priorities", [](NativeTable& self, nb::handle ids, nb::handle to) {
            const Array<const i64> wanted(ids);
            const Array<double> values(to, wanted.size());
            Locked locked(*self.session, Access::READ);
            self.with_view([&](const TableView& view) {
                SumTree(view).get(wanted.data(), values.data(), wanted.size());
                if (!view.map->deleted) return;
                const auto kept = readable(view, *self.session->reader, wanted.data(), wanted.size());
                for (size_t i = 0; i < kept.size(); ++i)
                    if (kept[i] < 0) throw Failure{"deleted", wanted.data()[i]};
            });
        });
}

}  // namespace stepwell
