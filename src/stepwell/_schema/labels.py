"""An episode's labels: checking a user's, and spelling them as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell._errors import UsageError
from stepwell._schema.names import MAX_DEPTH

MAX_LABEL_BYTES = 64 << 10
_TIMES = (np.datetime64, np.timedelta64)

Labels = dict[str, Any]


def clean(labels: Any, where: str) -> Labels:
    """Plain Python values that JSON holds. A value of None stays."""
    if not isinstance(labels, Mapping):
        raise UsageError(f"{where}: expected the labels as a dict, such as {{'success': True}}, got {labels!r:.60}.")
    cleaned: Labels = _Cleaner(where).plain(labels, None, 0)
    to_text(cleaned, where)
    return cleaned


def to_text(labels: Labels, where: str) -> bytes:
    """The labels as JSON, without those whose value is None."""
    text = json.dumps({key: value for key, value in labels.items() if value is not None}, separators=(",", ":"))
    if len(text) > MAX_LABEL_BYTES:
        raise _too_large(where)
    return text.encode()


def from_text(text: bytes | str, where: str) -> Labels:
    try:
        labels = json.loads(text)
    except (ValueError, RecursionError):
        labels = None
    if not isinstance(labels, dict):
        raise UsageError(f"{where}: an episode's labels aren't a JSON object, but {text!r:.60}.")
    return labels


def checked_text(text: bytes | str, where: str) -> bytes:
    """Checks labels that came from a file as JSON, and returns them as `to_text` spells them."""
    return to_text(clean(from_text(text, where), where), where)


def _too_large(where: str) -> UsageError:
    return UsageError(
        f"{where}: an episode's labels are past the limit of {MAX_LABEL_BYTES >> 10} KiB of JSON. Use a field."
    )


class _Cleaner:
    """Turns labels into plain Python values. It raises as soon as they are sure to be past the limit of size."""

    def __init__(self, where: str) -> None:
        self._where, self._room = where, MAX_LABEL_BYTES

    def plain(self, value: Any, label: str | None, depth: int) -> Any:
        self._take(len(value) if isinstance(value, str) else 1)
        if depth > MAX_DEPTH:
            raise UsageError(f"{self._where}: label {label!r:.60} is past the limit of {MAX_DEPTH} levels.")
        if isinstance(value, str):
            return str.__str__(value)
        # `tolist` would turn some of NumPy's dates and durations into bare ints.
        if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, _TIMES):
            self._take(math.prod(value.shape) - 1)
            return self.plain(value.tolist(), label, depth + 1)
        if isinstance(value, Mapping):
            return {self._key(key): self.plain(part, label or key, depth + 1) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(part, label, depth + 1) for part in value]
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int) and value.bit_length() <= 1024:
            return int(value)
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        shown = "a huge integer" if isinstance(value, int) else f"{value!r:.60}"
        raise UsageError(
            f"{self._where}: label {label!r:.60} has {shown}, which JSON can't hold. "
            "Use text, finite numbers, booleans, lists and dicts."
        )

    def _key(self, key: Any) -> str:
        if not isinstance(key, str):
            raise UsageError(f"{self._where}: a label's key must be a str, got {key!r:.60}.")
        self._take(len(key))
        return str.__str__(key)

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _too_large(self._where)
