// A set of episodes, as a bit for each. It takes room only for the runs of ids that have a member.
#pragma once

#include <array>
#include <unordered_map>

#include "base/bytes.hpp"

namespace stepwell {

struct EpisodeSet {
    static constexpr u64 RUN = 4096;
    using Bits = std::array<u64, RUN / 64>;

    std::unordered_map<u64, Bits> runs;  // by their first id, divided by RUN

    bool has(u64 episode) const {
        const auto run = runs.find(episode / RUN);
        return run != runs.end() && run->second[episode % RUN / 64] >> episode % 64 & 1;
    }
    void flip(u64 episode) { runs[episode / RUN][episode % RUN / 64] ^= u64(1) << episode % 64; }

    // Calls `visit` with each member that `other`, which may be null, lacks.
    template <class Visit>
    void each_beyond(const EpisodeSet* other, Visit visit) const {
        for (const auto& [number, bits] : runs) {
            const Bits known = other && other->runs.count(number) ? other->runs.at(number) : Bits{};
            for (size_t word = 0; word < bits.size(); ++word)
                for (u64 left = bits[word] & ~known[word]; left; left &= left - 1)
                    visit(number * RUN + word * 64 + __builtin_ctzll(left));
        }
    }
};

}  // namespace stepwell
