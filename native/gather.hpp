// The one read primitive: it gathers the windows that start at (table, id) pairs into arrays.
#pragma once

#include "reader.hpp"

namespace stepwell {

// Which steps of its window an output holds.
enum Role { EACH, FIRST, LAST, SUM };

struct Output {
    int field;
    Role role;
};

// One table's way to the outputs, which all tables of a mixture have in the same order.
struct Plan {
    Plan(const Layout& layout, std::vector<Output> outputs);

    std::vector<Output> outputs;
    std::vector<size_t> small, ragged;          // indexes of outputs
    std::vector<std::vector<size_t>> channels;  // framed ones, with X before next_X
};

struct Request {
    size_t count = 0;
    const i64* anchors = nullptr;
    const i64* sources = nullptr;  // null if there is one table
    u64 before = 0, length = 1;
    bool transitions = false;  // then a window also stops where X isn't the previous next_X
    bool across_episodes = false;
    double gamma = 1;
    bool locked = false;

    std::vector<u8*> arrays;                 // one for each output; null if it is ragged
    std::vector<std::vector<Bytes>> ragged;  // one for each output
    // One for each step of each window, or for each transition; any can be null.
    i64 *ids = nullptr, *episodes = nullptr, *ts = nullptr;
    u8 *opens = nullptr, *closes = nullptr;
    double* discounts = nullptr;

    u64 positions() const { return transitions ? 1 : before + length; }
};

struct Source {
    View view;
    const Plan* plan = nullptr;
};

class Gatherer {
public:
    // Does the samples from `start` to `stop`. A failure names its table.
    void gather(const std::vector<Source>& sources, Request& request, size_t start, size_t stop);

    Reader reader;

private:
    struct Step {
        Row row;
        u64 position;
        bool first, last;
    };

    const Source& source(size_t sample) const { return (*sources_)[request_->sources ? request_->sources[sample] : 0]; }
    void prefetch(size_t sample) const;
    bool attempt(size_t sample, u32 allowed_reads);
    bool transition();
    bool sequence();
    bool add_rewards(const Row& row, double weight, bool first);
    bool emit(const Step* steps, size_t count);
    void pad(u64 start, u64 stop);
    u64 place(size_t output, const Step& step) const;

    const std::vector<Source>* sources_ = nullptr;
    const Source* source_ = nullptr;
    Request* request_ = nullptr;
    size_t sample_ = 0;
    u64 gap_ = 0;  // rows from a step to its successor, if one read should fetch both
    Bytes rows_;
    std::vector<Step> steps_;
};

}  // namespace stepwell
