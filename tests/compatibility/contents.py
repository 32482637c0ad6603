"""What the saved stores hold. Every later version must read them, so neither they nor this file may change.

`python tests/compatibility/contents.py FOLDER` saves them in the current format, for when that gets a new version.
"""

import hashlib
import os
import sys
from pathlib import Path

import numpy as np

import stepwell

STEPS, CAPACITY, STREAMS, FLUSHED = 150, 100, 3, 120
FIELDS = {"state": stepwell.Field(2, "float16", mutable=True), "points": stepwell.Field((None, 2), "int16")}


def frame(stream, t):
    pixels = np.frombuffer(hashlib.shake_128(bytes([stream, t // 40])).digest(400), np.uint8).reshape(20, 20).copy()
    pixels[t % 17 :][:3, 2:15] = t
    return pixels


def step(id):
    stream, t = id % STREAMS, id // STREAMS

    def obs(t):
        return {"pixels": np.stack([frame(stream, t + k) for k in range(4)]), "speed": np.float32([stream, t])}

    return {
        "obs": obs(t),
        "next_obs": obs(t + 1),
        "reward": np.float32(id / 8),
        "terminated": id % 31 == 30,
        "state": np.float16([id, 0]),
        "points": np.full((id % 3, 2), id, np.int16),
        "note": "é" * (id % 4),
    }


def fill(store):
    table = store.table("replay", capacity=CAPACITY, alpha=0.5, fields=FIELDS)
    store.table("plain").extend({"x": np.arange(10), "raw": [b"\0" * n for n in range(10)]})
    store.table("empty", capacity=7)
    for id in range(STEPS):
        table.add(step(id), stream=id % STREAMS, priority=id % 5)
        if id == 100:
            table.end_episode(id % STREAMS)
            table.update([70, 71], {"state": [[1, 2], [3, 4]]})
        if id == FLUSHED:
            store.flush()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with stepwell.open(folder / "closed", disk="10MB", resume=False) as closed:
        fill(closed)
        stepwell.export_table(closed.tables["replay"], folder / "replay.npz")
    fill(killed := stepwell.open(folder / "killed", disk="10MB", resume=False))
    os._exit(0)
