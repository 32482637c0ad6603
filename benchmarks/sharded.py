"""`ShardedTable` with one shard beside TorchRL's `RayReplayBuffer`, which is one actor, on Atari transitions.

The buffers run on the caller's node, and then on a second node of this machine, so that all bytes cross Ray's
network. Each cluster lives in a confined process of its own.
"""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.data import FIVE_GAMES, atari, rows
from benchmarks.measure import Row, in_turns, scratch

# The tests' confinement keeps Ray on this machine.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.ray import confined, start_cluster

EACH_GAME, CHUNK, BATCH = 1000, 100, 256
CAPACITY = EACH_GAME * len(FIVE_GAMES)
PLACES = {"near": "on the same node", "far": "on another node"}


def run() -> Iterator[Row]:
    for place, words in PLACES.items():
        with confined() as local, scratch() as folder:
            command = [*local.prefix, sys.executable, "-m", "benchmarks.sharded", place, str(folder)]
            output = subprocess.run(command, env=local.env, stdout=subprocess.PIPE, text=True, check=True).stdout
        for work, (rates, sizes) in json.loads(output.splitlines()[-1]).items():
            yield Row.against_best(f"Sharded, {words}: {work}, pixels", rates, 2, "/s")
            if place == "far":
                print("    bytes on the wire for each step: " + ", ".join(f"{n} {b:,.0f}" for n, b in sizes.items()))


def _measure(place: str, folder: Path) -> dict[str, Any]:
    import ray
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, RayReplayBuffer

    from stepwell.integrations.ray import ShardedTable

    assert os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0", "run `python -m benchmarks sharded`"
    games = [atari(game, 2000).rows(np.arange(1000, 1000 + EACH_GAME)) for game in FIVE_GAMES]
    chunks = [rows(game, slice(at, at + CHUNK)) for game in games for at in range(0, EACH_GAME, CHUNK)]
    tensors = [TensorDict({name: torch.from_numpy(value) for name, value in c.items()}, CHUNK) for c in chunks]
    steps = [rows(game, at) for game in games for at in range(20)]
    # A view would be pickled with all of its chunk.
    singles = [TensorDict({name: torch.tensor(value) for name, value in step.items()}, ()) for step in steps]

    if place == "far":
        start_cluster([{"num_cpus": 2}], 500 << 20)
    else:
        ray.init(num_cpus=2, object_store_memory=500 << 20, include_dashboard=False, log_to_driver=False)
    theirs = RayReplayBuffer(storage=functools.partial(LazyTensorStorage, CAPACITY), ray_init_config={})
    with ShardedTable("replay", path=folder, shards=1, capacity=CAPACITY) as ours:
        _write(ours, "extend", chunks), _write(theirs, "extend", tensors)
        return {
            # First, while no step is stored twice: a message holds equal frames once.
            f"sample {BATCH}": _compare(BATCH, lambda: ours.sample(BATCH).torch(), lambda: theirs.sample(BATCH), 4),
            f"extend by {CHUNK}": _compare(
                CAPACITY, lambda: _write(ours, "extend", chunks), lambda: _write(theirs, "extend", tensors)
            ),
            "add one step": _compare(
                len(steps), lambda: _write(ours, "add", steps), lambda: _write(theirs, "add", singles)
            ),
        }


def _write(buffer: Any, call: str, items: list[Any]) -> None:
    """`len` returns only when every step is stored."""
    for item in items:
        getattr(buffer, call)(item)
    len(buffer)


def _compare(steps: int, ours: Callable[[], Any], theirs: Callable[[], Any], repeats: int = 1) -> list[Any]:
    """Steps a second, and bytes for each step on the loopback interface, headers and Ray's own traffic included."""
    calls, sizes = {"Stepwell": ours, "TorchRL": theirs}, {}
    rates = {name: steps / seconds for name, seconds in in_turns(calls, repeats, rounds=9).items()}
    for name, call in calls.items():
        before = _sent()
        for _ in range(repeats):
            call()
        sizes[name] = (_sent() - before) / repeats / steps
    return [rates, sizes]


def _sent() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], Path(sys.argv[2]))))
