// The calls of `NativeTable` that change steps. Each takes the lock itself.
#include <nanobind/stl/vector.h>

#include <optional>

#include "python/session.hpp"
#include "read/scan.hpp"
#include "select/sum_tree.hpp"
#include "write/mutable_fields.hpp"

namespace stepwell {
namespace {

using namespace nb::literals;

// How one handle writes.
struct WritePolicy {
    bool evict, compress;
};

struct PythonCallbacks : AppendCallbacks {
    PythonCallbacks(NativeTable& table, WritePolicy policy, nb::handle write_labels = nb::none())
        : table(table), evict(policy.evict), write_labels(write_labels) {}

    bool make_room(u64 id, u64 coming, u64 blob_tip, u64 blob_end, u64 episodes) override {
        WithGil gil;
        return nb::cast<bool>(call_python(table.session->engine.attr("make_room"), table.state.table_id, evict, id,
                                          coming, blob_tip, blob_end, episodes, !write_labels.is_none()));
    }
    std::optional<u64> before_publishing(u64 next, u64 blob_tip, u64 episodes) override {
        if (write_labels.is_none()) return {};
        WithGil gil;
        return nb::cast<u64>(call_python(write_labels, next, blob_tip, episodes));
    }
    void renew_salt() override {
        WithGil gil;
        call_python(table.session->engine.attr("renew_salt"), table.state.table_id);
    }
    void load(size_t) override { throw std::logic_error("the steps came whole"); }

    NativeTable& table;
    bool evict;
    nb::handle write_labels;  // None, unless the steps are one episode, which is stored whole or not at all
};

// For steps that Python converts a piece at a time: `piece_at(step)` gives clean columns and priorities from there.
struct PieceCallbacks : PythonCallbacks {
    PieceCallbacks(NativeTable& table, WritePolicy policy, Steps& steps, nb::handle piece_at, nb::handle write_labels)
        : PythonCallbacks(table, policy, write_labels), steps(steps), piece_at(piece_at) {}

    void load(size_t step) override {
        WithGil gil;
        inputs.reset();
        priorities.reset();
        piece.reset();
        steps.columns.clear();
        piece = call_python(piece_at, step);
        inputs.emplace(*table.schema, /*batched=*/true, steps.columns);
        if (!inputs->read(piece[0]) || !inputs->count()) throw nb::value_error("expected clean columns");
        steps.priorities = priorities.emplace(piece[1], inputs->count()).data();
        steps.loaded_from = step;
        steps.loaded_until = step + inputs->count();
    }

