"""The check for an option that is on or off."""

import numbers
from typing import Any

from stepwell._errors import UsageError


def flag(value: Any, name: str) -> bool:
    """Takes None and numbers by their truth, but no text or container: `"false"` and `[False]` would be true."""
    if value is True or value is False:
        return value
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if plain is not None and not isinstance(plain, numbers.Real):
        raise UsageError(f"{name}: expected True or False, got {value!r:.60}.")
    return bool(plain)
