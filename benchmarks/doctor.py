"""What watching costs a job in which nothing grows."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.measure import Row

_ROUNDS = 7
# A worker for each core, so that the doctor's time has to come out of the job's. It prints its steps a second.
_JOB = """
import multiprocessing, os, time
import gymnasium

def play(seed):
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=seed)
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < 8:
        for step in range(1000):
            if any(env.step(step % 2)[2:4]):
                env.reset()
        steps += 1000
    return steps / elapsed

cores = len(os.sched_getaffinity(0))
with multiprocessing.get_context("fork").Pool(cores) as pool:
    print(sum(pool.map(play, range(cores))))
"""


def _rate(*prefix: str) -> float:
    return float(subprocess.run([*prefix, sys.executable, "-c", _JOB], capture_output=True, check=True).stdout)


def run() -> Iterator[Row]:
    doctor = (sys.executable, "-m", "stepwell", "doctor", "--")
    turns = [(_rate(*doctor), _rate()) for _ in range(_ROUNDS)]
    print("  watched over alone, each round: " + ", ".join(f"{ours / alone:.3f}" for ours, alone in turns), flush=True)
    watched, alone = map(statistics.median, zip(*turns, strict=True))
    yield Row("CartPole on every core, under `stepwell doctor`", watched, "alone", alone, 1 / 1.02, "/s")
