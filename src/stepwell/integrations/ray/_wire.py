"""Packs columns of steps for another node: each distinct frame once, and then LZ4. Knows nothing of Ray."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import lz4.block  # type: ignore[import-untyped]
import numpy as np

from stepwell._schema.convert import Array
from stepwell._schema.field import Field, fixed_size
from stepwell._schema.stacks import stacks
from stepwell.integrations.ray import _spares

# For a smaller value, packing costs more than it saves.
_MIN_VALUE = 1024
# Frames are compressed in blocks that stay in the cache.
_BLOCK = 96 << 10
_RETRY_EVERY, _MAX_SHIFT = 1024, 3


class Pool(NamedTuple):
    """Distinct frames. A value is seen as `[any, frames, run]` bytes, as in the store."""

    blocks: list[bytes]
    size: int  # of a frame
    run: int


class Framed(NamedTuple):
    pool: Pool
    places: Array  # [..., frames]
    field: Field


Column = Array | list[Any] | Framed


class Packer:
    """Remembers how each field is stacked. A wrong guess costs bytes, never a wrong value."""

    def __init__(self) -> None:
        self._stacks: dict[str, tuple[int, tuple[int, int]]] = {}

    def pack(
        self, columns: Mapping[str, Any], fields: Mapping[str, Field], probe: Any = slice(-4, None)
    ) -> dict[str, Column]:
        """Columns may have several leading axes. `probe` picks a few values that follow each other in a stream."""
        packed: dict[str, Column] = dict(columns)
        for name in sorted(columns, key=len):
            field, later = fields[name], f"next_{name}"
            if (size := fixed_size(field)) < _MIN_VALUE or isinstance(packed[name], Framed):
                continue
            alike = later in columns and (fields[later].shape, fields[later].dtype) == (field.shape, field.dtype)
            names = [name, later] if alike else [name]
            values = [np.ascontiguousarray(columns[part]).view(np.uint8).reshape(-1, size) for part in names]
            count, run = self._stack(name, field, values, probe)
            frames, places = _distinct([_split(part, count, run) for part in values])
            step = max(1, _BLOCK * count // size)
            blocks = [lz4.block.compress(b"".join(frames[at : at + step])) for at in range(0, len(frames), step)]
            pool = Pool(blocks, size // count, run)
            for part, own in zip(names, places, strict=True):
                leading = columns[part].shape[: -len(field.shape)]
                packed[part] = Framed(pool, own.reshape(*leading, count), fields[part])
        return packed

    def _stack(self, name: str, field: Field, values: list[Array], probe: Any) -> tuple[int, int]:
        """Until it has found a stack, it tries every way, ever more rarely."""
        calls, best = self._stacks.get(name, (0, (1, values[0].shape[1])))
        if (best[0] == 1 and not calls & (calls - 1)) or not calls % _RETRY_EVERY:
            paired = len(values) == 2 and len(values[0]) == len(values[1])
            few = values[0][probe]
            before, after = (few, values[1][probe]) if paired else (few[:-1], few[1:])
            moved = (before != after).any(1)
            shares = {way: _shared(before[moved], after[moved], *way) for way in stacks(field)}
            best = max(filter(shares.get, shares), key=lambda way: (shares[way], -way[0]), default=best)
        self._stacks[name] = calls + 1, best
        return best


def unpack(parts: Sequence[tuple[Mapping[str, Column], Array]], count: int) -> dict[str, Any]:
    """Columns of `count` rows that share no memory with the parts. Each part says where its first rows go."""
    columns: dict[str, Any] = {}
    for packed, rows in parts:
        frames: dict[int, list[Array]] = {}
        for name, column in packed.items():
            if name not in columns:
                columns[name] = _empty(column, count)
            if isinstance(column, Framed):
                if id(column.pool) not in frames:
                    frames[id(column.pool)] = _frames(column.pool)
                _join(column, frames[id(column.pool)], columns[name], rows)
            elif isinstance(column, list):
                for row, value in zip(rows.tolist(), column, strict=False):
                    columns[name][row] = _own(value)
            else:
                columns[name][rows] = column[: len(rows)]
    return columns


def _shared(before: Array, after: Array, count: int, run: int) -> float:
    """The largest share of frames that a later value has taken over from its earlier one, by moving them along."""
    shape = (len(before), before.shape[1] // (count * run), count, run)
    one, other = before.reshape(shape), after.reshape(shape)
    for shift in range(1, min(count, _MAX_SHIFT + 1)):
        for old, new in (one, other), (other, one):
            if any(a[:, shift:].tobytes() == b[:, :-shift].tobytes() for a, b in zip(old, new, strict=True)):
                return 1 - shift / count
    return 0


def _runs(values: Array, count: int, run: int) -> Array:
    """`[values, frames, any]`, with a run as one item, so that NumPy's inner loop is a long one."""
    items = values.view(f"u{run}" if run in (1, 2, 4, 8) else f"V{run}")
    return items.reshape(len(values), -1, count).transpose(0, 2, 1)


def _split(values: Array, count: int, run: int) -> Array:
    """A row for each frame."""
    frames = _runs(values, count, run)
    if not frames.flags.c_contiguous:
        frames, mixed = _spares.empty(frames.shape, frames.dtype), frames
        frames[...] = mixed
    return frames.reshape(len(values) * count, -1).view(np.uint8)


def _distinct(groups: list[Array]) -> tuple[list[bytes], list[Array]]:
    """The distinct frames in the order of their coming, and for each group its frames' places among them."""
    pool: list[bytes] = []
    known: dict[int, int] = {}
    places = []
    for group in groups:
        words, own = group[:, : group.shape[1] // 8 * 8].view(np.uint64), []
        for mark, frame in zip(np.einsum("ij,j->i", words, _factors(words.shape[1])).tolist(), group, strict=True):
            place, data = known.get(mark), frame.tobytes()
            # Equal fingerprints only suggest equal bytes.
            if place is None or pool[place] != data:
                place = known[mark] = len(pool)
                pool.append(data)
            own.append(place)
        places.append(np.array(own, np.min_scalar_type(len(pool))))
    return pool, places


@functools.lru_cache(16)
def _factors(count: int) -> Array:
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)


def _empty(column: Column, count: int) -> Any:
    if isinstance(column, Framed):
        return _spares.empty((count, *column.places.shape[1:-1], *column.field.shape), column.field.dtype)  # type: ignore[arg-type]
    return [None] * count if isinstance(column, list) else _spares.empty((count, *column.shape[1:]), column.dtype)


def _frames(pool: Pool) -> list[Array]:
    blocks = (np.frombuffer(lz4.block.decompress(block), np.uint8).reshape(-1, pool.size) for block in pool.blocks)
    return [frame for block in blocks for frame in _runs(block, 1, pool.run)[:, 0]]


def _join(column: Framed, frames: list[Array], out: Array, rows: Array) -> None:
    count, (_, size, run) = column.places.shape[-1], column.pool
    each = column.places[0].size // count
    values = _runs(out.view(np.uint8).reshape(-1, size * count), count, run)
    targets = (rows[:, None] * each + np.arange(each)).reshape(-1).tolist()
    for target, places in zip(targets, column.places.reshape(-1, count).tolist(), strict=False):
        for index, place in enumerate(places):
            values[target, index] = frames[place]


def _own(value: Any) -> Any:
    """Ray's arrays are read-only views of its object store, and would pin it."""
    if isinstance(value, list):
        return [_own(part) for part in value]
    return value.copy() if isinstance(value, np.ndarray) else value
