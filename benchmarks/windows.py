"""Priorities and sequences."""

from collections.abc import Iterator

import cpprb
import numpy as np
import torch
from torchrl.data import PrioritizedSampler, PrioritizedSliceSampler, SliceSampler

from benchmarks import data
from benchmarks.buffers import Cpprb, SheepRL, Stepwell, TorchRL
from benchmarks.measure import Row, in_turns, means, scratch


def priorities() -> Iterator[Row]:
    steps, size = data.vectors(1_000_000), 1_000_000
    errors = np.random.default_rng(0).exponential(size=256)
    theirs = Cpprb(steps, size, kind=cpprb.PrioritizedReplayBuffer).fill([steps]).buffer
    torchrl = TorchRL(size, sampler=PrioritizedSampler(size, 0.6, 0.4)).fill([steps]).buffer
    with scratch() as folder:
        ours = Stepwell(folder, size, alpha=0.6).fill([steps])
        calls = {
            "Stepwell": lambda: ours.buffer.set_priorities(ours.buffer.sample(256), errors),
            "cpprb": lambda: theirs.update_priorities(theirs.sample(256)["indexes"], errors),
            "TorchRL": lambda: torchrl.update_priority(
                torchrl.sample(256, return_info=True)[1]["index"], torch.from_numpy(errors).float()
            ),
        }
        with ours.store:
            yield Row.against_best("Prioritized sample 256 and update", in_turns(calls, 100, rounds=30), 2)


def _slices(steps: data.Step) -> data.Step:
    return steps | {"done": steps["terminated"] | steps["truncated"]}


def _sequences(game: str) -> dict[str, float]:
    recording = data.atari(game)
    size = len(recording)
    sheeprl = SheepRL(size, "SequentialReplayBuffer").fill(recording.chunks(size)).buffer
    torchrl = TorchRL(size, sampler=SliceSampler(slice_len=64, end_key="done"))
    torchrl.fill(map(_slices, recording.chunks(size)))
    with scratch() as folder:
        ours = Stepwell(folder, size).fill(recording.chunks(size))
        calls = {
            "Stepwell": lambda: ours.buffer.sample_sequences(16, 64, pad=False),
            "SheepRL": lambda: sheeprl.sample(16, sequence_length=64),
            "TorchRL `SliceSampler`": lambda: torchrl.sample(16 * 64),
        }
        with ours.store:
            return in_turns(calls, 4, rounds=9)


def sequences() -> Iterator[Row]:
    yield Row.against_best("Sample 16 sequences of 64, pixels", means(map(_sequences, data.FIVE_GAMES)), 1.5)

    steps, size = data.vectors(1_000_000), 1_000_000
    errors = np.random.default_rng(0).exponential(size=64)
    # TorchRL has no stride, and takes a priority for each step of a slice.
    each_step = torch.from_numpy(errors.repeat(80)).float()
    sampler = PrioritizedSliceSampler(size, 0.6, 0.4, slice_len=80, end_key="done")
    theirs = TorchRL(size, sampler=sampler).fill([_slices(steps)]).buffer
    with scratch() as folder:
        ours = Stepwell(folder, size, alpha=0.6).fill([steps])
        table = ours.buffer
        calls = {
            "Stepwell": lambda: table.set_priorities(table.sample_sequences(64, 80, stride=40, pad=False), errors),
            "TorchRL `PrioritizedSliceSampler`": lambda: theirs.update_priority(
                theirs.sample(64 * 80, return_info=True)[1]["index"], each_step
            ),
        }
        with ours.store:
            yield Row.against_best("Prioritized sequences, 64 of 80, and update", in_turns(calls, 5), 2)
