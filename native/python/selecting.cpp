// The indexes of a table's steps: `EpisodeSet`, `IdSet`, `EpisodeIndex`, `Subset` and `WindowIndex`.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/session.hpp"
#include "select/window_index.hpp"

namespace stepwell {
namespace {

using namespace nb::literals;

constexpr size_t ROWS_AHEAD = 8;
// No episode is this long.
constexpr i64 FARTHEST = i64(1) << 41;

// Calls `visit(index, row)` for each of the ids but -1. Throws if one can't be read.
template <class Visit>
void each_row(NativeTable& table, const Array<const i64>& ids, Visit visit) {
    table.under_lock([&](const TableView& view) {
        ReleaseIf released(ids.size() > 4096);
        Reader& reader = *table.session->reader;
        reader.bind(view, Locking::LOCKED);
        const size_t width = view.layout().width;
        Bytes bytes(width);
        Row row;
        for (size_t i = 0; i < ids.size(); ++i) {
            if (i + ROWS_AHEAD < ids.size())
                view.tape(ROWS).prefetch(view.file(), u64(ids.data()[i + ROWS_AHEAD]) * width,
                                         std::min<size_t>(width, 512));
            const i64 id = ids.data()[i];
            if (id == -1) continue;
            if (!view.live(id)) throw Failure{"missing", id};
            reader.row(id, bytes.data(), row);
            view.refuse_deleted(row);
            visit(i, row);
        }
    });
}

// `distances` has `columns` for each id, or just as many for all.
void shift(EpisodeIndex& self, NativeTable& table, nb::handle anchors, nb::handle distances, size_t columns,
           nb::handle to, nb::handle are_pad) {
    const Array<const i64> ids(anchors), by(distances);
    const Array<i64> found(to, ids.size() * columns);
    const Array<u8> pads(are_pad, found.size());
    if (by.size() != columns && by.size() != found.size()) throw nb::value_error("expected a distance for each id");
    std::fill_n(found.data(), found.size(), -1);
    each_row(table, ids, [&](size_t index, const Row& row) {
        for (size_t column = 0, at = index * columns; column < columns; ++column, ++at) {
            const i64 t = i64(row.t()) + std::clamp(by.data()[by.size() == columns ? column : at], -FARTHEST, FARTHEST);
            const auto place = self.find(*table.session->reader, row.episode(), std::max<i64>(t, 0));
            found.data()[at] = i64(place.id);
            if (pads.data()) pads.data()[at] = i64(place.t) != t;
        }
    });
}

void remaining(EpisodeIndex& self, NativeTable& table, nb::handle anchors, nb::handle to) {
    const Array<const i64> ids(anchors);
    const Array<i64> counts(to, ids.size());
    std::fill_n(counts.data(), counts.size(), 0);
    each_row(table, ids, [&](size_t index, const Row& row) {
        counts.data()[index] = i64(self.last_run(row.episode()).t - row.t());
    });
}

void select(IdSet& self, nb::handle places) {
    const Array<i64> ranks(places);
    const u64 count = self.count();
    if (!std::all_of(ranks.data(), ranks.data() + ranks.size(), [&](i64 rank) { return u64(rank) < count; }))
        throw nb::index_error();
    self.select(ranks.data(), ranks.size());
}

// Turns each number in [0, 1) into a member. Returns how many there are.
u64 draw_member(IdSet& self, nb::handle uniform, nb::handle to) {
    const Array<const double> points(uniform);
    const Array<i64> ids(to, points.size());
    const i64 count = i64(self.count());
    for (size_t i = 0; i < ids.size(); ++i) ids.data()[i] = std::min(count - 1, i64(points.data()[i] * double(count)));
    if (count) self.select(ids.data(), ids.size());
    return count;
}

void bind_sets(nb::module_& module) {
    module.attr("EPISODES_IN_RUN") = EpisodeSet::RUN;
    nb::class_<EpisodeSet>(module, "EpisodeSet")
        .def("__init__", [](EpisodeSet* self, const std::vector<std::pair<u64, nb::bytes>>& runs) {
            EpisodeSet made;
            for (const auto& [number, bits] : runs)
                std::memcpy(made.runs[number].data(), bits.c_str(), std::min(bits.size(), sizeof(EpisodeSet::Bits)));
            new (self) EpisodeSet(std::move(made));
        });

    nb::class_<IdSet>(module, "IdSet")
        .def("__init__",
             [](IdSet* self, u64 base, u64 floor, nb::bytes bits) {
                 std::vector<u64> words(bits.size() / sizeof(u64));
                 std::copy_n(bits.c_str(), words.size() * sizeof(u64), reinterpret_cast<char*>(words.data()));
                 new (self) IdSet(base, floor, std::move(words));
             })
        .def("state",
             [](const IdSet& self) {
                 return std::tuple(self.base(), self.floor,
                                   nb::bytes(self.words().data(), self.words().size() * sizeof(u64)));
             })
        .def("copy", [](const IdSet& self) { return self; })
        .def("count", &IdSet::count)
        .def("select", &select)
        .def("draw", &draw_member)
        .def("contains", [](const IdSet& self, nb::handle wanted, nb::handle to) {
            const Array<const i64> ids(wanted);
            const Array<u8> found(to, ids.size());
            for (size_t i = 0; i < ids.size(); ++i) found.data()[i] = self.has(ids.data()[i]);
        });
}

}  // namespace

void bind_selecting(nb::module_& module) {
    bind_sets(module);
    nb::class_<EpisodeIndex>(module, "EpisodeIndex")
        .def(nb::init<size_t>())
        .def_prop_ro("spare_bytes_used", &EpisodeIndex::spare_bytes_used)
        .def("advance",
             [](EpisodeIndex& self, NativeTable& table, u64 limit) {
                 return table.under_lock(
                     [&](const TableView& view) { return self.advance(view, *table.session->reader, limit); });
             })
        .def("shift", &shift, "table"_a, "ids"_a, "by"_a, "columns"_a, "to"_a, "is_pad"_a.none())
        .def("remaining", &remaining);

    nb::class_<Subset>(module, "Subset")
        .def(nb::init<bool>())
        .def_ro("ids", &Subset::ids)
        .def("set_members",
             [](Subset& self, NativeTable& table, nb::handle numbers, nb::handle flags) {
                 const Array<const i64> episodes(numbers);
                 const Array<const u8> are_members(flags, episodes.size());
                 table.under_lock([&](const TableView& view) {
                     for (size_t i = 0; i < episodes.size(); ++i)
                         self.set_member(view, episodes.data()[i], are_members.data()[i]);
                 });
             })
        .def("has_episodes",
             [](Subset& self, NativeTable& table, nb::handle numbers, nb::handle to) {
                 const Array<const i64> episodes(numbers);
                 const Array<u8> found(to, episodes.size());
                 table.under_lock([&](const TableView& view) {
                     for (size_t i = 0; i < episodes.size(); ++i)
                         found.data()[i] = self.has_episode(view, episodes.data()[i]);
                 });
             })
        .def("is_current",
             [](Subset& self, NativeTable& table) {
                 return table.under_lock([&](const TableView& view) { return self.is_current(view); });
             })
        .def("needs_index",
             [](Subset& self, NativeTable& table) {
                 return table.under_lock([&](const TableView& view) { return self.needs_index(view); });
             })
        .def(
            "advance",
            [](Subset& self, NativeTable& table, EpisodeIndex* index, u64 limit, u64 floor) {
                return table.under_lock([&](const TableView& view) {
                    return self.advance(view, *table.session->reader, index, limit, floor);
                });
            },
            "table"_a, "index"_a.none(), "limit"_a, "floor"_a);

    nb::class_<WindowIndex>(module, "WindowIndex")
        .def("__init__",
             [](WindowIndex* self, u64 burn_in, u64 length, u64 stride, bool pad, bool across_episodes) {
                 new (self) WindowIndex({burn_in, length, stride, pad, across_episodes});
             })
        .def_prop_ro("count", &WindowIndex::count)
        .def_prop_ro("bytes", &WindowIndex::bytes)
        .def("advance",
             [](WindowIndex& self, NativeTable& table, u64 limit) {
                 return table.under_lock(
                     [&](const TableView& view) { return self.advance(view, *table.session->reader, limit); });
             })
        .def("has_forbidden_all",
             [](WindowIndex& self, NativeTable& table) {
                 return table.under_lock([&](const TableView& view) { return self.has_forbidden_all(view); });
             })
        .def("forbid_after",
             [](WindowIndex& self, NativeTable& table, nb::handle ids) {
                 const Array<const i64> starts(ids);
                 table.under_lock([&](const TableView& view) {
                     self.forbid_after(view, *table.session->reader, starts.data(), starts.size());
                 });
             })
        .def(
            "draw",
            [](WindowIndex& self, NativeTable& table, const Subset* subset, nb::handle uniform, nb::handle to,
               nb::handle to_masses) {
                const Array<const double> points(uniform);
                const Array<i64> ids(to, points.size());
                const Array<double> masses(to_masses, points.size());
                return table.under_lock([&](const TableView& view) {
                    return self.draw(view, subset, points.data(), points.size(), ids.data(), masses.data());
                });
            },
            "table"_a, "subset"_a.none(), "uniform"_a, "ids"_a, "masses"_a);
}

}  // namespace stepwell
