#include "select/id_set.hpp"

#include <array>

namespace stepwell {
namespace {

constexpr u64 EACH_BYTE = 0x0101010101010101;

// For each byte, how many bits are set in it and those below. It needs no instruction that a processor may lack.
u64 running_counts(u64 bits) {
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return ((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * EACH_BYTE;
}

u64 count_bits(u64 bits) { return running_counts(bits) >> 56; }

// For each byte, the places of its set bits.
constexpr std::array<std::array<u8, 8>, 256> make_places() {
    std::array<std::array<u8, 8>, 256> places{};
    for (unsigned byte = 0; byte < 256; ++byte)
        for (unsigned bit = 0, rank = 0; bit < 8; ++bit)
            if (byte >> bit & 1) places[byte][rank++] = u8(bit);
    return places;
}

constexpr auto PLACES = make_places();

u64 select_bit(u64 bits, u64 rank) {
    const u64 counts = running_counts(bits);
    // A byte's top bit survives the subtraction if the bytes up to it have at most `rank` bits.
    const u64 are_below = ((rank | 128) * EACH_BYTE - counts) >> 7 & EACH_BYTE;
    const u64 shift = 8 * (are_below * EACH_BYTE >> 56);
    return shift + PLACES[bits >> shift & 255][rank - (counts << 8 >> shift & 255)];
}

// By an eighth, where a vector would double.
void grow(std::vector<u64>& numbers, size_t size) {
    if (size > numbers.capacity()) numbers.reserve(size + size / 8);
    numbers.resize(size);
}

}  // namespace

IdSet::IdSet(u64 base, u64 floor, std::vector<u64> words)
    : floor(floor), base_(base / BLOCK * BLOCK), words_(std::move(words)) {
    words_.resize(words_.size() / BLOCK_WORDS * BLOCK_WORDS);
    before_.resize(words_.size() / BLOCK_WORDS + 1);
}

void IdSet::cover(u64 first, u64 stop) {
    const size_t blocks = before_.size() - 1, gone = std::min<u64>(blocks, (first - std::min(first, base_)) / BLOCK);
    if (gone > blocks / 8 || gone == blocks) {
        words_.erase(words_.begin(), words_.begin() + gone * BLOCK_WORDS);
        before_.erase(before_.begin(), before_.begin() + gone);
        counted_ -= std::min(counted_, gone);
        base_ = gone == blocks ? first / BLOCK * BLOCK : base_ + gone * BLOCK;
    }
    if (const size_t needed = (stop - base_ + BLOCK - 1) / BLOCK; needed >= before_.size()) {
        grow(words_, needed * BLOCK_WORDS);
        grow(before_, needed + 1);
    }
}

void IdSet::put(u64 id, bool is_member) {
    u64& bits = words_[(id - base_) / 64];
    bits = (bits & ~(u64(1) << id % 64)) | u64(is_member) << id % 64;
    counted_ = std::min<u64>(counted_, (id - base_) / BLOCK);
}

void IdSet::put_all(u64 start, u64 stop) {
    for (; start < stop && start % 64; ++start) put(start, true);
    for (; start + 64 <= stop; start += 64) {
        put(start, true);
        words_[(start - base_) / 64] = ~u64(0);
    }
    for (; start < stop; ++start) put(start, true);
}

u64 IdSet::word(u64 number) const {
    if (number - base_ / 64 >= words_.size() || number < floor / 64) return 0;
    return words_[number - base_ / 64] & ~u64(0) << (number == floor / 64 ? floor % 64 : 0);
}

void IdSet::recount() {
    for (; counted_ + 1 < before_.size(); ++counted_) {
        u64 members = before_[counted_];
        for (size_t i = 0; i < BLOCK_WORDS; ++i) members += count_bits(words_[counted_ * BLOCK_WORDS + i]);
        before_[counted_ + 1] = members;
    }
}

u64 IdSet::members_below(u64 id) const {
    const u64 place = id - std::min(id, base_);
    if (place / 64 >= words_.size()) return before_.back();
    u64 members = before_[place / BLOCK];
    for (size_t i = place / BLOCK * BLOCK_WORDS; i < place / 64; ++i) members += count_bits(words_[i]);
    return members + count_bits(words_[place / 64] & ((u64(1) << place % 64) - 1));
}

u64 IdSet::count() {
    recount();
    return before_.back() - members_below(floor);
}

void IdSet::select(i64* ranks, size_t size) {
    recount();
    const u64 skipped = members_below(floor);
    // Searches that go in step wait for their memory together.
    constexpr size_t AT_ONCE = 32;
    for (i64* const end = ranks + size; ranks < end; ranks += AT_ONCE) {
        const size_t count = std::min<size_t>(AT_ONCE, end - ranks);
        size_t blocks[AT_ONCE] = {};
        for (size_t left = before_.size() - 1; left > 1; left -= left / 2)
            for (size_t i = 0; i < count; ++i)
                blocks[i] += left / 2 & -size_t(before_[blocks[i] + left / 2] <= ranks[i] + skipped);
        for (size_t i = 0; i < count; ++i) {
            u64 rank = ranks[i] + skipped - before_[blocks[i]];
            size_t at = blocks[i] * BLOCK_WORDS;
            for (size_t step = 1; step < BLOCK_WORDS; ++step) {
                const u64 here = count_bits(words_[at]), is_past = here <= rank;
                rank -= here & -is_past;
                at += is_past;
            }
            ranks[i] = i64(base_ + 64 * at + select_bit(words_[at], rank));
        }
    }
}

}  // namespace stepwell
