// For tiles, scrolling and flat shapes: copies runs of pixels from elsewhere in this frame or in the parent.
#pragma once

#include "codec/codec.hpp"

namespace stepwell {

std::optional<Cost> encode_copies(const Encoding& job, CodecScratch& spare);
void decode_copies(const Decoding& job, CodecScratch& spare);

}  // namespace stepwell
