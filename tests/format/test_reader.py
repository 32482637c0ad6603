"""A reader that knows only docs/format.md gets back what was added."""

import itertools
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from compatibility import contents
from format import fields, reader, rows, tapes
from format.bodies import CODECS
from format.checksums import Damaged
from format.frames import PARENTS
from format.pictures import PIXELS
from support.films import FILMS, STACKINGS, transitions
from support.steps import numbered, row

import stepwell

FORMAT1 = Path(contents.__file__).parent / "format1"
# Frames of this size end in a short block, and aren't a multiple of a patch's eight bytes.
HEIGHT, WIDTH = 37, 43


def exact(step, prefix=""):
    """A step by its flat names, in a form that is equal only if every shape, dtype and bit is."""
    flat = {}
    for name, value in step.items():
        if isinstance(value, dict):
            flat |= exact(value, f"{prefix}{name}/")
        elif isinstance(value, str | bytes):
            flat[prefix + name] = value
        else:
            array = np.asarray(value)
            dtype = "uint16" if array.dtype == ml_dtypes.bfloat16 else array.dtype.name
            flat[prefix + name] = (array.shape, dtype, array.tobytes())
    return flat


def steps_of(columns):
    return [row(columns, index) for index in range(len(next(iter(columns.values()))))]


def assert_holds(table, steps, first=0):
    """`steps` has all that was ever added, of which those from `first` on are live."""
    assert table.ids == range(first, len(steps))
    for id in table.ids:
        assert exact(table.step(id)) == exact(steps[id]), id


def closed(store, path):
    store.close()
    return reader.read(path)


def letters(table):
    return "".join(table.layout.letters.values())


def interleave(table, streams):
    """Adds a step of each stream in turn, and returns them by id."""
    added = []
    for steps in zip(*map(steps_of, streams), strict=True):
        for stream, step in enumerate(steps):
            table.add(step, stream=stream)
            added.append(step)
    return added


def with_gaps(frames):
    """A camera's film in which only the top and the bottom change."""
    film = FILMS["camera"](frames, HEIGHT, WIDTH)
    film[:, 6:-6] = FILMS["render"](1, HEIGHT, WIDTH)[0, 6:-6]
    return film


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """Each film's table, as the reader finds it, and its steps."""
    path, added = tmp_path_factory.mktemp("films") / "store", {}
    with stepwell.open(path, ram="64MB") as store:
        for film, stacking in itertools.product(FILMS, STACKINGS):
            columns = transitions(FILMS[film](8, HEIGHT, WIDTH), stacking)
            store.table(f"{film}: {stacking}").extend(columns)
            added[f"{film}: {stacking}"] = steps_of(columns)
        streams = [transitions(FILMS[film](12, HEIGHT, WIDTH), "first axis") for film in ("camera", "tiles", "palette")]
        added["interleaved"] = interleave(store.table("interleaved"), streams)
        added["long"] = interleave(store.table("long"), [transitions(FILMS["sprites"](100, 84, 84), "first axis")])
        added["gaps"] = interleave(store.table("gaps"), [transitions(with_gaps(8))])
        added["deep"] = interleave(store.table("deep"), [transitions(FILMS["noise"](40, 8, 9), "first axis", 32)])
    return {name: (table, added[name]) for name, table in reader.read(path).items()}


@pytest.mark.parametrize("stacking", STACKINGS)
@pytest.mark.parametrize("film", FILMS)
def test_a_film(films, film, stacking):
    assert_holds(*films[f"{film}: {stacking}"])


def test_the_films_use_every_part_of_a_frame(films):
    for table, steps in films.values():
        assert_holds(table, steps)

    def met(part):
        return {kind for table, _ in films.values() for kind in +table.met[part]}

    assert met("codecs") == {codec.__name__ for codec in CODECS.values()}
    assert met("parents") == set(PARENTS)
    assert met("links") == {0, 1, 2}
    assert met("pixels") == set(PIXELS)
    assert met("pixels of palettes") >= {"colour", "planes"}
    assert met("codecs in a palette") >= {"residuals"}
    assert met("patches") == {"changes", "repeats"}
    assert met("patch sources") == {0, 1, 2, 3}
    assert met("predictions") == {"above", "same place"}
    assert met("skipped blocks") >= {0, 7}
    assert met("copied from") == {"parent", "itself"}
    assert met("frames in a stack") >= {1, 3, 32}
    assert met("newest first") == {0, 1}


