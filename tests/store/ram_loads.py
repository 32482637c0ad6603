"""Workloads that press on `ram`, each for a fresh process: `python ram_loads.py NAME RAM` prints its peak's rise.

Each makes its inputs, and returns its work and the bytes of the batches that it holds at once, which are its own.
"""

import contextlib
import re
import sys
import threading
from pathlib import Path

import numpy as np

import stepwell


def many_threads_on_large_frames():
    frame = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)

    def work(store):
        table, wrong = store.table("replay", capacity=100), []
        for number in range(100):
            frame[number] = frame[0, 0] = number
            table.add({"frame": frame})

        def read():
            for _ in range(20):
                batch = table.sample(1)
                wrong.extend(batch.ids[batch["frame"][:, 0, 0, 0] != batch.ids])
                del batch

        threads = [threading.Thread(target=read) for _ in range(16)]
        for method in (threading.Thread.start, threading.Thread.join):
            list(map(method, threads))
        assert not wrong

    return work, 16 * frame.nbytes


def many_streams_with_a_long_burn_in():
    row = {"x": np.arange(4096)}

    def work(store):
        table = store.table("replay", capacity=4096 * 400)
        for _ in range(410):
            table.add_batch(row)
        for pad in (True, False):
            assert table.sample_sequences(2, 16, burn_in=300, pad=pad)["x"].shape == (2, 316)
        assert len(table.episodes()[4000]) == 400

    return work, 0


def many_streams_of_frames():
    frames = np.random.default_rng(0).integers(0, 256, (500, 84, 84), np.uint8)

    def work(store):
        table = store.table("replay", capacity=10_000)
        for start in list(range(0, 4000, 500)) * 3:
            table.add_batch({"frame": frames}, streams=range(start, start + 500))

    return work, 0


def large_inputs_that_need_converting():
    doubles, blob, texts = np.ones((150_000, 100)), np.ones(60_000_000, np.uint8), ["é" * 50_000] * 600

    large = [np.full(9_000_000, number, np.uint8) for number in range(3)]

    def work(store):
        store.table("large", fields={"x": stepwell.Field((None,), "uint8")}).add({"x": large[0]})
        store.tables["large"].extend({"x": large})
        table = store.table("floats", fields={"x": stepwell.Field(100, "float32", mutable=True)})
        table.update(table.extend({"x": doubles}), {"x": doubles})
        store.table("columns").extend({"x": doubles[::-1, ::2]})
        store.table("text").extend({"x": texts})
        with contextlib.suppress(stepwell.StepwellError):
            store.table("ragged", fields={"x": stepwell.Field((None,), "uint8")}).add({"x": blob})

    return work, 8 * len(doubles)


def millions_of_ids_and_priorities():
    values = np.ones(3_000_000, np.float32)

    def work(store):
        table = store.table("replay", alpha=1, fields={"x": stepwell.Field((), "float32", mutable=True)})
        ids = table.extend({"x": values}, priorities=values)
        assert table.set_priorities(table.ids, values) == table.set_priorities(ids, values) == 0
        assert table.update(table.ids, {"x": values}) == 0

    return work, 8 * len(values)


def long_churn_of_tables():
    def work(store):
        for number in range(1500):
            table = store.table("task", alpha=1)
            table.add({f"field {j}": np.zeros(1 + number if j == 0 else 1, np.uint8) for j in range(30)}, stream="one")
            table.sample_sequences(1, 1)
            store.drop("task")

    return work, 0


LOADS = [
    many_threads_on_large_frames,
    many_streams_with_a_long_burn_in,
    many_streams_of_frames,
    large_inputs_that_need_converting,
    millions_of_ids_and_priorities,
    long_churn_of_tables,
]


def status(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def main(name, ram):
    work, own_bytes = globals()[name]()
    # NumPy's code is paged in on first use, whoever uses it.
    with stepwell.open(ram="4MB") as store:
        store.table("replay").add({"x": 1})
        store.tables["replay"].sample_sequences(1, 1)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    with stepwell.open(ram=ram) as store:
        work(store)
    print(status("VmHWM") - before - own_bytes)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
