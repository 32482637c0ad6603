"""Sizes as people write them."""

import numbers
import re
from fractions import Fraction

from stepwell._errors import UsageError

_SIZE = re.compile(r"(\d{1,20}\.?\d{0,20}|\.\d{1,20})(e\d{1,2})?\s*(?:([kmgt])(i?b|i)?|b|bytes)?")
_MAX_SIZE = 2**60


def parse_size(size: object, name: str) -> int:
    """Bytes. `GB` is 10**9; `GiB` is 2**30, and so is a bare `g`, as for Slurm and Docker."""
    value: float | Fraction = 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip().lower().replace("_", ""))):
        number, exponent, prefix, suffix = match.groups("")
        power = "kmgt".index(prefix) + 1 if prefix else 0
        value = Fraction(number + exponent) * (1000 if suffix == "b" else 1024) ** power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        value = int(size) if isinstance(size, numbers.Integral) else float(size)
    if not 1 <= value <= _MAX_SIZE:
        raise UsageError(
            f"{name}: expected a positive size such as 500_000_000, '512MB' or '1.5 GiB', got {size!r:.60}."
        )
    return int(value)


def show_size(size: float) -> str:
    power = next((power for power in (4, 3, 2, 1) if size >= 999.5 * 1000 ** (power - 1)), 0)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