@pytest.mark.parametrize("size", [(17, 16), (40, 9), (9, 31), (8, 33), (5, 130)], ids=str)
def test_narrow_and_flat_frames(store, path, size):
    added = {name: transitions(make(5, *size)) for name, make in FILMS.items()}
    for name, columns in added.items():
        store.table(name).extend(columns)
    tables = closed(store, path)
    for name, columns in added.items():
        assert_holds(tables[name], steps_of(columns))


def test_without_compression_a_frame_is_raw_or_a_repeat(path):
    columns = transitions(FILMS["sprites"](12, HEIGHT, WIDTH), "first axis")
    with stepwell.open(path, ram="64MB", compress=False) as store:
        store.table("replay").extend(columns)
    table = reader.read(path)["replay"]
    assert_holds(table, steps_of(columns))
    assert set(table.met["codecs"]) == {"raw", "patches"} and set(table.met["patches"]) == {"repeats"}
    assert set(table.met["frames in a stack"]) == {3}


def test_the_headers_of_interleaved_streams(store, path):
    table, steps = store.table("replay"), steps_of(numbered(8, terminated=[2]))
    for step, (stream, t) in zip(steps, [(0, 0), (1, 0), (0, 1), (1, 1), (1, 5), (0, 9), (0, 10), (1, 6)], strict=True):
        step |= {"obs": np.float64(t), "next_obs": np.float64(t + 1)}
        if table.add(step, stream=stream) == 6:
            table.end_episode(0)
    table = closed(store, path)["replay"]
    assert_holds(table, steps)
    headers = [table.header(id) for id in table.ids]
    assert [header.episode for header in headers] == [0, 1, 0, 1, 1, 2, 2, 1]
    assert [header.t for header in headers] == [0, 0, 1, 1, 2, 0, 1, 3]
    assert [header.back for header in headers] == [0, 0, 2, 2, 1, 3, 1, 3]
    assert [header.ahead for header in headers] == [2, 2, 3, 1, 3, 1, 0, 0]
    assert [id for id in table.ids if headers[id].finished] == [2, 6]
    flagged = {flag: [id for id in table.ids if headers[id].flags & flag] for flag in rows.FLAGS}
    assert flagged == {
        rows.OPENS: [0, 1, 5],
        rows.FINISHES: [2],
        rows.JUMPS: [0, 1, 4, 5],
        rows.CARRIED_IN_PREVIOUS: [2, 3, 6, 7],
    }
    assert [table.first_id(episode) for episode in range(3)] == [0, 1, 5]


def test_every_kind_of_field(store, path):
    film = FILMS["sprites"](24, 20, 20)
    steps = [
        {
            "action": np.int16([t, -t]),
            "obs": {"pixels": film[t], "speed": np.float32([t, 1])},
            "points": np.full((t % 3, 2), t, np.int32),
            "state": np.float16([t, 0, 0]),
            "next_obs": {"pixels": film[t + 1], "speed": np.float32([t + 1, 1])},
            "note": "é\ud800" * (t % 4),
            "raw": bytes(range(t)) * 20,
            "map": film[t].T.astype(np.float32),
            "half": np.array([t / 3, -1], ml_dtypes.bfloat16),
            "nothing": np.zeros(0, np.float32),
            "count": np.int64(t),
            "terminated": np.bool_(t == 5),
        }
        for t in [*range(10), *range(13, 23)]
    ]
    declared = {
        "points": stepwell.Field((None, 2), "int32"),
        "state": stepwell.Field(3, "float16", mutable=True),
        "nothing": stepwell.Field(0, "float32", mutable=True),
        "count": stepwell.Field((), "int64", mutable=True),
    }
    table = store.table("replay", fields=declared)
    for step in steps:
        table.add(step)
    for number, ids in enumerate([[1, 2, 3, 4], [2, 3, 7], [3, 4]], 1):
        table.update(ids, {"state": np.full((len(ids), 3), -number)})
        store.flush()
        for id in ids:
            steps[id]["state"] = np.full(3, -number, np.float16)
    table = closed(store, path)["replay"]
    assert_holds(table, steps)
    assert set(letters(table)) == set("MRFPCI") and table.layout.letters["map"] == "F"
    assert table.fields["half"].dtype == "bfloat16"
    assert set(table.met["versions"]) == {"first", "second"}
    assert set(table.met["carried blocks"]) == {"previous row", "blob"}
    sizes = [step["points"].nbytes + len(step["note"].encode(errors="surrogatepass") + step["raw"]) for step in steps]
    assert [table.ragged_bytes_before(id) for id in table.ids] == [sum(sizes[:id]) for id in table.ids]


