"""Each codec's decoder on mutated bytes, which it gets before their checksum is known.

`make stress` runs this under AddressSanitizer and UBSan.
"""

import collections
import random
import signal

import numpy as np
import pytest
from crashes import processes
from crashes.mutating import mutate
from support import STRESS
from support.films import FILMS, STACKINGS, transitions

import stepwell
from stepwell import _native
from stepwell._tables import packing

pytestmark = pytest.mark.apart(sanitized=True)
# The mutations must get past the first checks, to those deep inside each decoder.
DEEP_ERRORS = {
    "a patch runs past its frame",
    "a patch runs out of bytes",
    "residuals run past their frame",
    "residuals have no prediction",
    "residuals run out of bytes",
    "a copy runs past its frame",
    "a copy comes from outside its frame",
    "a palette runs out of bytes",
    "a frame has an impossible shape",
    "a frame's checksum is wrong",
}


def messages(rng):
    for make in FILMS.values():
        for stacking in rng.sample(list(STACKINGS), 3):
            obs = transitions(make(7, rng.randrange(17, 30), rng.randrange(32, 50)), stacking)["obs"]
            yield packing.FramePacker(stepwell.Field(obs.shape[1:], obs.dtype)).pack([obs], np.arange(6))[0], obs


def record_edges(frames):
    """Trailers and headers lie here, which mutations at random places would seldom hit."""
    return [0, *(int.from_bytes(ref[:6].tobytes(), "little") for ref in frames.refs)]


def mutated(rng, frames):
    if rng.random() < 0.05:
        return frames._replace(
            refs=np.frombuffer(mutate(rng, frames.refs.tobytes()), np.uint8).reshape(frames.refs.shape)
        )
    records = bytearray(frames.records)
    at = rng.randrange(len(records)) if rng.random() < 0.4 else rng.choice(record_edges(frames))
    part = slice(max(0, at - (reach := rng.choice((3, 8, 100)))), at + reach)
    records[part] = mutate(rng, records[part])
    return frames._replace(records=bytes(records))


def outcome(frames, right, vector_unit):
    _native.use_vector_unit(vector_unit)
    values = np.zeros_like(right)
    try:
        packing.unpack(frames, values, frames.order)
    except stepwell.StepwellError as error:
        return next((known for known in DEEP_ERRORS if known in str(error)), "other errors")
    assert values.tobytes() == right.tobytes()
    return "unchanged"


def test_mutated_records_are_refused_or_come_back_right():
    rng, counts = random.Random(0), collections.Counter()
    originals = list(messages(rng))
    for _ in range(300_000 if STRESS else 15_000):
        frames, right = rng.choice(originals)
        frames = mutated(rng, frames)
        signal.alarm(60)  # ends a hang
        counts[result := outcome(frames, right, vector_unit=True)] += 1
        assert outcome(frames, right, vector_unit=False) == result
    processes.report("mutated records", counts)
    assert not DEEP_ERRORS - counts.keys()
