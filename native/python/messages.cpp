// `FramePacker`. One thread at a time may pack with it.
#include "frames/messages.hpp"

#include <nanobind/stl/vector.h>

#include "python/session.hpp"

namespace stepwell {
namespace {

using namespace nb::literals;

void require_inside(const Array<const i64>& indexes, size_t count) {
    if (std::any_of(indexes.data(), indexes.data() + indexes.size(), [&](i64 index) { return size_t(index) >= count; }))
        throw nb::index_error();
}

nb::bytes pack(FramePacker& self, nb::handle now, nb::handle next, nb::handle order, nb::handle refs) {
    const Array<const u8> values(now), successors(next, values.size());
    const Array<const i64> indexes(order);
    const Array<u8> to(refs, indexes.size() * Ref::SIZE * (next.is_none() ? 1 : 2));
    require_inside(indexes, values.size() / self.value_size());
    Bytes records;
    {
        ReleaseIf released(values.size() > LONG_WORK);
        records = self.pack(values.data(), successors.data(), indexes.data(), indexes.size(), to.data());
    }
    return nb::bytes(records.data(), records.size());
}

void unpack(const FramePacker& self, nb::handle packed, nb::handle refs, nb::handle places, nb::handle to) {
    const Array<const i64> indexes(places);
    const Array<const u8> records(packed), ref_bytes(refs, indexes.size() * Ref::SIZE);
    const Array<u8> values(to);
    require_inside(indexes, values.size() / self.value_size());
    ReleaseIf released(indexes.size() * self.value_size() > LONG_WORK);
    try {
        self.unpack(records.data(), records.size(), ref_bytes.data(), indexes.data(), indexes.size(), values.data());
    } catch (Failure& failure) {
        failure.kind = "damaged message";
        throw;
    }
}

}  // namespace

void bind_messages(nb::module_& module) {
    module.attr("REF_SIZE") = Ref::SIZE;
    nb::class_<FramePacker>(module, "FramePacker")
        .def(nb::init<std::vector<i64>, size_t>())
        .def("pack", &pack, "now"_a, "next"_a.none(), "order"_a, "refs"_a)
        .def("unpack", &unpack, "records"_a, "refs"_a, "places"_a, "to"_a);
}

}  // namespace stepwell
