// Where the encoder's records go.
#pragma once

#include "base/bytes.hpp"

namespace stepwell {

class RecordSink {
public:
    // Where a record of up to `size` bytes will go. `is_linked`: it will be read together with its stream's others.
    virtual u64 place(u64 size, bool is_linked) = 0;
    // The record that was just placed.
    virtual void write(const u8* body, size_t body_size, const u8* trailer, size_t trailer_size) = 0;
    // Whether a new record may still refer to this address.
    virtual bool in_reach(u64 at) const = 0;

protected:
    ~RecordSink() = default;
};

}  // namespace stepwell