    Steps& steps;
    nb::handle piece_at;
    nb::object piece;
    std::optional<Inputs> inputs;
    std::optional<Array<const double>> priorities;
};

// Returns false if the fields changed while it waited for the lock.
bool append(NativeTable& self, const NativeLayout& schema, const Steps& steps, AppendCallbacks&& callbacks) {
    Locked locked(*self.session, Access::CHANGE);
    if (self.schema.get() != &schema) return false;
    self.with_view([&](const TableView& view) {
        // After a crash, only the rebuilt tree knows the largest priority.
        if (self.state.head().prioritizing && view.layout().prioritized()) SumTree(view).settle();
        size_t step_size = 0;
        if (steps.count > 1)
            for (const Field& field : view.layout().fields) step_size += field.size;
        ReleaseIf released(step_size * steps.count > LONG_WORK);
        self.session->appender->append(self.state, self.streams, steps, callbacks);
    });
    return true;
}

// These two return None for input that Python has to look at first.
nb::object add(NativeTable& self, nb::handle step, nb::handle stream, nb::handle priority, const WritePolicy& policy) {
    Steps steps;
    steps.compress = policy.compress;
    const auto schema = self.schema;
    Inputs inputs(*schema, /*batched=*/false, steps.columns);
    steps.keys.resize(1);
    if (!inputs.read(step) || !read_key(stream, steps.keys[0])) return nb::none();
    i64 id;
    const double value = priority.is_none() ? 0 : nb::cast<double>(priority);
    steps.ids = &id;
    steps.priorities = priority.is_none() ? nullptr : &value;
    return append(self, *schema, steps, PythonCallbacks(self, policy)) ? nb::object(nb::int_(id)) : nb::none();
}

// With `in_turns`, the streams repeat. With a `count`, `values` is a function that gives the pieces.
nb::object add_many(NativeTable& self, nb::handle values, nb::list streams, bool in_turns, nb::handle mask,
                    nb::handle priorities, const WritePolicy& policy, u64 first_t, nb::handle finishes, size_t count,
                    nb::handle write_labels) {
    Steps steps;
    steps.compress = policy.compress;
    const auto schema = self.schema;
    const bool in_pieces = count;
    Inputs inputs(*schema, /*batched=*/true, steps.columns);
    if (in_pieces)
        steps.loaded_until = 0;
    else if (inputs.read(values))
        count = inputs.count();
    else
        return nb::none();
    steps.count = count;
    const Array<const u8> masks(mask);
    const Array<const double> numbers(priorities);
    if ((!mask.is_none() && masks.size() != count) || (!priorities.is_none() && numbers.size() != count) ||
        (!in_turns && streams.size() && streams.size() != count))
        return nb::none();
    steps.keys.resize(streams.size());
    for (size_t i = 0; i < steps.keys.size(); ++i)
        if (!read_key(streams[i], steps.keys[i])) return nb::none();
    nb::bytearray ids(nullptr, count * sizeof(i64));
    steps.mask = masks.data();
    steps.priorities = numbers.data();
    steps.ids = static_cast<i64*>(ids.data());
    const Array<const u8> ends(finishes, count);
    steps.first_t = first_t;
    steps.finishes = ends.data();
    const bool added = in_pieces
                           ? append(self, *schema, steps, PieceCallbacks(self, policy, steps, values, write_labels))
                           : append(self, *schema, steps, PythonCallbacks(self, policy, write_labels));
    return added ? nb::object(ids) : nb::none();
}

StreamKey key_of(nb::handle stream) {
    StreamKey key;
    if (!read_key(stream, key)) throw nb::type_error("expected an int or bytes");
    return key;
}

nb::dict open_streams(NativeTable& self) {
    nb::dict keys;
    for (const auto& [last, key] : self.under_lock([&](const TableView&) { return self.streams.list(); })) {
        if (key.name.empty())
            keys[nb::int_(last)] = key.number;
        else
            keys[nb::int_(last)] = nb::bytes(key.name.data(), key.name.size());
    }
    return keys;
}

void rename_stream(NativeTable& self, nb::handle from, nb::handle to) {
    Locked locked(*self.session, Access::CHANGE);
    self.with_view([&](const TableView&) { self.streams.rename(key_of(from), key_of(to)); });
}

}  // namespace

void bind_writing(nb::module_& module, nb::class_<NativeTable>& binding) {
    nb::class_<WritePolicy>(module, "WritePolicy")
        .def(nb::init<bool, bool>(), "evict"_a, "compress"_a)
        .def_ro("evict", &WritePolicy::evict)
        .def_ro("compress", &WritePolicy::compress);
    binding.def("add", &add, "step"_a.none(), "stream"_a.none(), "priority"_a.none(), "policy"_a)
        .def("add_many", &add_many, "steps"_a.none(), "streams"_a, "in_turns"_a, "mask"_a.none(), "priorities"_a.none(),
             "policy"_a, "first_t"_a = 0, "finishes"_a = nb::none(), "count"_a = 0, "write_labels"_a = nb::none())
        .def(
            "end",
            [](NativeTable& self, nb::handle stream, bool cut) {
                const StreamKey key = key_of(stream);
                Locked locked(*self.session, Access::CHANGE);
                self.with_view([&](const TableView&) { self.streams.end(key, cut); });
            },
            "stream"_a, "cut"_a)
        .def("open_streams", &open_streams)
        .def("rename_stream", &rename_stream)
        .def("update",
             [](NativeTable& self, nb::handle ids, const std::vector<int>& fields, nb::tuple values) {
                 const Array<const i64> targets(ids);
                 std::vector<Column> columns;
                 Inputs inputs(*self.schema, /*batched=*/true, columns, &fields);
                 if (!inputs.read(values) || inputs.count() != targets.size())
                     throw nb::value_error("expected clean columns");
                 for (const int field : fields)
                     if (self.state.layout->fields[field].kind != MUTABLE)
                         throw nb::value_error("expected mutable fields");
                 Locked locked(*self.session, Access::CHANGE);
                 return self.with_view([&](const TableView& view) {
                     ReleaseIf released(targets.size() * view.layout().state_size > LONG_WORK);
                     Reader& reader = *self.session->reader;
                     const auto kept = readable(view, reader, targets.data(), targets.size());
                     return update_state(view, reader, kept.data(), kept.size(), fields, columns);
                 });
             })
        .def("set_priorities", [](NativeTable& self, nb::handle ids, nb::handle priorities) {
            const Array<const i64> targets(ids);
            const Array<const double> values(priorities, targets.size());
            Locked locked(*self.session, Access::CHANGE);
            return self.with_view([&](const TableView& view) {
                ReleaseIf released(targets.size() > 4096);
                const auto kept = readable(view, *self.session->reader, targets.data(), targets.size());
                return SumTree(view).set(kept.data(), values.data(), kept.size());
            });
        });
}

}  // namespace stepwell
