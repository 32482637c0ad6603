// For frames of at most 256 colours: lists those, and stores each pixel's index with another codec.
#pragma once

#include "codec/codec.hpp"

namespace stepwell {

std::optional<Cost> encode_palette(const Encoding& job, CodecScratch& spare);
void decode_palette(const Decoding& job, CodecScratch& spare);

}  // namespace stepwell
