"""Every kind of frame shrinks, with no option, and comes back exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.films import FILMS, STACKINGS, transitions
from support.steps import assert_same, row

import stepwell
from stepwell import _native
from stepwell._tables import packing

SHRINKING = [name for name in FILMS if name != "noise"]


def packed(steps, vector_unit):
    obs = steps["obs"]
    _native.use_vector_unit(vector_unit)
    try:
        packer = packing.FramePacker(stepwell.Field(obs.shape[1:], obs.dtype))
        return packer.pack([obs, steps["next_obs"]], np.arange(len(obs)))
    finally:
        _native.use_vector_unit(True)


def unpacked(frames, vector_unit):
    values = np.empty((len(frames.order), *frames.field.shape), frames.field.dtype)
    _native.use_vector_unit(vector_unit)
    try:
        packing.unpack(frames, values, frames.order)
    finally:
        _native.use_vector_unit(True)
    return values


@pytest.mark.parametrize("stacking", STACKINGS)
@pytest.mark.parametrize("name", SHRINKING)
def test_a_step_costs_far_less_than_a_frame(store, name, stacking):
    film, table = FILMS[name](200, 64, 72), store.table("replay")
    table.extend(steps := transitions(film, stacking))
    assert_same(table.get(table.ids), steps)
    # Pictures that stand side by side are one wide picture.
    pictures = 3 if stacking == "joined last" and film.shape[-1] == 72 else 1
    assert table.usage().disk_bytes < 0.7 * pictures * film.nbytes


@pytest.mark.parametrize("name", FILMS)
def test_interleaved_streams_in_a_ring_read_back_in_every_way(path, ram, name):
    steps = transitions(FILMS[name](1001, 20, 36), "first axis")
    starts = np.arange(0, 1000, 250)
    with stepwell.open(path, ram=ram, seed=0) as store:
        table = store.table("replay", capacity=2500)
        for turn in range(1000):
            table.add_batch(row(steps, (starts + turn) % 1000))

        def original(ids):
            return (starts[ids % 4] + ids // 4) % 1000

        batch = table.sample(300)
        assert_same(batch, row(steps, original(batch.ids)))
        windows = table.sample_sequences(8, 40, pad=False)
        assert_same(windows, row(steps, original(windows.ids)))
        ids = np.array(table.ids[:-12:7])
        assert_same(table.get(ids, fields="next_obs"), {"next_obs": steps["next_obs"][original(ids)]})
        assert store.check() == []


@pytest.mark.filterwarnings("ignore:.* has reached disk=")
@pytest.mark.parametrize("streams", [1, 5])
def test_a_store_far_past_ram_gives_the_same_transitions(path, streams):
    """Such a store is read through the copies of its rows."""
    film, steps = FILMS["camera"](3001, 16, 32), 3000 * streams
    ends = np.arange(3000) % 97 == 96
    columns = transitions(film, "first axis") | {"terminated": ends, "reward": np.ones(3000, np.float32)}
    with stepwell.open(path, ram="8MB", seed=0) as store:
        table = store.table("replay")
        for _ in range(2 + 10 // streams):
            for turn in range(3000):
                table.add_batch(row(columns, [turn] * streams))
        assert store.usage().disk_bytes > 16_000_000
        for n_step in (1, 4):
            batch = table.sample(2000, n_step=n_step, gamma=1)
            batch = {
                name: value[batch.ids % steps < steps - 4 * streams]
                for name, value in [*batch.items(), ("id", batch.ids)]
            }
            first = batch["id"] % steps // streams
            taken = np.minimum(n_step, 97 - first % 97)
            assert_same(batch, {"obs": columns["obs"][first], "next_obs": columns["next_obs"][first + taken - 1]})
            assert (batch["reward"] == taken).all()


def test_a_film_that_changes_its_kind_gets_the_codec_for_each(store):
    films = [FILMS[name](150, 64, 72) for name in ("camera", "tiles", "palette", "render")]
    sizes = []
    for index, film in enumerate([*films, np.concatenate(films)]):
        table = store.table(str(index))
        table.extend({"obs": film})
        assert_same(table.get(table.ids), {"obs": film})
        sizes.append(table.usage().disk_bytes)
    assert sizes[-1] < 1.25 * sum(sizes[:-1])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(list(FILMS)),
    st.sampled_from(list(STACKINGS)),
    st.integers(16, 70),
    st.integers(16, 70),
    st.integers(2, 5),
)
def test_the_vector_and_the_portable_code_agree_at_any_size(name, stacking, height, width, count):
    steps = transitions(FILMS[name](12, height, width), stacking, count)
    vector, portable = packed(steps, vector_unit=True), packed(steps, vector_unit=False)
    assert vector[0].records == portable[0].records
    for frames, name in zip(vector, ("obs", "next_obs"), strict=True):
        assert unpacked(frames, True).tobytes() == unpacked(frames, False).tobytes() == steps[name].tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "complex64", "bool"])
def test_odd_numbers_come_back_bit_for_bit(store, dtype):
    film = FILMS["depth"](40, 32, 40).astype(dtype)
    if film.dtype.kind in "fc":
        film[::3, 5, :4] = [np.nan, -0.0, np.inf, -np.inf]
    store.table("replay").extend(steps := transitions(film, "first axis"))
    assert_same(store.tables["replay"].get(range(39)), steps)


def test_without_compression_each_frame_is_stored_raw_and_once(path):
    film = FILMS["tiles"](201, 64, 72)
    film[:, 0, 0, 0] = np.arange(201)
    steps = transitions(film, "first axis")
    with stepwell.open(path, compress=False) as raw, stepwell.open(path) as usual:
        raw.table("raw").extend(steps)
        usual.table("usual").extend(steps)
        # One stream can go on under the other setting.
        for index in range(200):
            (raw, usual)[index // 7 % 2].table("both").add(row(steps, index))
        sizes = {name: table.usage().disk_bytes / film.nbytes for name, table in usual.tables.items()}
        assert 1 <= sizes["raw"] < 1.1 and sizes["usual"] < sizes["both"] < 0.8
        for table in usual.tables.values():
            assert_same(table.get(table.ids), steps)
    with pytest.raises(ValueError, match="compress"):
        stepwell.open(path, compress="false")
