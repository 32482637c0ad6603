"""Where a table keeps each of its fields. It follows from the fields alone, so it is never stored."""

import enum
import weakref
from types import MappingProxyType
from typing import Any

import numpy as np

from stepwell import _native
from stepwell._schema import names, schema
from stepwell._schema.field import Field, dtype_name, fixed_size, is_ragged, item_size
from stepwell._schema.stacks import stacks

ROW_HEADER = 24
REF_SIZE = 14
VERSION_HEADER = 8
REDO_HEADER = 16
EPISODE_SIZE = 16
NODE_SIZE = 16
FAN = 64

# A row's flags.
OPENS, FINISHES = 1, 2


class Tape(enum.IntEnum):
    ROWS = 0
    BLOBS = 1
    EPISODES = 2
    STATE = 3
    REDO = 4
    PRIORITIES = 5
    MASSES = 6
    SUMS_1 = 7
    SUMS_2 = 8
    SUMS_3 = 9


class _Kind(enum.IntEnum):
    INLINE = 0
    CARRIED = 1
    FRAMED = 2
    RAGGED = 3
    MUTABLE = 4


class Layout:
    """Shared by all tables that have the same fields and alpha; get one with `layout_of`."""

    def __init__(self, text: str, alpha: float | None) -> None:
        self.fields = fields = MappingProxyType(schema.from_text(text))
        self.alpha = alpha
        self.index = {name: index for index, name in enumerate(fields)}
        self.step_bytes = sum(map(fixed_size, fields.values()))
        self.plans: dict[Any, _native.Plan] = {}
        self.pairs = _pairs(fields)
        self._codecs = {name: _native.choose_codec(fixed_size(field)) for name, field in fields.items()}
        self._kinds = {name: self._kind(name) for name in fields}
        self._place()
        self.native = self._build()
        # The tapes that are addressed by id: an item's size, and how many ids share one.
        self.by_id = {Tape.ROWS: (self.width, 1)}
        if self._state:
            self.by_id[Tape.STATE] = (2 * self.version_size, 1)
        if alpha is not None:
            self.by_id |= {Tape.PRIORITIES: (8, 1), Tape.MASSES: (8, 1)}
            self.by_id |= {Tape(Tape.MASSES + level): (NODE_SIZE, FAN**level) for level in (1, 2, 3)}

    @property
    def working_bytes(self) -> int:
        """The scratch space that writing and reading a step can take."""
        return self._codec_bytes + 6 * self.width + 8 * self.version_size

    @property
    def on_blobs(self) -> list[str]:
        """The fields that the blob tape holds, apart from successors, which share their bytes."""
        large = (name for name, kind in self._kinds.items() if kind in (_Kind.FRAMED, _Kind.RAGGED))
        carried = [name for name, kind in self._kinds.items() if kind == _Kind.CARRIED]
        return [name for name in large if name not in self.pairs.values()] or carried[:1]

    def fixed_cost(self, name: str) -> int:
        """What a field takes in each step's row or versions."""
        size = fixed_size(self.fields[name])
        return {_Kind.INLINE: size, _Kind.MUTABLE: 2 * size, _Kind.CARRIED: 0}.get(self._kinds[name], REF_SIZE)

    def is_flag(self, name: str) -> bool:
        return is_flag(self.fields.get(name))

    def address(self, tape: Tape, id: int) -> int:
        """Where the tape ends that holds all ids below `id`."""
        size, ids = self.by_id[tape]
        return id // ids * size

    def _kind(self, name: str) -> _Kind:
        field = self.fields[name]
        if field.mutable or is_ragged(field):
            return _Kind.MUTABLE if field.mutable else _Kind.RAGGED
        successor = self.fields.get(self.pairs.get(name, ""))
        partner = next((self.fields[x] for x, later in self.pairs.items() if later == name), successor)
        if name.partition("/")[0] == "reward" or (partner and partner.mutable):
            return _Kind.INLINE
        if self._codecs[name] >= 0:
            return _Kind.FRAMED
        return _Kind.CARRIED if successor and fixed_size(field) else _Kind.INLINE

    def _place(self) -> None:
        sizes = {name: fixed_size(field) for name, field in self.fields.items()}
        carried = [name for name, kind in self._kinds.items() if kind == _Kind.CARRIED]
        self.carry_size = sum(sizes[name] for name in carried)
        self.ragged_total = self._state = 0
        self.width = self._carry_offset = ROW_HEADER + (REF_SIZE if carried else 0)
        self._offsets: dict[str, int] = {}
        for name in carried:
            self._offsets[name], self._offsets[self.pairs[name]] = self.width - self._carry_offset, self.width
            self.width += sizes[name]
        for name, kind in self._kinds.items():
            if kind == _Kind.MUTABLE:
                self._offsets[name] = VERSION_HEADER + self._state
                self._state += max(sizes[name], 1)
            elif name not in self._offsets:
                self._offsets[name] = self.width
                self.width += sizes[name] if kind == _Kind.INLINE else REF_SIZE
        if _Kind.RAGGED in self._kinds.values():
            self.ragged_total, self.width = self.width, self.width + 8
        self.version_size = VERSION_HEADER + self._state if self._state else 0
        framed = (name for name, kind in self._kinds.items() if kind == _Kind.FRAMED)
        needs = [_native.codec_needs(self._codecs[name], sizes[name]) for name in framed]
        self._codec_bytes = max((need.working for need in needs), default=0)
        # The most that a step with no ragged value puts on the blob tape.
        self.most_blob_bytes = self.carry_size + sum(need.worst_case for need in needs)
        # How far back on the blob tape each stream should still be able to refer.
        self.stream_reach = _native.MAX_CHUNK + max((need.reach for need in needs), default=0)

    def _build(self) -> _native.NativeLayout:
        specs = [
            (
                int(self._kinds[name]),
                self._offsets[name],
                np.dtype(field.dtype).kind,
                item_size(field),
                [length or 0 for length in field.shape],
                max(0, self._codecs[name]),
            )
            for name, field in self.fields.items()
        ]
        # Carried pairs come first, in the order of their block.
        channels = [
            (self.index[name], self.index.get(self.pairs.get(name, ""), -1), stacks(self.fields[name]))
            for name, kind in sorted(self._kinds.items(), key=lambda item: item[1] != _Kind.CARRIED)
            if name in self.pairs or (kind in (_Kind.FRAMED, _Kind.RAGGED) and name not in self.pairs.values())
        ]
        terminated, truncated = (self.index[name] if self.is_flag(name) else -1 for name in ("terminated", "truncated"))
        return _native.NativeLayout(
            specs,
            names.spellings(self.fields),
            channels,
            width=self.width,
            carry_size=self.carry_size,
            carry_offset=self._carry_offset,
            ragged_total=self.ragged_total,
            state_size=self._state,
            terminated=terminated,
            truncated=truncated,
            alpha=-1 if self.alpha is None else self.alpha,
        )


_layouts: weakref.WeakValueDictionary[tuple[str, float | None], Layout] = weakref.WeakValueDictionary()


def layout_of(text: str | None, alpha: float | None) -> Layout:
    key = (text or "[]", alpha)
    return _layouts.get(key) or _layouts.setdefault(key, Layout(*key))


def is_flag(field: Field | None) -> bool:
    return field is not None and fixed_size(field) == item_size(field) and field.dtype.kind != "c"


def _pairs(fields: schema.Fields) -> dict[str, str]:
    """Each X whose next_X can have the same bytes."""
    pairs: dict[str, str] = {}
    for name in sorted(fields, key=len):
        field, later = fields[name], fields.get(f"next_{name}")
        alike = later and later.shape == field.shape and dtype_name(later) == dtype_name(field)
        if alike and name.partition("/")[0] != "reward" and name not in pairs.values():
            pairs[name] = f"next_{name}"
    return pairs
