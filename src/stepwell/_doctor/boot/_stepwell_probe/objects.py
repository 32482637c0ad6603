"""Looks into the job's objects without running any of their code."""

import collections
import functools
import gc
import itertools
import sys
import types
from collections.abc import Iterable
from typing import Any

CONTAINERS = (list, dict, set, collections.deque, tuple)
_BUFFERS = {"builtins.bytes", "builtins.bytearray", "builtins.str", "array.array", "_io.BytesIO"}
_HANDLES = {"_IOBase", "socket", "mmap", "memmap", "Thread", "BaseProcess", "Popen", "_ConnectionBase", "SharedMemory"}
_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType)
_CACHE = type(functools.lru_cache(len))
GROWING = frozenset(map(id, (*CONTAINERS[:4], _CACHE, collections.defaultdict, collections.OrderedDict)))
MAX_GRAPH = 10_000


def name_of(kind: type) -> str:
    return str(vars(type)["__name__"].__get__(kind))


class Layout:
    """What can be read of a type's instances."""

    def __init__(self, kind: type) -> None:
        bases = vars(type)["__mro__"].__get__(kind)
        spaces = [vars(type)["__dict__"].__get__(base) for base in bases]
        names = {f"{vars(type)['__module__'].__get__(base)}.{name_of(base)}": base for base in bases}
        self.container: Any = next((base for base in bases if any(base is each for each in CONTAINERS)), None)
        self.buffer: Any = next((names[name] for name in _BUFFERS & names.keys()), None)
        self.array: Any = names.get("numpy.ndarray")
        self.tensor = name_of(kind) in ("Tensor", "Parameter") and "torch.Tensor" in names
        self.jax = name_of(kind) == "ArrayImpl"
        self.handle = any(name_of(base) in _HANDLES for base in bases)
        self.samples = any("sample" in space for space in spaces)
        raw = (types.GetSetDescriptorType, types.MemberDescriptorType)
        found = next((space["__dict__"] for space in spaces if "__dict__" in space), None)
        self.namespace: Any = found if type(found) in raw else None
        slotted = [space for space in spaces if "__slots__" in space]
        self.slots = [item for space in slotted for item in list(space.items()) if type(item[1]) is raw[1]]


_layouts: dict[int, tuple[type, Layout]] = {}


def layout(value: object) -> Layout:
    kind = type(value)
    if id(kind) not in _layouts:
        _layouts[id(kind)] = (kind, Layout(kind))
    return _layouts[id(kind)][1]


def forget() -> None:
    _layouts.clear()


def attributes(value: Any) -> list[tuple[Any, Any]]:
    if type(value) is types.FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        arguments = value.__code__.co_varnames[: value.__code__.co_argcount]
        defaults = zip(arguments[::-1], (value.__defaults__ or ())[::-1], strict=False)
        return [*defaults, *((name, inner) for name, cell in cells for inner in gc.get_referents(cell))]
    if type(value) is types.MethodType:
        return [("__self__", value.__self__)]
    shape = layout(value)
    found = list(shape.namespace.__get__(value).copy().items()) if shape.namespace else []
    for name, slot in shape.slots:
        try:
            found.append((name, slot.__get__(value)))
        except AttributeError:
            continue
    return found


def length(value: Any) -> tuple[int, int | None] | None:
    """How many items a container holds, and the most that it can."""
    if type(value) is _CACHE:
        info = value.cache_info()
        return info.currsize, info.maxsize
    kind = layout(value).container
    if kind is None:
        return None
    count = kind.__len__(value)
    if kind is list and count > 100 and list.__getitem__(value, -1) is None:
        return _filled(value, count), count
    return count, collections.deque.maxlen.__get__(value) if kind is collections.deque else None


def _filled(slots: list[Any], high: int) -> int:
    """Where the None begin, in a list made as `[None] * capacity`."""
    low = 0
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if list.__getitem__(slots, middle) is None else (middle + 1, high)
    return low


def items(value: Any, count: int, newest: bool = False) -> list[Any]:
    """Some of a container's items. They are taken in one C call, which the job can't interrupt with a change."""
    if type(value) is _CACHE:
        inner = [each for each in gc.get_referents(value) if type(each) is dict and "__wrapped__" not in each]
        results = [each for each in gc.get_referents(value)[: 3 * count] if not issubclass(type(each), _SHARED)]
        return items(inner[0], count, newest) if inner and value.cache_info().maxsize is None else results[:count]
    kind = layout(value).container
    if kind is list or kind is tuple:
        end = (length(value) or (0,))[0] if newest else count
        return list(kind.__getitem__(value, slice(max(end - count, 0), end)))
    walk = reversed if newest and kind is not set else iter
    source: Any = dict.values(value) if kind is dict else value
    starts: Any = map(walk if kind is dict else getattr(kind, f"__{walk.__name__}__"), [source])
    return list(itertools.islice(itertools.chain.from_iterable(starts), count))


def raw_bytes(value: Any) -> int | None:
    """The size of an array, a tensor or a string."""
    shape = layout(value)
    if shape.array:
        return int(shape.array.nbytes.__get__(value))
    if shape.tensor:
        return int(value.untyped_storage().nbytes()) if value.is_cpu and not value.is_sparse else 0
    if shape.jax:
        return int(value.nbytes)
    return int(shape.buffer.__sizeof__(value)) if shape.buffer else None


def graph_nodes(tensor: Any) -> int:
    seen: set[object] = set()
    pending = [tensor.grad_fn]
    while pending and len(seen) < MAX_GRAPH:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return len(seen)


def weigh(values: Iterable[Any], known: set[int]) -> tuple[float, set[str]]:
    """The bytes that these hold, apart from the `known` objects, and which of "graph" and "handle" are among them."""
    marks: set[str] = set()
    total, seen = 0.0, set(known)
    pending = collections.deque((value, 1.0) for value in values)
    while pending and len(seen) < len(known) + 5_000:
        value, weight = pending.popleft()
        if id(value) in seen or issubclass(type(value), _SHARED):
            continue
        seen.add(id(value))
        size, inner = _parts(value, marks)
        total += weight * size
        scale = max(1.0, (length(value) or (0,))[0] / 64)
        pending += [(each, weight * scale) for each in inner]
    return total, marks


def _parts(value: Any, marks: set[str]) -> tuple[int, list[Any]]:
    shape = layout(value)
    if shape.handle or (shape.tensor and value.is_cpu and not value.is_sparse and value.is_shared()):
        marks.add("handle")
    if shape.tensor and value.grad_fn is not None:
        marks.add("graph")
    if shape.array and (base := shape.array.base.__get__(value)) is not None:
        return 112, [base]  # A view keeps all of its base alive.
    if shape.array and shape.array.dtype.__get__(value).kind == "O":
        # As a vector env batches what is in `info`.
        return raw_bytes(value) or 0, list(itertools.islice(shape.array.flat.__get__(value), 64))
    if (size := raw_bytes(value)) is not None:
        return size + 112 * (shape.buffer is None), []
    if shape.container:
        keys = list(itertools.islice(dict.keys(value), 64)) if shape.container is dict else []
        return shape.container.__sizeof__(value) + 16, items(value, 64) + keys
    if type(value) is types.FrameType:
        return sys.getsizeof(value), [each for each in gc.get_referents(value) if type(each) is not type(value)]
    return type(value).__basicsize__ + 16, gc.get_referents(value)[:256]
