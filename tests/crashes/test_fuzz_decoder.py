"""The native readers on mutated bytes. `make stress` runs this under AddressSanitizer and UBSan."""

import collections
import contextlib
import functools
import os
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from crashes import payloads, processes
from crashes.mutating import mutate
from support import STRESS
from support.contents import columns

import stepwell
from stepwell import _native
from stepwell._engine.layout import Tape

pytestmark = pytest.mark.apart(sanitized=True)
STEPS = 70
# Other ways to stack the same frames: last axis, joined on the channels, no stack, and a size that is no multiple of 8.
SHAPES = {
    "last": lambda stacks: stacks.transpose(0, 2, 3, 1),
    "joined": lambda stacks: stacks.reshape(-1, 4, 8, 16, 2).transpose(0, 2, 3, 1, 4).reshape(-1, 8, 16, 8),
    "single": lambda stacks: stacks[:, -1],
    "odd": lambda stacks: stacks[:, :, 1:, 3:],
}


def build(path, ram):
    store, tags = stepwell.open(path, ram=ram, seed=0), np.arange(STEPS)
    for name, options in payloads.TABLES.items():
        store.table(name, **options).extend(payloads.steps(name, tags))
    frames = payloads.steps("frames", tags)
    for name, shape in SHAPES.items():
        store.table(name).extend(frames | {"obs": shape(frames["obs"]), "next_obs": shape(frames["next_obs"])})
    store.flush()
    return store


@contextlib.contextmanager
def changed(table, tape, at, size, change):
    opened, original = table._handle._table, bytearray(size)
    with opened.store.locked:
        opened.native.read(tape, at, original)
        opened.native.write(tape, at, change(original))
    signal.alarm(60)  # ends a hang
    yield
    with opened.store.locked:
        opened.native.write(tape, at, original)


def open_format_1(path, ram):
    shutil.copytree(Path(__file__).parents[1] / "compatibility" / "format1" / "closed", path)
    return stepwell.open(path, ram=ram)


@pytest.mark.parametrize("version", [1, 2])
def test_mutated_frames_are_refused_or_come_back_right(path, ram, version):
    rng, store, counts = (
        random.Random(ram),
        (build if version == 2 else open_format_1)(path, ram),
        collections.Counter(),
    )
    tables = [store.tables[name] for name in (("frames", "text", "vectors", *SHAPES) if version == 2 else ["replay"])]
    right = {table.name: columns(table.get(table.ids)) for table in tables}
    for _ in range(25_000 if STRESS else 3000):
        table = rng.choice(tables)
        _native.use_vector_unit(rng.random() < 0.8)
        opened = table._handle._table
        at = rng.randrange(opened.entry.tape(Tape.BLOBS).start, end := opened.head().blob)
        with changed(table, Tape.BLOBS, at, min(64, end - at), functools.partial(mutate, rng)):
            try:
                assert columns(table.get(table.ids)) == right[table.name]
                counts["unchanged"] += 1
            except stepwell.StepwellError as error:
                counts[str(error).split(", ")[-1].split(".")[0]] += 1
    processes.report(
        f"mutated frames of format {version}, ram={ram}{', sanitized' * ('ASAN_OPTIONS' in os.environ)}", counts
    )
    # The mutations must get past the first checks, to those inside the patches.
    assert {"a patch runs past its frame", "a patch runs out of bytes", "a frame's checksum is wrong"} <= counts.keys()


def crc32c(crc, data):
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


def forge(rng, salt, id, row):
    """Mutates a row of under 256 bytes, and gives it a checksum that holds."""
    seed, forged = (salt + (id * 0x9E3779B97F4A7C15 % 2**64 >> 32)) % 2**32, mutate(rng, row)
    assert crc32c(seed, row[9:]).to_bytes(4, "little") == row[:4]
    return crc32c(seed, forged[9:]).to_bytes(4, "little") + forged[4:]


def read_in_every_way(table, id, rng):
    """Returns how many of the calls were refused."""
    calls = [
        lambda: table.get([id]),
        lambda: table.get(range(max(0, id - 3), id + 1), length=5),
        lambda: table.sample(40, n_step=4),
        lambda: table.sample_sequences(
            12, 3, burn_in=rng.randrange(9), pad=rng.random() < 0.5, across_episodes=rng.random() < 0.5
        ),
        lambda: [episode.read(stop=3) for episode in table.episodes()],
        table.usage,
        table._store.check,
    ]
    refused = 0
    for call in calls:
        try:
            call()
        except stepwell.StepwellError:
            refused += 1
    return refused


def test_forged_rows_and_mutated_indexes_give_only_errors(path, ram):
    rng, store, counts = random.Random(ram), build(path, ram), collections.Counter()
    tables = list(store.tables.values())
    for _ in range(1500 if STRESS else 400):
        table, id = rng.choice(tables), rng.randrange(STEPS)
        opened = table._handle._table
        if rng.random() < 0.7:
            place = Tape.ROWS, id * opened.layout.width, opened.layout.width
            change = functools.partial(forge, rng, opened.entry.salts[0][1], id)
        else:
            tape, end = rng.choice([item for item in opened.ends(opened.head()).items() if item[1]])
            place, change = (tape, 0, end), functools.partial(mutate, rng)
        with changed(table, *place, change):
            refused = read_in_every_way(table, id, rng)
        counts["with errors" if refused else "without"] += 1
    processes.report(f"forged rows, ram={ram}", counts)
    assert len(counts) == 2
