"""Finds the containers that grow, by walking from the job's variables.

The garbage collector can't list them: it tracks neither arrays nor dicts that hold only arrays.
"""

import collections
import contextlib
import re
import sys
import types
from collections.abc import Iterator
from time import thread_time
from typing import Any, NamedTuple

from . import objects, sites, tracing

_MAX_OBJECTS, _MAX_SECONDS, _SAMPLE = 60_000, 0.25, 32
_PLAIN = frozenset(map(id, (int, float, bool, type(None), types.BuiltinFunctionType, types.CodeType, property)))
_BUFFER = re.compile("buffer|replay|memory|cache|queue|storage|ring$", re.IGNORECASE)
_CAPACITY = re.compile("_*(capacity|max_?(len|length|size|items|entries)|(buffer|memory|mem)_(size|limit)|size|limit)")


class Entry(NamedTuple):
    name: str
    value: Any
    # How many like it this one stands for, where only a sample of their parent's items was visited.
    weight: float
    capacity: int | None
    unit: str = ""
    size: int = 0


Key = tuple[int, object]
Census = dict[Key, Entry]


def census() -> Census:
    """Each sized object by its place, so that an array replaced by a longer one counts as grown."""
    found: Census = {}
    seen: set[int] = set()
    deadline = thread_time() + _MAX_SECONDS
    for roots in _roots():
        pending = collections.deque(roots)
        while pending and len(seen) < _MAX_OBJECTS and thread_time() < deadline:
            key, entry = pending.popleft()
            if id(entry.value) not in seen:
                seen.add(id(entry.value))
                with contextlib.suppress(Exception):
                    if sized := _measure(entry):
                        found[key] = sized
                    pending += _children(entry)
    return found


def counts(found: Census) -> dict[Key, int]:
    """All that is kept between censuses: the probe must not keep the job's objects alive."""
    return {key: entry.size for key, entry in found.items()}


def grown(before: dict[Key, int], now: Census, seconds: float) -> list[dict[str, Any]]:
    """What has grown, by name, with the most bytes first."""
    risen = [
        (key, entry)
        for key, entry in now.items()
        if entry.size > before.get(key, entry.size) or (entry.unit == "nodes" and entry.size == objects.MAX_GRAPH)
    ]
    known = {id(entry.value) for _, entry in risen}
    named: dict[str, dict[str, Any]] = {}
    for key, entry in sorted(risen, key=lambda pair: pair[1].size, reverse=True)[:100]:
        added = max(entry.size - before.get(key, 0), 1)
        each, marks = describe(entry, added, known)
        facts = {"name": entry.name, "key": key, "unit": entry.unit, "count": entry.size, "capacity": entry.capacity}
        holder = named.setdefault(entry.name, facts | {"rate": added / seconds, "bytes_rate": 0.0, "marks": marks})
        holder["bytes_rate"] += each * added * entry.weight / seconds
    return sorted(named.values(), key=lambda holder: (not holder["marks"], -holder["bytes_rate"]))[:12]


def describe(entry: Entry, added: int, known: set[int]) -> tuple[float, list[str]]:
    """The bytes of each new item, and the marks of `objects.weigh`."""
    if entry.unit != "items":
        return (1.0, []) if entry.unit == "bytes" else (0.0, ["graph"])
    try:
        newest = objects.items(entry.value, min(added, _SAMPLE), newest=True)
        size, marks = objects.weigh(newest, known)
    except Exception:
        return 8.0, []
    slot = 8 if objects.layout(entry.value).container in (list, tuple, collections.deque) else 80
    return size / max(len(newest), 1) + slot, sorted(marks)


def _measure(entry: Entry) -> Entry | None:
    value = entry.value
    if sized := objects.length(value):
        capacity = sized[1] or (entry.capacity if entry.capacity and sized[0] <= entry.capacity else None)
        return entry._replace(unit="items", size=sized[0], capacity=capacity)
    if objects.layout(value).tensor and value.grad_fn is not None and entry.weight == 1 and "[" not in entry.name:
        return entry._replace(unit="nodes", size=objects.graph_nodes(value), capacity=None)
    size = objects.raw_bytes(value)
    return entry._replace(unit="bytes", size=size, capacity=None) if size and size > 4096 else None


