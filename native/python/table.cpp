// `Ring`: its map, its tapes as bytes, and the scans.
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

Table::Table(std::shared_ptr<Session> session, size_t slot, std::string name, std::shared_ptr<Schema> schema)
    : session(session), schema(schema), ring{session->volume, slot, std::move(name), schema->layout, 0}, streams(ring) {
    static u64 serials = 0;
    ring.serial = ++serials;
    if (slot >= MAX_TABLES) throw nb::index_error();
}

namespace {

// A tape comes as its first address, then a file offset and a size for each extent.
Tape read_tape(nb::handle object) {
    const Array<const u64> numbers(object);
    Tape tape;
    if (!numbers.size()) return tape;
    tape.bounds.reserve(numbers.size() / 2 + 1), tape.offsets.reserve(numbers.size() / 2);
    tape.bounds[0] = numbers.data()[0];
    for (size_t i = 1; i + 1 < numbers.size(); i += 2) {
        tape.offsets.push_back(numbers.data()[i]);
        tape.bounds.push_back(tape.end() + numbers.data()[i + 1]);
    }
    return tape;
}

void remap(Table& self, nb::list tapes, u64 first, u64 capacity, u64 room, u64 row_floor, u64 blob_floor, u64 crashed,
           std::vector<std::pair<u64, u32>> salts) {
    if (salts.empty()) throw nb::value_error("a table has no salt");
    auto map = std::make_shared<Map>(Map{{}, first, capacity, room, row_floor, blob_floor, crashed, std::move(salts)});
    for (size_t i = 0; i < TAPES; ++i) map->tapes[i] = read_tape(tapes[i]);
    self.ring.map = std::move(map);
}

const Tape& tape(const View& view, size_t name) { return view.map->tapes.at(name); }

}  // namespace

void bind_ring(nb::module_& module) {
    nb::class_<Table> ring(module, "Ring");
    ring.def(nb::init<std::shared_ptr<Session>, size_t, std::string, std::shared_ptr<Schema>>())
        .def("remap", &remap, "tapes"_a, "first"_a, "capacity"_a, "room"_a, "row_floor"_a, "blob_floor"_a, "crashed"_a,
             "salts"_a)
        .def("define",
             [](Table& self, std::shared_ptr<Schema> schema) {
                 self.streams.forget_all();
                 self.ring.layout = schema->layout, self.schema = std::move(schema);
                 self.streams.measure();
             })
        .def("retire", [](Table& self) { self.streams.forget_all(), self.ring.retired = true; })
        .def("forget_streams",
             [](Table& self, bool torn) { torn ? self.streams.abandon() : self.streams.forget_all(); })
        .def("stream_count", [](Table& self) { return self.streams.size(); })
        .def("span",
             [](Table& self) {
                 self.session->catch_up();
                 return self.with_view([](const View& view) { return std::pair(view.first, view.next); });
             })
        .def("read",
             [](Table& self, size_t name, u64 at, nb::handle to) {
                 const Array<u8> bytes(to);
                 self.under_lock([&](const View& view) {
                     ReleaseIf released(bytes.size() > 4096);
                     tape(view, name).read(view.file(), at, bytes.size(), bytes.data());
                 });
             })
        .def("write",
             [](Table& self, size_t name, u64 at, nb::handle from) {
                 const Array<const u8> bytes(from);
                 self.under_lock(
                     [&](const View& view) { tape(view, name).write(view.file(), at, bytes.data(), bytes.size()); });
             })
        .def(
            "verify",
            [](Table& self, u64 start, u64 stop, bool mend, bool recovering, std::tuple<u64, u64, u64, u64> from) {
                return self.under_lock([&](View view) {
                    nb::gil_scoped_release released;
                    // In recovery the head can't be trusted yet.
                    if (recovering) view.first = view.map->first, view.next = stop;
                    Counters c;
                    std::tie(c.blob, c.episodes, c.ragged, c.gap) = from;
                    const Verdict verdict = verify(view, *self.session->reader, start, stop, mend, c);
                    return std::tuple(verdict.stop, verdict.reason, verdict.linked,
                                      std::tuple(c.blob, c.episodes, c.ragged, c.gap));
                });
            },
            "start"_a, "stop"_a, "mend"_a, "recovering"_a = false, "counters"_a = std::tuple<u64, u64, u64, u64>())
        .def("headers",
             [](Table& self, u64 start, nb::handle to) {
                 const Array<i64> numbers(to);
                 self.under_lock([&](const View& view) {
                     read_headers(view, *self.session->reader, start, start + numbers.size() / 4, numbers.data());
                 });
             })
        .def("walk",
             [](Table& self, u64 id, u64 steps) {
                 return self.under_lock([&](const View& view) { return walk(view, *self.session->reader, id, steps); });
             })
        .def(
            "settle",
            [](Table& self, bool priorities) {
                self.under_lock([&](const View& view) {
                    if (view.layout().state_size) redo_update(view);
                    if (priorities && view.layout().prioritized() && !view.ring->volume->frozen) Tree(view).settle();
                });
            },
            "priorities"_a)
        .def("priorities_sound",
             [](Table& self) { return self.under_lock([](const View& view) { return Tree(view).sound(); }); })
        .def("distrust_priorities",
             [](Table& self) { self.under_lock([](const View& view) { view.ring->head().prioritizing = 1; }); });
    bind_writing(ring);
    bind_reading(module, ring);
}

}  // namespace stepwell
