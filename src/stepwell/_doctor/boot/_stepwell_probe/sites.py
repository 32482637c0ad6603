"""Tells the user's code from libraries."""

import functools
import os
from collections.abc import Iterable, Iterator
from types import FrameType

_STANDARD = os.path.dirname(os.__file__) + os.sep
_PROBE = os.path.dirname(__file__) + os.sep
_INSTALLED = ("/site-packages/", "/dist-packages/", "/stepwell/_", "/stepwell/integrations/")
USER, LIBRARY, PYTHON, PROBE = range(4)


@functools.lru_cache(maxsize=8192)
def origin(filename: str) -> int:
    if filename.startswith(_PROBE):
        return PROBE
    if any(part in filename for part in _INSTALLED) or filename.endswith((".pyx", ".pxi")):
        return LIBRARY
    generated = filename.startswith("<") and filename not in ("<string>", "<stdin>")
    return PYTHON if generated or filename.startswith(_STANDARD) else USER


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def best(lines: Iterable[tuple[str, int]]) -> str | None:
    """Of a stack, innermost first: the user's first line, or else a library's. None for the probe's own work."""
    lines = list(lines)
    if not lines or any(origin(filename) == PROBE for filename, _ in lines):
        return None
    # "<string>" is the user's under `python -c`, but also what starts a spawned worker.
    filename, number = min(lines, key=lambda line: origin(line[0]) + 1.5 * line[0].startswith("<"))
    return f"{filename}:{number}"


def of_frame(frame: FrameType | None) -> str | None:
    lines = ((each.f_code.co_filename, each.f_lineno) for each in stack(frame))
    return best(line for line in lines if origin(line[0]) != PROBE)
