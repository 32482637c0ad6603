"""Twenty times `ram` of sequences with wide recurrent state, and peak RSS inside the budget.

    ulimit -n 64; python examples/long_sequences.py

This is R2D2's traffic without its networks: 16 envs add steps with four states of 256 floats, while a
learner draws prioritized windows of 60 with a burn-in of 20, and writes priorities and states back.
It needs Linux, for the kernel's record of peak RSS.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import stepwell

ENVS, EPISODE, BATCH = 16, 230, 16
BURN_IN, LENGTH = 20, 60
STATE = (4, 256)
NOISE = np.random.default_rng(0).standard_normal((251, *STATE), np.float32)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ram-mb", type=int, default=32)
    parser.add_argument("--times", type=int, default=20, help="how many times `ram` to add")
    return parser.parse_args()


def memory(name: str) -> int:
    """Bytes: VmRSS is the RSS now, and VmHWM its peak."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])


def obs_of(ids: np.ndarray) -> np.ndarray:
    """Made-up values that follow from a step's id, so that any sample can be checked."""
    return NOISE[ids % len(NOISE), 0, :24]


def state_of(ids: np.ndarray, versions: np.ndarray) -> np.ndarray:
    return NOISE[(ids + versions[ids]) % len(NOISE)]


def count_wrong(batch: stepwell.Batch, versions: np.ndarray) -> int:
    """A window must hold consecutive steps of one env, zeros in its padding, and the state last written."""
    ids = batch.ids[:, BURN_IN, None] + ENVS * np.arange(-BURN_IN, LENGTH)
    real = ids // (ENVS * EPISODE) == ids[:, BURN_IN, None] // (ENVS * EPISODE)
    first = ids[np.arange(len(ids)), real.argmax(1)]
    wrong = (batch.mask != real).any(1) | (batch["obs"] != obs_of(ids) * real[..., None]).any((1, 2))
    return int((wrong | (batch["state"] != state_of(first, versions)).any((1, 2))).sum())


def main() -> None:
    args = parse_args()
    rng, ram = np.random.default_rng(args.seed), args.ram_mb * 10**6
    ticks = -(-args.times * ram // (ENVS * NOISE[0].nbytes))
    versions = np.full(ticks * ENVS, 0, np.uint8)  # how often each step's state has been written back
    seconds = np.full(ticks, 0.0)
    windows = wrong = rewritten = 0
    rss_before = memory("VmRSS")

    with stepwell.open(ram=ram, seed=args.seed) as store:
        fields = {"state": stepwell.Field(STATE, "float32", mutable=True)}
        replay = store.table("replay", capacity=1_000_000, alpha=0.9, fields=fields)
        for tick in range(ticks):
            ids = np.arange(tick * ENVS, (tick + 1) * ENVS)
            steps = {"obs": obs_of(ids), "next_obs": obs_of(ids + ENVS), "state": state_of(ids, versions)}
            steps |= {"reward": rng.random(ENVS), "truncated": np.full(ENVS, tick % EPISODE == EPISODE - 1)}
            start = time.perf_counter()
            replay.add_batch(steps)
            seconds[tick] = time.perf_counter() - start

            if tick >= BURN_IN + LENGTH and tick % 8 == 0:
                batch = replay.sample_sequences(BATCH, LENGTH, burn_in=BURN_IN, stride=20, first_only="state")
                windows, wrong = windows + BATCH, wrong + count_wrong(batch, versions)
                rewritten += int(np.count_nonzero(versions[batch.ids[:, 0]][batch.mask[:, 0]]))
                anchors = batch.ids[:, BURN_IN]
                versions[anchors] += 1
                replay.update(anchors, {"state": state_of(anchors, versions)})
                priorities = rng.random(len(NOISE))[anchors % len(NOISE)]
                replay.set_priorities(batch, priorities)
                wrong += int((~np.isclose(replay.priorities(anchors), priorities)).sum())
        usage = store.usage()

    peak_rise = memory("VmHWM") - rss_before
    early, late = (ENVS / np.median(tenth) for tenth in np.array_split(seconds, 10)[::9])
    print(f"added {usage.steps:,} steps, {usage.raw_bytes / 1e6:,.0f} MB, with ram={args.ram_mb}MB")
    print(f"peak RSS rose by {peak_rise / 1e6:.1f} MB, this script's own arrays included")
    print(f"median steps added a second: {early:,.0f} in the first tenth, {late:,.0f} in the last")
    print(f"checked {windows:,} windows, {rewritten:,} of them starting from a rewritten state: {wrong} wrong")
    summary = {"raw_bytes": usage.raw_bytes, "ram_budget": ram, "peak_rise": peak_rise}
    print(json.dumps(summary | {"windows": windows, "rewritten": rewritten, "wrong": wrong}))


if __name__ == "__main__":
    main()
