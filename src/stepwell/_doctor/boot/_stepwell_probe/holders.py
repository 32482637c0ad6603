"""Finds the containers that grow, by walking from the job's variables.

The garbage collector can't list them: it tracks neither arrays nor dicts that hold only arrays.
"""

import collections
import contextlib
import re
import sys
import types
from collections.abc import Iterable, Iterator
from time import thread_time
from typing import Any, NamedTuple

from . import objects, sites, tracing, variables

_MAX_OBJECTS, _MAX_SECONDS, _SAMPLE = 12_000, 0.5, 32
_MAIN = ("__main__", "__mp_main__")
_FUNCTION = 1  # CO_OPTIMIZED
_NAMESPACE = vars(types.ModuleType)["__dict__"]
_PLAIN = frozenset(map(id, (int, float, bool, type(None), types.BuiltinFunctionType, types.CodeType, property)))
_BUFFER = re.compile("buffer|replay|memory|cache|queue|storage|ring$", re.IGNORECASE)
_CAPACITY = re.compile("_*(capacity|max_?(len|length|size|items|entries)|(buffer|memory|mem)_(size|limit)|size|limit)")


class Entry(NamedTuple):
    name: str
    value: Any
    # How many like it this one stands for, where only a sample of their parent's items was visited.
    # With 0, what it holds isn't visited.
    weight: float
    capacity: int | None
    unit: str = ""
    size: int = 0


Key = tuple[int, object]
Census = dict[Key, Entry]


def census(ended: Iterable[types.FrameType] = ()) -> Census:
    """Each sized object by its place, so that an array replaced by a longer one counts as grown.

    `ended` are frames that no longer run, as in a traceback.
    """
    found: Census = {}
    seen: set[int] = set()
    deadline = thread_time() + _MAX_SECONDS
    # The user's variables come first; then, as far as the budget reaches, those of libraries.
    for roots, budget in ((_user_roots(ended), _MAX_OBJECTS), (_library_roots(), _MAX_OBJECTS // 4)):
        pending, budget = collections.deque(roots), budget + len(seen)
        while pending and len(seen) < budget and thread_time() < deadline:
            key, entry = pending.popleft()
            if id(entry.value) not in seen:
                seen.add(id(entry.value))
                with contextlib.suppress(Exception):
                    if sized := _measure(entry):
                        found[key] = sized
                    pending += _children(entry) if len(seen) + len(pending) < budget else ()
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
        holder["bytes_rate"] += each * added * max(entry.weight, 1) / seconds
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
    # A hash table has room to spare, and keys.
    slot = 8 if objects.layout(entry.value).container in (list, tuple, collections.deque) else 140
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
    if not entry.weight:
        return
    if shape.container:
        count = shape.container.__len__(value)
        sample = objects.items(value, _SAMPLE if count <= 4 * _SAMPLE else 4)
        # Of the arrays in a long container it is the number that matters, and in a deque they change places.
        has_places = count <= _SAMPLE and shape.container is not collections.deque
        for index, item in enumerate(sample):
            if id(type(item)) not in _PLAIN and (has_places or objects.raw_bytes(item) is None):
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


def _user_roots(ended: Iterable[types.FrameType]) -> Iterator[tuple[Key, Entry]]:
    yield from _variables(sites.USER, ended)
    for name, space in _modules(sites.USER):
        yield from _named(hash(name), "" if name in _MAIN else f"{name}.", list(space.items()))


def _library_roots() -> Iterator[tuple[Key, Entry]]:
    """Of a library's globals there are too many to visit: only its long containers are."""
    yield from _variables(sites.LIBRARY)
    for name, space in _modules(sites.LIBRARY):
        pairs = [pair for pair in space.items() if id(type(pair[1])) in objects.GROWING]
        long = [pair for pair in pairs if (objects.length(pair[1]) or (0,))[0] > 20]
        yield from _named(hash(name), f"{name}.", long, weight=0)


def _modules(origin: int) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in sys.modules.copy().items():
        space = _NAMESPACE.__get__(module) if issubclass(type(module), types.ModuleType) else {}
        path = space.get("__file__")
        if (sites.USER if name in _MAIN else sites.origin(path) if type(path) is str else None) == origin:
            yield name, space.copy()


def _variables(origin: int, ended: Iterable[types.FrameType] = ()) -> Iterator[tuple[Key, Entry]]:
    for frame in (*ended, *tracing.frames()):
        code = frame.f_code
        if sites.origin(code.co_filename) == origin and code.co_flags & _FUNCTION:
            yield from _named(id(code), f"{code.co_name}.", variables.of(frame))
