// The loops of `stack.cpp`.

// COUNT and RUN are constants for the usual layouts, so that the compiler unrolls and vectorizes
// their loops, and 0 for all others.
template <size_t COUNT, size_t RUN>
struct Loops {
    size_t any_count, any_run;

    size_t count() const { return COUNT ? COUNT : any_count; }
    size_t run() const { return RUN ? RUN : any_run; }

    bool shifted(const u8* low, const u8* high, size_t groups, size_t by) const {
        const size_t group = count() * run();
        size_t done = 0;
        if constexpr (COUNT != 0) {
            constexpr size_t PERIOD = 32 * COUNT * RUN;
            for (; by == 1 && done + 32 < groups; done += 32) {
                Vec any{};
                for (size_t at = 0; at < PERIOD; at += 32) {
                    const Vec bits = load_vec(low + done * group + at) ^ load_vec(high + done * group + at + RUN);
                    any = any | (bits & load_vec(WEAVE<COUNT, RUN>.shared + at));
                }
                if (!is_zero(any)) return false;
            }
        }
        // A sparse pass first finds a difference sooner, since a picture's plain border agrees for many rows.
        for (const size_t step : {groups / 16 + 2, size_t(1)})
            for (size_t i = done + step - 1; i < groups; i += step)
                if (std::memcmp(low + i * group, high + i * group + by * run(), group - by * run())) return false;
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

    void join(const u8* const* frames, size_t groups, u8* __restrict value, bool bypass_caches) const {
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
        size_t done = 0;
        if constexpr (COUNT != 0) {
            const auto weave_next = bypass_caches ? weave<store_bypassing> : weave<store_vec>;
            for (; done + 48 <= groups; done += 32) weave_next(frames, done, value + done * COUNT * RUN);
        }
        for (size_t place = 0; place < count(); ++place) {
            const u8* frame = frames[place];
            for (size_t i = done; i < groups; ++i)
                std::memcpy(value + (i * count() + place) * run(), frame + i * run(), run());
        }
    }

    // Joins the 32 groups from `first` on, and reads up to 16 bytes further in each frame.
    template <void (*STORE)(u8*, Vec)>
    static void weave(const u8* const* frames, size_t first, u8* __restrict to) {
        constexpr size_t GROUP = COUNT * RUN;
#pragma GCC unroll 16
        for (size_t part = 0; part < GROUP; ++part) {
            Vec joined{};
#pragma GCC unroll 4
            for (size_t place = 0; place < COUNT; ++place) {
                const u8* const from = frames[place] + first * RUN;
                const auto [low, high] = WEAVE<COUNT, RUN>.starts[part][place];
                const Vec bytes = low == high ? load_twice(from + low) : load_halves(from + low, from + high);
                joined = joined | shuffle(bytes, load_vec(WEAVE<COUNT, RUN>.indexes[part][place]));
            }
            STORE(to + 32 * part, joined);
        }
    }
};

template <size_t RUN, class Job>
auto with_count(const Stack& stack, Job job) {
    if (stack.count == 2) return job(Loops<2, RUN>{});
    if (stack.count == 3) return job(Loops<3, RUN>{});
    if (stack.count == 4) return job(Loops<4, RUN>{});
    return job(Loops<0, RUN>{stack.count, RUN});
}

template <class Job>
auto specialized(const Stack& stack, Job job) {
    if (stack.run == 1) return with_count<1>(stack, job);
    if (stack.run == 2) return with_count<2>(stack, job);
    if (stack.run == 3) return with_count<3>(stack, job);
    if (stack.run == 4) return with_count<4>(stack, job);
    return job(Loops<0, 0>{stack.count, stack.run});
}

bool shifted(const Stack& stack, const u8* low, const u8* high, size_t groups, size_t by) {
    return specialized(stack, [&](auto loops) { return loops.shifted(low, high, groups, by); });
}

void split(const Stack& stack, const u8* value, size_t groups, size_t place, u8* frame) {
    specialized(stack, [&](auto loops) { loops.split(value, groups, place, frame); });
}

void join(const Stack& stack, const u8* const* frames, size_t groups, u8* value, bool bypass_caches) {
    specialized(stack, [&](auto loops) { loops.join(frames, groups, value, bypass_caches); });
}
