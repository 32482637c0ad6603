"""Checks for the options that several reading calls take."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from stepwell._errors import UsageError
from stepwell._read.request import MAX_OFFSETS, MAX_WINDOW, Offsets, Seed, Wanted
from stepwell._schema import arguments, names

Names = str | Sequence[str]

_MAX_SEED_PARTS = 64


def wanted(fields: Any) -> Wanted:
    return None if fields is None else names.as_names(fields, "fields")


def seed(value: Any) -> Seed | None:
    if value is None:
        return None
    parts = value if isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1 else [value]
    if not 0 < len(parts) <= _MAX_SEED_PARTS:
        raise UsageError(f"seed: expected an int, or a tuple of 1 to {_MAX_SEED_PARTS} of them, got {value!r:.60}.")
    try:
        return tuple(arguments.whole(part, "seed", 0, 2**128) for part in parts)
    except UsageError:
        raise UsageError(f"seed: expected an int from 0 to 2**128, or a tuple of them, got {value!r:.60}.") from None


def offsets(value: Any, clashes_with: str | None = None) -> Offsets | None:
    """`clashes_with` names another option that was given, and doesn't combine with them."""
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise UsageError(f"offsets: expected a dict such as {{'action': range(16)}}, got {value!r:.60}.")
    if clashes_with:
        raise UsageError(f"`offsets` doesn't combine with {clashes_with}. Name `reward` and `next_obs` in it instead.")
    return tuple((name, _distances(name, part)) for name, part in names.flatten(value, "offsets").items())


def _distances(name: str, value: Any) -> tuple[int, ...]:
    has_length = isinstance(value, Sized) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) == 1
    if not has_length or not 0 < len(value[: MAX_OFFSETS + 1] if isinstance(value, range) else value) <= MAX_OFFSETS:
        raise UsageError(
            f"offsets of {name!r}: expected a list of 1 to {MAX_OFFSETS:,} whole numbers, got {value!r:.60}."
        )
    is_clean = type(value) in (list, tuple, range) and all(type(each) is int for each in value)
    try:
        distances = tuple(value if is_clean else np.ravel(arguments.ids(value, name)).tolist())
    except UsageError:
        raise UsageError(f"offsets of {name!r}: expected whole numbers of steps, got {value!r:.60}.") from None
    if len(distances) != len(value) or max(map(abs, distances)) >= MAX_WINDOW:
        raise UsageError(
            f"offsets of {name!r}: expected a flat list of distances below {MAX_WINDOW:,}, got {value!r:.60}."
        )
    return distances
