#include "read/scan.hpp"

namespace stepwell {
namespace {

void verify_fields(const TableView& view, Reader& reader, const Row& row, Counters& counters) {
    const Layout& layout = view.layout();
    Bytes ragged;
    if (layout.ragged_total) counters.ragged = load<u64>(row.bytes + layout.ragged_total);
    for (const Field& field : layout.fields) {
        if (field.kind == FRAMED) {
            counters.blob = std::max(counters.blob, reader.verify_framed(row, field, Cursor::MAX_AROUND / 4));
        } else if (field.kind == RAGGED) {
            const Ref ref = reader.ref(row, field.offset);
            reader.ragged(ref, ragged);
            counters.ragged += ref.size;
            if (ref.size) counters.blob = std::max(counters.blob, ref.at + ref.size);
        } else {
            reader.small(row, field);
        }
    }
    if (layout.carry_size && !row.has(row::CARRIES))
        counters.blob = std::max(counters.blob, reader.ref(row, row::HEADER).at + layout.carry_size);
}

// Whether what was written outside checksums for this row is there.
bool verify_links(const TableView& view, Reader& reader, const Row& row, bool mend) {
    bool right = true;
    const auto expect = [&](int tape, u64 at, auto found, auto wanted) {
        if (found != wanted && mend) view.put(tape, at, wanted);
        right &= found == wanted;
    };
    if (const u64 at = row.episode() * EPISODE_SIZE; row.has(row::OPENS) && view.tape(EPISODES).holds(at, EPISODE_SIZE))
        expect(EPISODES, at, view.take<u64>(EPISODES, at), row.id);
    if (!row.back() || !view.live(i64(row.id - row.back()))) return right;
    const u64 at = (row.id - row.back()) * view.layout().width;
    const u8* previous = reader.rows.get(at, row::HEADER);
    const u8 mark = row.has(row::OPENS) && !(previous[row::FLAGS] & row::FINISHES) ? row::ENDED : 0;
    expect(ROWS, at + row::MARK, previous[row::MARK], mark);
    expect(ROWS, at + row::LINK, load<u32>(previous + row::LINK), row.back());
    return right;
}

}  // namespace

Verdict verify(const TableView& view, Reader& reader, u64 start, u64 stop, bool mend, Counters& counters) {
    reader.bind(view, Locking::LOCKED);
    reader.forget_decoded();
    Verdict verdict{start, "", true};
    Bytes bytes(view.layout().width);
    try {
        for (Row row; verdict.stop < stop; ++verdict.stop) {
            Counters after = counters;
            reader.row(verdict.stop, bytes.data(), row, 0, stop - verdict.stop - 1);
            // A power loss can keep a row, and lose the catalog's record of the room for its episode.
            if (row.episode() >= view.tape(EPISODES).end() / EPISODE_SIZE) damaged("its episode has no record");
            verify_fields(view, reader, row, after);
            verdict.linked &= verify_links(view, reader, row, mend);
            after.episodes = std::max(after.episodes, row.episode() + 1);
            after.gap = std::max<u64>(after.gap, row.back());
            counters = after;
        }
    } catch (const Failure& failure) {
        if (!failure.is("damage")) throw;
        verdict.reason = failure.what;
    }
    // A step that recovery turns down leaves its addresses to be used again.
    reader.forget_decoded();
    return verdict;
}

void read_headers(const TableView& view, Reader& reader, const i64* ids, size_t count, i64* to) {
    reader.bind(view, Locking::LOCKED);
    Bytes bytes(view.layout().width);
    const i64* const end = ids + count;
    for (Row row; ids < end; ++ids) {
        if (!view.live(*ids)) throw Failure{"missing", *ids};
        // One read fetches the next rows too, unless they are far apart.
        const u64 ahead = end[-1] - *ids;
        reader.row(*ids, bytes.data(), row, 0, ahead <= 16 * u64(end - ids) ? ahead : 0);
        *to++ = row.back();
        *to++ = i64(row.t());
        *to++ = i64(row.episode());
        *to++ = row.bytes[row::FLAGS] | (row.finished() ? row::FINISHES : 0);
        *to++ = row.link() & row::OPEN ? 0 : row.link();
    }
}

std::vector<i64> readable(const TableView& view, Reader& reader, const i64* ids, size_t count) {
    reader.bind(view, Locking::LOCKED);
    Bytes bytes(view.layout().width);
    std::vector<i64> kept(count, -1);
    for (size_t i = 0; i < count; ++i) {
        if (!view.live(ids[i])) continue;
        Row row;
        if (view.map->deleted) reader.row(ids[i], bytes.data(), row);
        if (!view.map->deleted || !view.is_deleted(row.episode())) kept[i] = ids[i];
    }
    return kept;
}

u64 walk(const TableView& view, Reader& reader, u64 id, u64 steps) {
    if (!view.live(i64(id))) throw Failure{"missing", i64(id)};
    reader.bind(view, Locking::LOCKED);
    const size_t width = view.layout().width;
    Bytes bytes(2 * width);
    Row row, next;
    reader.row(id, bytes.data(), row);
    for (u64 i = 1; i <= steps; ++i, row = next) {
        const u64 ahead = row.link() * width <= 2048 ? std::min(steps - i, i) * row.link() : 0;
        if (reader.successor(row, /*across_episodes=*/false, bytes.data() + i % 2 * width, next, ahead) !=
            Reader::Next::FOUND)
            break;
    }
    return row.id;
}

}  // namespace stepwell
