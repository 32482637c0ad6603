// The one read primitive: it gathers the windows that start at (table, id) pairs into arrays.
#pragma once

#include "read/reader.hpp"

namespace stepwell {

// Which steps of its window an output holds.
enum Role { EACH, FIRST, LAST, SUM };

struct Output {
    int field;
    Role role;
    bool repeats_edge;  // whether padding with the edge applies to it
};

// One table's way to the outputs, which all tables of a mixture have in the same order.
struct Plan {
    Plan(const Layout& layout, std::vector<Output> outputs);

    std::vector<Output> outputs;
    std::vector<size_t> small, ragged;          // indexes of outputs
    std::vector<std::vector<size_t>> channels;  // framed ones, with X before next_X
    bool wants_all_frames;

    struct Copy {
        size_t offset, size;
        bool carried;
    };
    bool plain;                // whether every output lies in rows
    std::vector<Copy> copies;  // and if so, where
};

struct Request {
    size_t count = 0;
    const i64* anchors = nullptr;
    const i64* sources = nullptr;  // null if there is one table
    u64 before = 0, length = 1;
    bool transitions = false;  // then a window also stops where X isn't the previous next_X
    bool across_episodes = false;
    bool pad_with_edge = false;
    double gamma = 1;
    bool locked = false;
    size_t bytes = 0;  // of all arrays

    std::vector<u8*> arrays;                 // one for each output; null if it is ragged
    std::vector<std::vector<Bytes>> ragged;  // one for each output
    // One for each step of each window, or for each transition; any can be null.
    i64 *ids = nullptr, *episodes = nullptr, *ts = nullptr;
    u8 *opens = nullptr, *closes = nullptr;
    u8* discounts = nullptr;
    size_t discount_size = 0;  // of a float or a double

    std::atomic<i64> jump{-1};            // a jump that a window ran into, or that was read as a single step
    std::atomic<u64> stopped_at_once{0};  // how many n-step transitions a jump held to one step

    void set_discount(size_t sample, double value) const {
        discount_size == 4 ? store(discounts + 4 * sample, float(value)) : store(discounts + 8 * sample, value);
    }
    u64 positions() const { return transitions ? 1 : before + length; }
};

struct Source {
    TableView view;
    const Plan* plan = nullptr;
};

// A run of a request's samples. Two gatherers can share one: they start from its two ends, and claim samples until they
// meet.
struct alignas(64) Share {
    size_t start = 0, count = 0;
    size_t at_a_time = 1;
    std::atomic<size_t> taken{0};
};

class Gatherer {
public:
    // Returns how many samples it did. A failure names its table.
    size_t gather(const std::vector<Source>& sources, Request& request, Share& share, bool backwards);

private:
    struct Step {
        Row row;
        u64 position;
        bool first, last;
    };

    using Miss = std::pair<size_t, u32>;  // a sample, and the read that found its bytes cold
    // A sample's row in the mapping, and where its carried block most likely is. Either can be null.
    struct Spot {
        const u8 *row = nullptr, *carried = nullptr;
        u32 row_bytes = 0, carried_bytes = 0;  // to fetch ahead of its turn

        void prefetch() const {
            prefetch_lines(carried, carried_bytes);
            prefetch_lines(row, row_bytes);
        }
    };

    const Source& source(size_t sample) const { return (*sources_)[request_->sources ? request_->sources[sample] : 0]; }
    Spot locate(size_t sample) const;
    // Returns false at anything unusual, damage included, and leaves that to `attempt`.
    bool copy_plain(size_t sample, Spot spot) const;
    void prefetch_frames(size_t sample, const u8* row) const;
    void retry(std::vector<Miss>& cold);
    bool attempt(size_t sample, u32 allowed_reads);
    bool transition();
    bool sequence();
    bool add_rewards(const Row& row, double weight, bool first);
    bool emit(const Step* steps, size_t count);
    // `edge` is the position of the nearest real step.
    void pad(u64 start, u64 stop, u64 edge);
    // Whether an update has set one of its flags. Returns false if the bytes are cold.
    bool read_updated_flags(const Row& row, bool& ends);
    u64 place(size_t output, const Step& step) const;

    Reader reader_;
    const std::vector<Source>* sources_ = nullptr;
    const Source* source_ = nullptr;
    Request* request_ = nullptr;
    size_t sample_ = 0;
    u64 gap_ = 0;  // rows from a step to its successor, if one read should fetch both
    Bytes rows_;
    std::vector<Step> steps_;
    std::vector<Wanted> wanted_;
};

}  // namespace stepwell
