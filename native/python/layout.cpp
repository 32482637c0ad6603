// `NativeLayout`: takes over from Python where each field lies, and makes sure that it lies inside its row.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/session.hpp"
#include "table/row_copy.hpp"

namespace stepwell {
namespace {

using namespace nb::literals;

using FieldSpec = std::tuple<int, size_t, char, size_t, std::vector<i64>>;
using ChannelSpec = std::tuple<int, int>;

void add_field(Layout& layout, const FieldSpec& spec) {
    const auto& [kind, offset, type, item, shape] = spec;
    Field field{Kind(kind), kind == RAGGED ? 0 : item, offset, type, item, shape, {}};
    for (const i64 length : shape) field.size *= length;
    const size_t room = kind == CARRIED ? layout.carry_size : kind == MUTABLE ? layout.version_size() : layout.width;
    const size_t size = kind == PRECEDING ? PRECEDING_SIZE : kind == FRAMED || kind == RAGGED ? Ref::SIZE : field.size;
    if (offset + size > room) throw nb::value_error("a field lies outside its row");
    if (kind == FRAMED || kind == PRECEDING) field.stacks = Stack::guesses(shape, item);
    layout.fields.push_back(std::move(field));
}

void add_channel(Layout& layout, const ChannelSpec& spec) {
    const auto& [field, successor] = spec;
    const Channel channel{field, successor};
    Kind& kind = layout.fields.at(field).kind;
    if (kind == PRECEDING) {
        layout.fields[field].successor_offset = layout.fields.at(successor).offset;
        kind = FRAMED;
    }
    if (kind == FRAMED)
        layout.framed.push_back(channel);
    else if (kind == RAGGED)
        layout.ragged.push_back(channel);
    else
        layout.small_pairs.push_back(channel);
}

}  // namespace

void bind_layout(nb::module_& module) {
    nb::class_<FrameNeeds>(module, "FrameNeeds")
        .def(nb::init<size_t>())
        .def_ro("worst_case", &FrameNeeds::worst_case)
        .def_ro("working", &FrameNeeds::working);
    module.attr("MAX_COPIED_ROW") = MAX_COPIED_ROW;
    module.attr("USUAL_CHUNK") = USUAL_CHUNK;
    module.attr("MAX_COPIED") = ValueCopier::MAX_COPIED;

    nb::class_<NativeLayout>(module, "NativeLayout")
        .def(
            "__init__",
            [](NativeLayout* self, const std::vector<FieldSpec>& fields, nb::dict names,
               const std::vector<ChannelSpec>& channels, size_t width, size_t carry_size, size_t carry_offset,
               size_t ragged_total, size_t state_size, int terminated, int truncated, double alpha, bool has_locators) {
                NativeLayout schema;
                schema.names = names;
                Layout& layout = *schema.layout;
                layout.width = width;
                layout.carry_size = carry_size;
                layout.carry_offset = carry_offset;
                layout.ragged_total = ragged_total;
                layout.state_size = state_size;
                layout.terminated = terminated;
                layout.truncated = truncated;
                layout.alpha = alpha;
                layout.has_locators = has_locators && width <= MAX_COPIED_ROW;
                for (const FieldSpec& field : fields) add_field(layout, field);
                for (const ChannelSpec& channel : channels) add_channel(layout, channel);
                new (self) NativeLayout(std::move(schema));
            },
            "fields"_a, "names"_a, "channels"_a, "width"_a, "carry_size"_a, "carry_offset"_a, "ragged_total"_a,
            "state_size"_a, "terminated"_a, "truncated"_a, "alpha"_a, "has_locators"_a);
}

}  // namespace stepwell
