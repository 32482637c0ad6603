// For cameras, rendered 3D and depth maps: packs each pixel's difference from the parent, or from the row above,
// into as few bits as its neighbours need.
#pragma once

#include "codec/codec.hpp"

namespace stepwell {

std::optional<Cost> encode_residuals(const Encoding& job, CodecScratch& spare);
void decode_residuals(const Decoding& job, CodecScratch& spare);

}  // namespace stepwell