def _children(entry: Entry) -> Iterator[tuple[Key, Entry]]:
    value, shape = entry.value, objects.layout(entry.value)
    if shape.container:
        count = shape.container.__len__(value)
        sample = objects.items(value, _SAMPLE)
        for index, item in enumerate(sample):
            # Of the arrays in a container, it is the number that matters.
            if id(type(item)) not in _PLAIN and (count <= _SAMPLE or objects.raw_bytes(item) is None):
                weight = entry.weight * max(count / len(sample), 1)
                yield (id(value), index), Entry(entry.name, item, weight, entry.capacity)
    if issubclass(type(value), types.ModuleType) or shape.tensor or shape.array:
        return
    is_class = issubclass(type(value), type)
    owner = value.__name__ if type(value) is types.FunctionType else objects.name_of(value if is_class else type(value))
    attributes = objects.attributes(value)
    is_buffer = shape.samples or _BUFFER.search(owner)
    sizes = [size for name, size in attributes if is_buffer and type(size) is int and _CAPACITY.fullmatch(str(name))]
    # `Trainer.queue` says more than `Queue.queue`.
    standard = str(type(value).__module__).partition(".")[0] in sys.stdlib_module_names - {"builtins"}
    prefix = entry.name if standard and not is_class else owner
    yield from _named(id(value), f"{prefix}.", attributes, entry.weight, max(sizes, default=0) or None)


def _named(
    owner: int, prefix: str, pairs: list[tuple[Any, Any]], weight: float = 1.0, capacity: int | None = None
) -> Iterator[tuple[Key, Entry]]:
    for name, value in pairs:
        if type(name) is str and id(type(value)) not in _PLAIN and not (name.startswith("__") and name != "__self__"):
            yield (owner, name), Entry(prefix + name, value, weight, capacity)


def _roots() -> Iterator[list[tuple[Key, Entry]]]:
    """The user's variables; then, as far as the budget reaches, those of libraries."""
    frames = tracing.frames()
    traced = any(frame.f_trace or frame.f_code.co_name in ("_on_call", "_adopt") for frame in frames)
    modules = [(name, objects.attributes(module)) for name, module in list(sys.modules.items()) if module is not None]
    for wanted in ((sites.USER,), (sites.LIBRARY, sites.PYTHON)):
        roots: list[tuple[Key, Entry]] = []
        for name, pairs in modules:
            path = next((value for key, value in pairs if key == "__file__"), None)
            is_main = name in ("__main__", "__mp_main__")
            if (sites.USER if is_main else sites.origin(path) if type(path) is str else sites.PROBE) in wanted:
                roots += _named(hash(name), "" if is_main else f"{name}.", _data_first(pairs, wanted))
        running = [frame for frame in frames if sites.origin(frame.f_code.co_filename) in wanted]
        for frame in running:
            if frame.f_code.co_flags & 1:  # CO_OPTIMIZED: a function, not a module or a class body.
                roots[:0] = _named(id(frame.f_code), f"{frame.f_code.co_name}.", _variables(frame, traced))
        yield roots


def _data_first(pairs: list[tuple[Any, Any]], wanted: tuple[int, ...]) -> list[tuple[Any, Any]]:
    """A library has too many functions and classes to visit."""
    if sites.USER in wanted:
        return pairs
    return [pair for pair in pairs if not issubclass(type(pair[1]), type | types.FunctionType | types.ModuleType)]


def _variables(frame: types.FrameType, traced: bool) -> list[tuple[str, Any]]:
    copy = frame.f_locals
    pairs = list(copy.items())
    # Before Python 3.13 the frame keeps that copy, and with it old values. Emptying it is safe unless a tracer is
    # about to write it back, or the job holds it as `locals()`.
    if type(copy) is dict and not traced and sys.getrefcount(copy) == 3:
        code = frame.f_code
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            copy.pop(name, None)
    return pairs
