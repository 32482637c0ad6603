// `NativeLayout`: takes over from Python where each field lies, and makes sure that it lies inside its row.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/session.hpp"

namespace stepwell {
namespace {

using namespace nb::literals;

using FieldSpec = std::tuple<int, size_t, char, size_t, std::vector<i64>, size_t>;
using ChannelSpec = std::tuple<int, int, std::vector<std::tuple<u32, u32>>>;

void add_field(Layout& layout, const FieldSpec& spec) {
    const auto& [kind, offset, type, item, shape, codec] = spec;
    Field field{Kind(kind), kind == RAGGED ? 0 : item, offset, type, item, shape, codec};
    for (const i64 length : shape) field.size *= length;
    const size_t room = kind == CARRIED ? layout.carry_size : kind == MUTABLE ? layout.version_size() : layout.width;
    if (offset + (kind == FRAMED || kind == RAGGED ? Ref::SIZE : field.size) > room)
        throw nb::value_error("a field lies outside its row");
    if (codec >= codecs().size()) throw nb::value_error("there is no such codec");
    layout.fields.push_back(std::move(field));
}

void add_channel(Layout& layout, const ChannelSpec& spec) {
    const auto& [field, successor, stacks] = spec;
    Channel channel{field, successor, {}};
    for (const bool newest_first : {false, true})
        for (const auto& [count, run] : stacks) channel.stacks.push_back({count, run, newest_first});
    const Kind kind = layout.fields.at(field).kind;
    if (kind == FRAMED)
        layout.framed.push_back(std::move(channel));
    else if (kind == RAGGED)
        layout.ragged.push_back(std::move(channel));
    else
        layout.small_pairs.push_back(std::move(channel));
}

}  // namespace

void bind_layout(nb::module_& module) {
    nb::class_<CodecNeeds>(module, "CodecNeeds")
        .def_ro("worst_case", &CodecNeeds::worst_case)
        .def_ro("reach", &CodecNeeds::reach)
        .def_ro("working", &CodecNeeds::working);
    module.def("choose_codec", &choose_codec);
    module.def("codec_needs", [](size_t codec, size_t size) { return codecs().at(codec)->needs(size); });
    module.attr("MAX_CHUNK") = MAX_CHUNK;
    module.attr("MAX_COPIED") = ValueCopier::MAX_COPIED;

    nb::class_<NativeLayout>(module, "NativeLayout")
        .def(
            "__init__",
            [](NativeLayout* self, const std::vector<FieldSpec>& fields, nb::dict names,
               const std::vector<ChannelSpec>& channels, size_t width, size_t carry_size, size_t carry_offset,
               size_t ragged_total, size_t state_size, int terminated, int truncated, double alpha) {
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
                for (const FieldSpec& field : fields) add_field(layout, field);
                for (const ChannelSpec& channel : channels) add_channel(layout, channel);
                new (self) NativeLayout(std::move(schema));
            },
            "fields"_a, "names"_a, "channels"_a, "width"_a, "carry_size"_a, "carry_offset"_a, "ragged_total"_a,
            "state_size"_a, "terminated"_a, "truncated"_a, "alpha"_a);
}

}  // namespace stepwell
