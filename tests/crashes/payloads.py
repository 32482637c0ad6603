"""Steps that check themselves: every byte follows from the step's `tag`, and a stream's tags count up."""

import numpy as np
from support import films

from stepwell import Field

# One table for each way of storing a field. "text" is the largest by far, so it is what a disk budget evicts.
TABLES = {
    "frames": {"capacity": 90},
    "vectors": {"capacity": 200, "alpha": 0.6},
    "state": {
        "capacity": 70,
        "alpha": 1.0,
        "fields": {"state": Field((24,), "int64", mutable=True), "echo": Field((), "int64", mutable=True)},
    },
    "text": {"capacity": 10**6, "fields": {"points": Field((None, 2), "int32")}},
}
STREAM = 1 << 24  # tags for each stream


def _film():
    """A sprite that moves over a fixed background, with a cut to noise now and then."""
    rng = np.random.default_rng(0)
    film = np.tile(rng.integers(0, 256, (16, 16), np.uint8), (251, 1, 1))
    for index, frame in enumerate(film):
        frame[1 + index % 12 :][:3, index // 3 % 13 :][:, :3] = index
        frame[12:14] = index // 7
    film[::23] = rng.integers(0, 256, film[::23].shape, np.uint8)
    return film


_FILM = _film()
# It changes its kind every few frames, so that each codec has its turn.
_VIEWS = np.concatenate(
    [films.FILMS[name](9, 4, 32) for name in ("camera", "tiles", "render")] + [films.palette(9, 4, 32, 8)]
)


def _hash(tags, width=None):
    mixed = np.asarray(tags).astype(np.uint64)
    if width:
        mixed = mixed[:, None] * np.uint64(1009) + np.arange(width, dtype=np.uint64)
    mixed = mixed * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(24)).astype(np.int64)


def _stacks(tags):
    times = tags[:, None] + np.arange(4)
    stacks = _FILM[times % len(_FILM)]
    stacks[:, :, 0, :8] = times[..., None].view(np.uint8)
    return stacks


def terminated(tags):
    return _hash(tags) % 11 == 0


def mutable(tags, versions):
    """The mutable fields as an update to these versions leaves them."""
    versions = np.broadcast_to(versions, tags.shape).astype(np.int64)
    return {"state": _hash(tags * 7919 + versions, 24), "echo": versions}


def steps(name, tags):
    tags = np.asarray(tags, np.int64)
    ends = terminated(tags)
    columns = {"tag": tags, "reward": (tags % 16).astype(np.float32), "terminated": ends}
    later = np.where(ends, tags + STREAM // 2, tags + 1)
    if name == "frames":
        return columns | {"obs": _stacks(tags), "next_obs": _stacks(later), "view": _VIEWS[tags % len(_VIEWS)]}
    if name == "vectors":
        return columns | {"obs": _hash(tags, 5), "next_obs": _hash(later, 5)}
    if name == "state":
        return columns | mutable(tags, 0)
    points = _hash(tags, 8).astype(np.int32).reshape(-1, 4, 2)
    return columns | {
        "note": [f"{tag:x}é" * (tag * 37 % 300) for tag in tags.tolist()],
        "points": [rows[: tag % 5] for tag, rows in zip(tags.tolist(), points, strict=True)],
    }


def step(name, tag):
    return {field: column[0] for field, column in steps(name, [tag]).items()}


def verify(name, batch):
    """Asserts that each row of a flat batch is one whole step."""
    expected = steps(name, batch["tag"])
    if name == "state":
        expected |= mutable(batch["tag"], batch["echo"])
    assert batch.keys() == expected.keys()
    for field, column in expected.items():
        if field == "points":
            same = [rows.tobytes() for rows in column] == [rows.tobytes() for rows in batch[field]]
        else:
            same = column == batch[field] if field == "note" else np.array_equal(column, batch[field])
        assert same, f"table {name!r} served a wrong {field!r}"


def verify_windows(name, batch):
    """Asserts that each window holds whole, consecutive steps of one episode."""
    mask, tags = batch.mask, batch["tag"]
    real = mask.ravel().nonzero()[0]
    verify(
        name,
        {
            field: [value[i // mask.shape[1]][i % mask.shape[1]] for i in real] if type(value) is list else value[mask]
            for field, value in batch.items()
        },
    )
    joined = mask[:, 1:] & mask[:, :-1]
    assert (np.diff(tags)[joined] == 1).all(), f"table {name!r} spliced two streams"
    assert not batch["terminated"][:, :-1][joined].any(), f"table {name!r} ran past an episode's end"
