"""Where a table keeps each of its fields. It follows from the fields and their kinds."""

import enum
import weakref
from types import MappingProxyType
from typing import Any

import numpy as np

from stepwell import _native
from stepwell._engine import kinds
from stepwell._engine.kinds import Kind, Stored
from stepwell._schema import bfloat16, names, schema
from stepwell._schema.field import Field, fixed_size, item_size

ROW_HEADER = 24
REF_SIZE = 14
PRECEDING_SIZE = 5
LOCATOR_SIZE = 5
VERSION_HEADER = 8
REDO_HEADER = 16
EPISODE_SIZE = 16
NODE_SIZE = 16
FAN = 64

# The fields that finish an episode.
END_FLAGS = ("terminated", "truncated")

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
    LOCATORS = 10
    LABELS = 11
    TALLIES = 12


_ON_BLOBS = (Kind.FRAMED, Kind.PRECEDING, Kind.RAGGED)


class Layout:
    """Shared by all tables that have the same fields, kinds and alpha; get one with `layout_of`."""

    def __init__(self, text: str, stored: Stored | None, alpha: float | None) -> None:
        self.fields = fields = MappingProxyType(schema.from_text(text))
        self.alpha = alpha
        self.index = {name: index for index, name in enumerate(fields)}
        self.step_bytes = sum(map(fixed_size, fields.values()))
        self.plans: dict[Any, _native.Plan] = {}
        self.pairs = kinds.pairs_of(fields)
        self._kinds = kinds.read(fields, stored)
        self._place()
        self.has_locators = stored is not None and stored.has_locators and self.width <= _native.MAX_COPIED_ROW
        if self.has_locators:
            self.most_blob_bytes += self.width * 9 // 8 + 1
        self.native = self._build()
        # The tapes that are addressed by id: an item's size, and how many ids share one.
        self.by_id = {Tape.ROWS: (self.width, 1)}
        if self.has_locators:
            self.by_id[Tape.LOCATORS] = (LOCATOR_SIZE, 1)
        if self._state:
            self.by_id[Tape.STATE] = (2 * self.version_size, 1)
        if alpha is not None:
            self.by_id |= {Tape.PRIORITIES: (8, 1), Tape.MASSES: (8, 1)}
            self.by_id |= {Tape(Tape.MASSES + level): (NODE_SIZE, FAN**level) for level in (1, 2, 3)}

    @property
    def working_bytes(self) -> int:
        """The scratch space that writing and reading a step can take."""
        return self._frame_bytes + 6 * self.width + 8 * self.version_size

    @property
    def on_blobs(self) -> list[str]:
        """The fields that the blob tape holds, apart from successors, which share their bytes."""
        large = (name for name, kind in self._kinds.items() if kind in _ON_BLOBS)
        carried = [name for name, kind in self._kinds.items() if kind == Kind.CARRIED]
        return [name for name in large if name not in self.pairs.values()] or carried[:1]

    def fixed_cost(self, name: str) -> int:
        """What a field takes in each step's row or versions."""
        size = fixed_size(self.fields[name])
        costs = {Kind.INLINE: size, Kind.MUTABLE: 2 * size, Kind.CARRIED: 0, Kind.PRECEDING: PRECEDING_SIZE}
        return costs.get(self._kinds[name], REF_SIZE)

    def is_flag(self, name: str) -> bool:
        return is_flag(self.fields.get(name))

    def address(self, tape: Tape, id: int) -> int:
        """Where the tape ends that holds all ids below `id`."""
        size, ids = self.by_id[tape]
        return id // ids * size

    def _place(self) -> None:
        sizes = {name: fixed_size(field) for name, field in self.fields.items()}
        carried = [name for name, kind in self._kinds.items() if kind == Kind.CARRIED]
        self.carry_size = sum(sizes[name] for name in carried)
        self.ragged_total = self._state = 0
        self.width = self._carry_offset = ROW_HEADER + (REF_SIZE if carried else 0)
        self._offsets: dict[str, int] = {}
        for name in carried:
            self._offsets[name], self._offsets[self.pairs[name]] = self.width - self._carry_offset, self.width
            self.width += sizes[name]
        for name, kind in self._kinds.items():
            if kind == Kind.MUTABLE:
                self._offsets[name] = VERSION_HEADER + self._state
                self._state += max(sizes[name], 1)
            elif name not in self._offsets:
                self._offsets[name] = self.width
                self.width += self.fixed_cost(name)
        if Kind.RAGGED in self._kinds.values():
            self.ragged_total, self.width = self.width, self.width + 8
        self.version_size = VERSION_HEADER + self._state if self._state else 0
        framed = [sizes[name] for name, kind in self._kinds.items() if kind in (Kind.FRAMED, Kind.PRECEDING)]
        needs = [_native.FrameNeeds(size) for size in framed]
        self.has_frames = bool(framed)
        self._frame_bytes = max((need.working for need in needs), default=0)
        # The most that a step with no ragged value puts on the blob tape.
        self.most_blob_bytes = self.carry_size + sum(need.worst_case for need in needs)
        # How far back on the blob tape each stream should still be able to refer.
        self.stream_reach = _native.USUAL_CHUNK + max(framed, default=0)

    def _build(self) -> _native.NativeLayout:
        specs = [
            (
                int(self._kinds[name]),
                self._offsets[name],
                "E" if bfloat16.is_it(field.dtype) else np.dtype(field.dtype).kind,
                item_size(field),
                [length or 0 for length in field.shape],
            )
            for name, field in self.fields.items()
        ]
        # Carried pairs come first, in the order of their block.
        channels = [
            (self.index[name], self.index.get(self.pairs.get(name, ""), -1))
            for name, kind in sorted(self._kinds.items(), key=lambda item: item[1] != Kind.CARRIED)
            if name in self.pairs or (kind in _ON_BLOBS and name not in self.pairs.values())
        ]
        terminated, truncated = (self.index[name] if self.is_flag(name) else -1 for name in END_FLAGS)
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
            has_locators=self.has_locators,
        )


_layouts: weakref.WeakValueDictionary[tuple[str, Stored | None, float | None], Layout] = weakref.WeakValueDictionary()


def layout_of(text: str | None, stored: Stored | None, alpha: float | None) -> Layout:
    key = (text or "[]", stored, alpha)
    return _layouts.get(key) or _layouts.setdefault(key, Layout(*key))


def is_flag(field: Field | None) -> bool:
    return field is not None and fixed_size(field) == item_size(field) and field.dtype.kind != "c"
