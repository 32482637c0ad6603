#include "table/stack.hpp"

#include "base/cpu.hpp"

namespace stepwell {
namespace {

// COUNT and RUN are constants for the usual layouts, so that the compiler unrolls and vectorizes
// their loops, and 0 for all others.
template <size_t COUNT, size_t RUN>
struct Loops {
    size_t any_count, any_run;

    size_t count() const { return COUNT ? COUNT : any_count; }
    size_t run() const { return RUN ? RUN : any_run; }

    bool shifted(const u8* low, const u8* high, size_t groups) const {
        const size_t group = count() * run();
        if constexpr (COUNT == 4 && RUN == 1) {
            for (size_t start = 0; start < groups; start += 256) {
                u32 any = 0;
                for (size_t i = start; i < std::min(groups, start + 256); ++i)
                    any |= (load<u32>(low + 4 * i) << 8) ^ (load<u32>(high + 4 * i) & ~255u);
                if (any) return false;
            }
            return true;
        }
        // A sparse pass first, since a plain border would pass for a stack for many rows.
        for (const size_t step : {groups / 16 + 2, size_t(1)})
            for (size_t i = step - 1; i < groups; i += step)
                if (std::memcmp(low + i * group, high + i * group + run(), group - run())) return false;
        return true;
    }

    void split(const u8* __restrict value, size_t groups, size_t place, u8* __restrict frame) const {
        for (size_t i = 0; i < groups; ++i) {
            if constexpr (COUNT == 4 && RUN == 1)
                frame[i] = u8(load<u32>(value + 4 * i) >> 8 * place);
            else
                std::memcpy(frame + i * run(), value + (i * count() + place) * run(), run());
        }
    }

    void join(const u8* const* frames, size_t groups, u8* __restrict value) const {
        if constexpr (COUNT == 4 && RUN == 1) {
            const u8 *a = frames[0], *b = frames[1], *c = frames[2], *d = frames[3];
            for (size_t i = 0; i < groups; ++i, value += 4) {
                value[0] = a[i];
                value[1] = b[i];
                value[2] = c[i];
                value[3] = d[i];
            }
            return;
        }
        for (size_t place = 0; place < count(); ++place) {
            const u8* frame = frames[place];
            for (size_t i = 0; i < groups; ++i)
                std::memcpy(value + (i * count() + place) * run(), frame + i * run(), run());
        }
    }
};

template <class Job>
auto specialized(const Stack& stack, Job job) {
    if (stack.run == 1 && stack.count == 4) return job(Loops<4, 1>{4, 1});
    if (stack.run == 1) return job(Loops<0, 1>{stack.count, 1});
    if (stack.run == 3) return job(Loops<0, 3>{stack.count, 3});
    if (stack.run == 4) return job(Loops<0, 4>{stack.count, 4});
    return job(Loops<0, 0>{stack.count, stack.run});
}

#ifdef STEPWELL_X86
template <class Job>
STEPWELL_X86 __attribute__((flatten)) auto vectorized(const Stack& stack, Job job) {
    return specialized(stack, job);
}
#endif

template <class Job>
auto dispatch(const Stack& stack, Job job) {
#ifdef STEPWELL_X86
    if (vector_unit) return vectorized(stack, job);
#endif
    return specialized(stack, job);
}

}  // namespace

bool Stack::shifted(const u8* earlier, const u8* later, size_t size) const {
    const u8 *low = newest_first ? earlier : later, *high = newest_first ? later : earlier;
    return count > 1 && dispatch(*this, [&](auto loops) { return loops.shifted(low, high, size / count / run); });
}

const u8* Stack::frame(const u8* value, size_t size, u32 place, Bytes& buffer) const {
    if (size_t(count) * run == size) return value + size_t(place) * run;
    u8* frame = scratch(buffer, size / count);
    dispatch(*this, [&](auto loops) { loops.split(value, size / count / run, place, frame); });
    return frame;
}

void Stack::join(const u8* const* frames, size_t size, u8* value) const {
    dispatch(*this, [&](auto loops) { loops.join(frames, size / count / run, value); });
}

}  // namespace stepwell
