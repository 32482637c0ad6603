// `NativeTable`: its map, its tapes as bytes, and the scans.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/session.hpp"
#include "read/scan.hpp"
#include "select/sum_tree.hpp"
#include "write/mutable_fields.hpp"

namespace stepwell {

using namespace nb::literals;

NativeTable::NativeTable(std::shared_ptr<Session> session, size_t table_id, std::shared_ptr<NativeLayout> schema)
    : session(session), schema(schema), state{session->store, table_id, schema->layout, 0}, streams(state) {
    static u64 serials = 0;
    state.serial = ++serials;
    if (table_id >= MAX_TABLES) throw nb::index_error();
}

namespace {

// A tape comes as its first address, then a file offset and a size for each extent.
Tape read_tape(nb::handle object) {
    const Array<const u64> numbers(object);
    Tape tape;
    if (!numbers.size()) return tape;
    tape.bounds.reserve(numbers.size() / 2 + 1);
    tape.offsets.reserve(numbers.size() / 2);
    tape.bounds[0] = numbers.data()[0];
    for (size_t i = 1; i + 1 < numbers.size(); i += 2) {
        tape.offsets.push_back(numbers.data()[i]);
        tape.bounds.push_back(tape.end() + numbers.data()[i + 1]);
    }
    return tape;
}

void remap(NativeTable& self, nb::list tapes, u64 first, u64 capacity, u64 room, u64 row_floor, u64 blob_floor,
           u64 crashed, std::vector<std::pair<u64, u32>> salts, std::string name, std::shared_ptr<EpisodeSet> deleted) {
    if (salts.empty()) throw nb::value_error("a table has no salt");
    auto map = std::make_shared<TableMap>(TableMap{{},
                                                   first,
                                                   capacity,
                                                   room,
                                                   row_floor,
                                                   blob_floor,
                                                   crashed,
                                                   std::move(salts),
                                                   std::move(name),
                                                   std::move(deleted)});
    for (size_t i = 0; i < TAPES; ++i) map->tapes[i] = read_tape(tapes[i]);
    self.state.map = std::move(map);
}

const Tape& tape(const TableView& view, size_t name) { return view.map->tapes.at(name); }

}  // namespace

void bind_table(nb::module_& module) {
    nb::class_<NativeTable> binding(module, "NativeTable");
    bind_selecting(module);
    binding.def(nb::init<std::shared_ptr<Session>, size_t, std::shared_ptr<NativeLayout>>())
        .def("remap", &remap, "tapes"_a, "first"_a, "capacity"_a, "room"_a, "row_floor"_a, "blob_floor"_a, "crashed"_a,
             "salts"_a, "name"_a, "deleted"_a.none())
        .def("define",
             [](NativeTable& self, std::shared_ptr<NativeLayout> schema) {
                 self.streams.forget_all();
                 self.state.layout = schema->layout;
                 self.schema = std::move(schema);
                 self.streams.measure();
             })
        .def("retire",
             [](NativeTable& self) {
                 self.streams.forget_all();
                 self.state.retired = true;
             })
        .def("forget_streams",
             [](NativeTable& self, bool torn) {
                 if (torn)
                     self.streams.abandon();
                 else
                     self.streams.forget_all();
             })
        .def("stream_count", [](NativeTable& self) { return self.streams.size(); })
        .def("span",
             [](NativeTable& self) {
                 self.session->catch_up();
                 return self.with_view([](const TableView& view) { return std::pair(view.first, view.next); });
             })
        .def("read",
             [](NativeTable& self, size_t name, u64 at, nb::handle to) {
                 const Array<u8> bytes(to);
                 self.under_lock([&](const TableView& view) {
                     ReleaseIf released(bytes.size() > 4096);
                     tape(view, name).read(view.file(), at, bytes.size(), bytes.data());
                 });
             })
        .def("write",
             [](NativeTable& self, size_t name, u64 at, nb::handle from) {
                 const Array<const u8> bytes(from);
                 self.under_lock([&](const TableView& view) {
                     tape(view, name).write(view.file(), at, bytes.data(), bytes.size());
                 });
             })
        .def(
            "verify",
            [](NativeTable& self, u64 start, u64 stop, bool mend, bool recovering,
               std::tuple<u64, u64, u64, u64> from) {
                return self.under_lock([&](TableView view) {
                    ReleaseIf released(true);
                    // In recovery the head can't be trusted yet.
                    if (recovering) {
                        view.first = view.map->first;
                        view.next = stop;
                    }
                    Counters c;
                    std::tie(c.blob, c.episodes, c.ragged, c.gap) = from;
                    const Verdict verdict = verify(view, *self.session->reader, start, stop, mend, c);
                    return std::tuple(verdict.stop, verdict.reason, verdict.linked,
                                      std::tuple(c.blob, c.episodes, c.ragged, c.gap));
                });
            },
            "start"_a, "stop"_a, "mend"_a, "recovering"_a = false, "counters"_a = std::tuple<u64, u64, u64, u64>())
        .def("headers",
             [](NativeTable& self, nb::handle wanted, nb::handle to) {
                 const Array<const i64> ids(wanted);
                 const Array<i64> numbers(to, ids.size() * HEADER_COLUMNS);
                 self.under_lock([&](const TableView& view) {
                     read_headers(view, *self.session->reader, ids.data(), ids.size(), numbers.data());
                 });
             })
        .def("readable",
             [](NativeTable& self, nb::handle wanted, nb::handle to) {
                 const Array<const i64> ids(wanted);
                 const Array<u8> found(to, ids.size());
                 self.under_lock([&](const TableView& view) {
                     const auto kept = readable(view, *self.session->reader, ids.data(), ids.size());
                     for (size_t i = 0; i < kept.size(); ++i) found.data()[i] = kept[i] >= 0;
                 });
             })
        .def("walk",
             [](NativeTable& self, u64 id, u64 steps) {
                 return self.under_lock(
                     [&](const TableView& view) { return walk(view, *self.session->reader, id, steps); });
             })
        .def(
            "settle",
            [](NativeTable& self, bool priorities) {
                self.under_lock([&](const TableView& view) {
                    if (view.layout().state_size) redo_update(view);
                    if (priorities && view.layout().prioritized()) SumTree(view).settle();
                });
            },
            "priorities"_a)
        .def("priorities_sound",
             [](NativeTable& self) {
                 return self.under_lock([](const TableView& view) { return SumTree(view).sound(); });
             })
        .def("distrust_priorities", [](NativeTable& self) {
            self.under_lock([](const TableView& view) { view.table->head_to_change().prioritizing = 1; });
        });
    bind_writing(module, binding);
    bind_reading(module, binding);
}

}  // namespace stepwell
