"""What crosses the network comes back bit for bit, and a frame crosses once."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.steps import assert_same, atari

from stepwell import Field
from stepwell.integrations.ray import _spares, _wire

LAYOUTS = {
    "first axis": lambda stacks: stacks,
    "newest first": lambda stacks: stacks[:, ::-1],
    "last axis": lambda stacks: np.moveaxis(stacks, 1, -1),
    "joined channels": lambda stacks: np.moveaxis(stacks, 1, -2).reshape(len(stacks), 30, 30, 12),
}


def send(columns, leading=1, streams=None):
    """Returns the bytes sent."""
    fields = {name: Field(column.shape[leading:], column.dtype) for name, column in columns.items()}
    data, count = pickle.dumps(_wire.Packer().pack(columns, fields, streams)), len(columns["obs"])
    order = np.random.default_rng(0).permutation(count)
    received = _wire.unpack([(pickle.loads(data), order)], count)
    assert_same({name: column[order] for name, column in received.items()}, columns)
    return len(data)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_frame_of_noise_crosses_once(layout):
    frames = np.random.default_rng(0).integers(0, 256, (1004, 30, 30, 3), np.uint8)

    def transitions(at, n_step=1):
        stacks = at[:, None] + np.arange(4)
        return {"obs": layout(frames[stacks]), "next_obs": layout(frames[stacks + n_step])}

    frame, run = frames[0].nbytes, transitions(np.arange(200))
    assert send(run) < 1.02 * 204 * frame
    assert send({"obs": run["obs"]}) < 1.02 * 203 * frame
    assert (
        send({name: column.reshape(10, 20, *column.shape[1:]) for name, column in run.items()}, 2) < 1.02 * 204 * frame
    )
    assert send(transitions(np.arange(0, 1000, 10))) < 1.02 * 500 * frame
    assert send(transitions(np.arange(0, 1000, 10), n_step=3)) < 1.02 * 700 * frame


def test_atari_steps_shrink_below_a_tenth_of_a_frame():
    assert send(atari("Pong", 200)) < 200 * 84 * 84 / 10


def test_frames_of_streams_that_take_turns_cross_once():
    frames = np.random.default_rng(0).integers(0, 256, (3, 54, 40, 40), np.uint8)
    streams, times = np.arange(150) % 3, np.arange(150)[:, None] // 3 + np.arange(4)
    columns = {"obs": frames[streams[:, None], times], "next_obs": frames[streams[:, None], times + 1]}
    assert send(columns, streams=streams) < 1.04 * frames.nbytes


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from([(1025,), (4, 257), (257, 4), (3, 5, 77), (2, 2, 256), (), (0,), (7,)]),
    st.sampled_from(["bool", "uint8", "float16", "float32", "complex128"]),
    st.lists(st.integers(0, 2), min_size=2, max_size=9),
)
def test_any_bytes_survive(shape, dtype, picks):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    kinds = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (3, size), np.uint8)
    values = np.frombuffer(kinds[picks].tobytes(), dtype).reshape(len(picks), *shape)
    send({"obs": values[:-1], "next_obs": values[1:], "next_next_obs": values[:0:-1]})


def test_memory_is_recycled_only_when_its_last_view_is_gone():
    array = _spares.empty((1000, 1000), np.uint8)
    address, view = array.ctypes.data, array[5:].reshape(-1).view(np.int8)
    del array
    others = [_spares.empty((1000, 1000), np.uint8) for _ in range(8)]
    assert address not in [other.ctypes.data for other in others]
    del view
    assert _spares.empty((1000, 1000), np.uint8).ctypes.data == address