@pytest.mark.parametrize(
    ("sizes", "mutable", "expected"),
    [
        ({"x": 255, "y": 256}, None, "IF"),
        ({"x": 255, "next_x": 255, "next_y": 256, "y": 256}, None, "CIFP"),
        ({"x": 3, "next_y": 5, "z": 1, "y": 5, "next_x": 3}, None, "CIICI"),
        ({"x": 3, "next_x": 4, "y": 300, "next_y": 301}, None, "IIFF"),
        ({"a/x": 3, "next_a/x": 3, "b/x": 3, "b/next_x": 3}, None, "CIII"),
        ({"x": 0, "next_x": 0}, None, "II"),
        ({"reward": 3, "next_reward": 3}, None, "II"),
        ({"reward": 300, "next_reward": 300}, None, "IF"),
        ({"x": 300, "next_x": 300}, "x", "MI"),
        ({"x": 300, "next_x": 300}, "next_x", "IM"),
        ({"x": 3, "next_x": 300}, "x", "MF"),
        ({"next_next_x": 3, "next_x": 3, "x": 3}, None, "IIC"),
        ({"x": 300, "next_x": 300, "next_next_x": 300, "next_next_next_x": 300}, None, "PFPF"),
        ({"x": 4, "next_x": 3, "next_next_x": 3}, None, "ICI"),
        ({"x": 3, "next_x": 3, "next_next_x": 3}, "x", "MII"),
        ({"x": 300, "next_x": 300, "next_next_x": 300}, "next_next_x", "PFM"),
        ({"reward": 3, "next_reward": 3, "next_next_reward": 3}, None, "ICI"),
    ],
)
def test_the_letters_that_a_new_table_gives(store, path, sizes, mutable, expected):
    random = np.random.default_rng(0)
    columns = {name: random.integers(0, 256, (3, size), np.uint8) for name, size in sizes.items()}
    declared = {mutable: stepwell.Field(sizes[mutable], "uint8", mutable=True)} if mutable else None
    store.table("replay", fields=declared).extend(columns)
    table = closed(store, path)["replay"]
    assert_holds(table, steps_of(columns))
    assert "".join(table.layout.letters[name] for name in sizes) == expected
    assert fields.new_letters(table.fields) == letters(table)


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_priorities(store, path, alpha):
    table = store.table("replay", capacity=100, alpha=alpha)
    table.extend(numbered(150), priorities=np.arange(150) % 7 / 4)
    table.set_priorities([60, 61], [0, 1e9])
    table.extend(numbered(150, 151))
    expected = {id: id % 7 / 4 for id in range(51, 150)} | {60: 0, 61: 1e9, 150: 1e9}
    table = closed(store, path)["replay"]
    assert {id: table.priority(id) for id in table.ids} == expected


def test_a_ring_that_has_wrapped(path, ram):
    film = FILMS["sprites"](601, 20, 20)
    streams = [transitions(frames, "first axis") for frames in (film, ~film)]
    for columns in streams:
        columns |= {"x": np.arange(600), "next_x": np.arange(1, 601), "raw": [b"ab" * (t % 9) for t in range(600)]}
    with stepwell.open(path, ram=ram, disk="1MB") as store:
        steps = interleave(store.table("replay", capacity=70), streams)
    table = reader.read(path)["replay"]
    assert_holds(table, steps, first=1130)
    assert all(table.tapes[tape].start > 0 for tape in (tapes.ROWS, tapes.BLOBS, tapes.LOCATORS))
    assert all(table.row_copy(id)[9:] == table.row(id)[9:] for id in table.ids)


def test_a_store_that_was_changed_and_copied(store, path, tmp_path):
    steps = steps_of(numbered(60))
    store.table("dropped").extend(numbered(5))
    store.table("empty")
    store.table("replay", capacity=20).extend(numbered(40))
    store.table("replay", capacity=100).discard(before=25)
    store.drop("dropped")
    store.snapshot(tmp_path / "copy")
    tables = closed(store, path)
    assert list(tables) == ["empty", "replay"] and not tables["empty"].ids
    assert_holds(tables["replay"], steps[:40], first=25)
    with stepwell.open(tmp_path / "copy", ram="64MB") as copy:
        copy.tables["replay"].extend(numbered(40, 60))
    table = reader.read(tmp_path / "copy")["replay"]
    assert_holds(table, steps, first=25)
    assert len(table.salts) > 1


