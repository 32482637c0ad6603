// CRC-32C, cheap enough to verify every step each time that it is read.
#pragma once

#include "base/bytes.hpp"

namespace stepwell {

// Up to 255 bytes, the plain CRC register started at `seed`. A longer run is cut into three equal
// lanes, which the processor works on at once, and the lanes' registers are fed to the first.
u32 checksum(u32 seed, const u8* data, size_t size);

}  // namespace stepwell
