"""Tells the user's code from libraries."""

import functools
import os
import sys
import types
from _thread import get_ident
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

Line = tuple[str, int]
USER, LIBRARY, PYTHON, PROBE = range(4)
MAIN = ("__main__", "__mp_main__")
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PROBE = os.path.dirname(__file__) + os.sep
_INSTALLED = ("/site-packages/", "/dist-packages/", "/stepwell/_", "/stepwell/integrations/")
_NAMESPACE = vars(types.ModuleType)["__dict__"]
# cloudpickle gives this file name to the code that it carries, but keeps `__file__` among the code's globals.
_PICKLED = "<dynamic-code>"
_pickled_user_file = _PICKLED


@functools.lru_cache(maxsize=8192)
def origin(filename: str) -> int:
    if filename.startswith(_PROBE):
        return PROBE
    if any(part in filename for part in _INSTALLED) or filename.endswith((".pyx", ".pxi")):
        return LIBRARY
    generated = filename.startswith("<") and filename not in ("<string>", "<stdin>")
    return PYTHON if generated or filename.startswith(_STANDARD) else USER


def file_of(code: CodeType, namespace: dict[str, Any]) -> str:
    global _pickled_user_file
    if code.co_filename != _PICKLED:
        return code.co_filename
    filename = str(namespace.get("__file__", "<string>"))
    if origin(filename) == USER:
        _pickled_user_file = filename
    return filename


def line_of(frame: FrameType) -> Line:
    return file_of(frame.f_code, frame.f_globals), frame.f_lineno or 0


def unpickled(lines: Iterable[Line]) -> list[Line]:
    """For a stack that comes without its frames. Pickled code is taken to be of the last such file that was seen."""
    return [(_pickled_user_file if filename == _PICKLED else filename, number) for filename, number in lines]


def show(line: Line) -> str:
    return f"{line[0]}:{line[1]}"


def is_own(line: Line) -> bool:
    """ "<string>" is the user's under `python -c`, but also what starts a spawned worker."""
    if line[0] == "<string>":
        return sys.argv[:1] == ["-c"]
    return origin(line[0]) == USER


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first. In a forked worker it ends where the worker began, since the parent's frames never go on."""
    while frame is not None:
        yield frame
        if frame.f_code.co_name == "_bootstrap" and "multiprocessing" in frame.f_code.co_filename:
            return
        frame = frame.f_back


def tops() -> dict[int, FrameType]:
    """The innermost frame of each other thread. A frame that held itself would keep the job's objects in a cycle."""
    found = sys._current_frames()
    del found[get_ident()]
    return found


def frames() -> list[FrameType]:
    """Every frame of every other thread, innermost first."""
    return [frame for top in tops().values() for frame in stack(top)]


def main_frame() -> FrameType | None:
    """Without `threading`, the oldest thread's, which is the last that Python lists."""
    main, found = getattr(sys.modules.get("threading"), "main_thread", None), tops()
    return found.get(main().ident if main else 0) or next(reversed(found.values()), None)


def own_lines(frame: FrameType | None) -> list[Line]:
    return [line for line in map(line_of, stack(frame)) if is_own(line)]


def best(lines: Iterable[Line]) -> str | None:
    """Of a stack, innermost first: the user's first line, or else a library's. None for the probe's own work."""
    lines = list(lines)
    if not lines or any(origin(filename) == PROBE for filename, _ in lines):
        return None
    # Code without a file, such as "<string>", ranks after a library's line even if it is the user's.
    return show(min(lines, key=lambda line: origin(line[0]) + (1.5 if line[0].startswith("<") else 0)))


def of_frame(frame: FrameType | None) -> str | None:
    return best(line for line in map(line_of, stack(frame)) if origin(line[0]) != PROBE)


def own_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the globals of each of the user's modules."""
    for name, module in sys.modules.copy().items():
        namespace = _NAMESPACE.__get__(module) if issubclass(type(module), types.ModuleType) else {}
        path = namespace.get("__file__")
        if name in MAIN or (type(path) is str and origin(path) == USER):
            yield name, namespace
