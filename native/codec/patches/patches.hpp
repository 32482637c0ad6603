// For frames in which a few small things change, as sprites do: rewrites the parent, eight bytes at a time.
#pragma once

#include "codec/codec.hpp"

namespace stepwell {

std::optional<Cost> encode_patches(const Encoding& job, CodecScratch& spare);
void decode_patches(const Decoding& job, CodecScratch& spare);

}  // namespace stepwell