def test_labels_and_deleted_episodes(store, path, tmp_path):
    table, steps = store.table("demos", capacity=4190), numbered(4200, terminated=range(4200))
    table.extend(steps)
    # Enough outdated records for the log to be tidied.
    for version in range(30):
        table.label(20, {"version": version, "note": "é" * 200})
    table.label(21, {"task": "stack"})
    table.label(20, {"note": None})
    for ids in [12, 4100], [13], [4199]:
        table.delete_episodes(ids)
    # A snapshot's catalog has the deletions as a value, and the original's as operations.
    store.snapshot(tmp_path / "copy")
    for table in closed(store, path)["demos"], reader.read(tmp_path / "copy")["demos"]:
        assert table.readable_ids() == [id for id in range(10, 4200) if id not in (12, 13, 4100, 4199)]
        assert table.labels == {20: {"version": 29}, 21: {"task": "stack"}}
        assert table.tapes[tapes.LABELS].start > 0
        assert exact(table.step(14)) == exact(row(steps, 14))


def test_copies_of_rows(store, path):
    columns = transitions(FILMS["sprites"](20, 20, 20), "first axis")
    columns |= {"map": columns["obs"][:, 0] + 1, "note": ["a" * t for t in range(19)]}
    interleave(store.table("added"), [columns, columns])
    store.table("extended").extend(columns)
    store.table("wide").extend(columns | {"state": np.ones((19, 250), np.uint8)})
    store.table("no frames").extend(numbered(5))
    tables = closed(store, path)
    for table in (tables["added"], tables["extended"]):
        for id in table.ids:
            assert table.row_copy(id) == table.row(id)[:4] + bytes(5) + table.row(id)[9:]
    for table in (tables["wide"], tables["no frames"]):
        assert table.row_copy(0) is None and tapes.LOCATORS not in table.tapes


def saved_steps(count):
    steps = [contents.step(id) for id in range(count)]
    steps[70]["state"], steps[71]["state"] = np.float16([[1, 2], [3, 4]])
    return steps


def test_format_1():
    tables = reader.read(FORMAT1 / "closed")
    replay = tables["replay"]
    assert_holds(replay, saved_steps(contents.STEPS), first=contents.STEPS - contents.CAPACITY)
    assert set(replay.met["formats"]) == {1}
    assert [replay.priority(id) for id in replay.ids] == [id % 5 for id in replay.ids]
    assert [id for id in replay.ids if replay.header(id).finished] == [61, 92, 100, 123]
    assert_holds(tables["plain"], [{"x": x, "raw": bytes(x)} for x in range(10)])
    assert_holds(tables["empty"], [])


def test_format_1_after_its_upgrade(path):
    shutil.copytree(FORMAT1 / "closed", path)
    steps = saved_steps(contents.STEPS + 30)
    with stepwell.open(path, ram="64MB") as store, pytest.warns(UserWarning, match="upgraded from format 1"):
        for id in range(contents.STEPS, len(steps)):
            store.tables["replay"].add(steps[id], stream=id % contents.STREAMS)
        store.tables["empty"].add(steps[0])
    tables = reader.read(path)
    assert_holds(tables["replay"], steps, first=len(steps) - contents.CAPACITY)
    assert set(tables["replay"].met["formats"]) == {1, 2}
    assert_holds(tables["empty"], steps[:1])
    assert "P" not in letters(tables["replay"]) and not tables["replay"].has_locators
    assert "P" in letters(tables["empty"]) and tables["empty"].has_locators


def test_a_store_that_was_not_closed_is_refused():
    with pytest.raises(Damaged, match="wasn't closed"):
        reader.read(FORMAT1 / "killed")


def test_a_changed_byte_is_noticed(store, path):
    frame = FILMS["noise"](1, 20, 20)
    store.table("replay").extend({"obs": frame})
    store.close()
    data = bytearray((path / "stepwell.data").read_bytes())
    data[data.index(frame.tobytes()[:32])] ^= 1
    (path / "stepwell.data").write_bytes(data)
    with pytest.raises(Damaged, match="the checksum of obs"):
        reader.read(path)["replay"].step(0)
