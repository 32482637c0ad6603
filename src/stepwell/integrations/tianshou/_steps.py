"""All envs' steps, by Tianshou's index: env `e` has the slots from `e * size` on."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stepwell._errors import Missing, UsageError
from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring
from stepwell._tables import reserving
from stepwell._tables.table_handle import provisional
from stepwell.integrations.tianshou._env_table import AFTER_CUT, PRIORITY, EnvTable, encoded
from stepwell.integrations.tianshou._keys import IN_RAM, spelled
from stepwell.integrations.tianshou._leaves import Leaf, Leaves, Rows, merged, nulls, steps_in_a_piece

_OWN_LEAVES = {AFTER_CUT: Leaf((), "bool"), PRIORITY: Leaf((), "float64")}


class Steps:
    """Reads and writes the envs' tables as if they were one array for each name.

    It knows the steps that the rings had when it was made, and those added through it. It reads no others.
    """

    def __init__(self, rings: Sequence[Ring]) -> None:
        self.tables, self.size = [EnvTable(ring) for ring in rings], rings[0].capacity
        self.capacity = self.size * len(rings)
        self.leaves: Leaves = _common_leaves(self.tables)
        self.in_ram: Rows = {}
        self.cut = np.zeros(self.capacity, bool)  # the steps after which a run stopped in mid-episode
        self.may_be_null = np.zeros(self.capacity, bool)
        self.shown_reward: Any = None  # what a multi-agent algorithm has put in the rewards' place for a moment
        self._find_spans()
        if self.leaves:
            self._make_arrays()
            self._load_arrays()

    @property
    def rings(self) -> list[Ring]:
        return [table.ring for table in self.tables]

    def added(self, env: int) -> int:
        """Since the last reset, the overwritten steps included."""
        return int(self._stop[env] - self._base[env])

    def is_current(self, env: int) -> bool:
        """False after an add that was interrupted, or that went through another buffer of the same name."""
        return self.tables[env].ring.span() == (self._base[env], self._stop[env])

    def is_live(self, slots: Array) -> Array:
        envs = slots // self.size
        return np.asarray(self._ids(slots, envs) >= self._first[envs])

    def before(self, slots: Array) -> Array:
        """The previous slot of the same env, wrapping around."""
        return np.where(slots % self.size, slots, slots + self.size) - 1

    def live(self) -> Iterator[Array]:
        """The slots that hold a step, an env at a time, oldest first."""
        for env, (first, base, stop) in enumerate(zip(self._first, self._base, self._stop, strict=True)):
            yield env * self.size + np.arange(max(first, stop - self.size) - base, stop - base) % self.size

    def pieces(self, slots: Array, names: Sequence[str]) -> Iterator[Array]:
        """Splits the slots into pieces so small that reading those names for one takes little RAM."""
        count = steps_in_a_piece([self._leaf(name) for name in names])
        return (slots[start : start + count] for start in range(0, len(slots), count))

    def read(self, slots: Array, names: Sequence[str]) -> Rows:
        """New arrays, for a flat array of slots. A slot that holds no step is blank."""
        rows = {name: self.in_ram[name][slots] for name in names if name in self.in_ram}
        return rows | self._read_tables(slots, [name for name in names if name not in rows])

    def append(self, rows: Rows, leaves: Leaves, envs: Sequence[int]) -> None:
        """Adds each row to its env, or none. `rows` has an array for each of `leaves`."""
        slots, runs = self._places(envs)
        previous = self.before(slots)
        after_cut = self.cut[previous]
        if after_cut.any():
            # The mark on a slot that this call overwrites is an older step's.
            after_cut &= ~np.isin(previous, slots)
        self._store({AFTER_CUT: after_cut} | rows, leaves, runs)
        self._adopt(leaves)
        for name, array in self.in_ram.items():
            array[slots] = rows[name]
        self.cut[slots], self.may_be_null[slots] = False, nulls(rows, len(slots))
        for env, part in runs:
            self._stop[env] += part.stop - part.start

    def edit(self, slots: Array, name: str, values: Array, leaves: Leaves | None = None) -> None:
        """Slots that hold no step stay blank. `leaves` is for a new name."""
        live, leaves = self.is_live(slots), leaves or self.leaves
        slots, values = slots[live], values[live]
        rows, packed = encoded({name: values}, self.tables[0].ring)
        envs = slots // self.size
        ids = self._ids(slots, envs)
        groups = [(self.tables[env], places) for env, places in _by_env(envs)]
        for table, _ in groups:
            table.prepare(rows, leaves, to_edit=True)
        self._adopt(leaves)
        for table, places in groups:
            table.ring.writable.update(ids[places], table.fitted(rows, places, packed))
        if name in self.in_ram:
            self.in_ram[name][slots] = values
        self.may_be_null[slots] = True

    def set_weights(self, slots: Array, weights: Array) -> None:
        """Stores the sum tree's weights. Those of slots that hold no step are dropped."""
        envs = slots // self.size
        ids = np.where(self.is_live(slots), self._ids(slots, envs), -1)
        for env, places in _by_env(envs):
            self.tables[env].writable.update(ids[places], {PRIORITY: weights[places]})

    def recast(self, name: str, leaf: Leaf, values: Array) -> None:
        """Replaces a whole array with one of another shape or dtype. There must be only one env."""
        (table,), leaves = self.tables, self.leaves | {name: leaf}
        table.recast(name, encoded({name: values}, table.ring)[0][name], leaves)
        self._adopt(leaves)

    def clear(self) -> None:
        try:
            for table, slots in zip(self.tables, self.live(), strict=True):
                table.ring.clear()
                for array in (*self.in_ram.values(), self.cut, self.may_be_null):
                    array[slots] = 0
        finally:
            self._find_spans()

    def start_at(self, env: int, slot: int) -> None:
        """Has an empty env put its first step in that slot. It must then be filled."""
        self.tables[env].ring.note(base=int(self._stop[env]) - slot)
        self._base[env] = self._stop[env] - slot

    def has_null(self, slots: range) -> bool:
        """Reads only the steps that have changed since they were last found to have none."""
        suspects = slots.start + np.flatnonzero(self.may_be_null[slots.start : slots.stop])
        names = [name for name, leaf in self.leaves.items() if leaf.can_be_null] if len(suspects) else []
        for piece in self.pieces(suspects, names):
            found = self.may_be_null[piece] = nulls(self.read(piece, names), len(piece))
            if found.any():
                return True
        return False

    def _leaf(self, name: str) -> Leaf:
        return self.leaves.get(name) or _OWN_LEAVES[name]

    def _find_spans(self) -> None:
        """For each env, `_base` is the id that its slot 0 first had, `_first` its oldest id, and `_stop` its next."""
        self._base, self._stop = np.array([ring.span() for ring in self.rings]).T.copy()
        self._first = np.array([ring.handle.span()[0] for ring in self.rings])
        self.has_lost = any(ring.lost for ring in self.rings)

    def _ids(self, slots: Array, envs: Array) -> Array:
        newest = self._stop[envs] - 1
        return np.asarray(newest - (newest - self._base[envs] - slots) % self.size)

    def _read_tables(self, slots: Array, names: Sequence[str]) -> Rows:
        wanted, envs = {name: self._leaf(name) for name in names}, slots // self.size
        ids = self._ids(slots, envs)
        live = ids >= self._first[envs]
        if self.has_lost and (~live & (ids >= self._base[envs])).any():
            raise Missing("this buffer lost its oldest steps in a crash or a repair, and those can't be read.")
        if not wanted:
            return {}
        at_once = steps_in_a_piece(list(wanted.values()))
        if 0 < len(slots) <= 2 * at_once and live.all():
            return self._read_live(ids, envs, wanted)
        # A large read, as of a whole episode, goes in pieces, since the store keeps its arrays' memory for reuse.
        rows, places = {name: leaf.blank(len(slots)) for name, leaf in wanted.items()}, np.flatnonzero(live)
        for piece in (places[start : start + at_once] for start in range(0, len(places), at_once)):
            for name, values in self._read_live(ids[piece], envs[piece], wanted).items():
                rows[name][piece] = values
        return rows

    def _read_live(self, ids: Array, envs: Array, wanted: Leaves) -> Rows:
        groups = list(_by_env(envs))
        parts = [self.tables[env].read(ids[places], wanted) for env, places in groups]
        arrays = parts[0] if len(parts) == 1 else [np.concatenate(each) for each in zip(*parts, strict=True)]
        if (envs[1:] < envs[:-1]).any():
            order = np.argsort(np.concatenate([places for _, places in groups]))
            arrays = [array[order] for array in arrays]
        return dict(zip(wanted, arrays, strict=True))

    def _places(self, envs: Sequence[int]) -> tuple[Array, list[tuple[int, slice]]]:
        """The slot that each row is to have, and the runs of rows that go to one env."""
        added, slots, runs = (self._stop - self._base).tolist(), list[int](), []
        for env, run in itertools.groupby(envs):
            start = len(slots)
            for _ in run:
                slots.append(env * self.size + added[env] % self.size)
                added[env] += 1
            runs.append((env, slice(start, len(slots))))
        return np.array(slots), runs

    def _store(self, rows: Rows, leaves: Leaves, runs: list[tuple[int, slice]]) -> None:
        rows, packed = encoded(rows, self.tables[0].ring)
        handles = {env: self.tables[env].writable for env, _ in runs}
        with self.tables[0].ring.locked:
            unready = [env for env in handles if not self.tables[env].takes(rows, leaves, packed)]
            with self._preparing(unready, rows, leaves) if unready else contextlib.nullcontext():
                writes = [(handles[env], self.tables[env].fitted(rows, part, packed)) for env, part in runs]
                if len(writes) == 1:
                    self.tables[runs[0][0]].ring.extend(writes[0][1])
                else:
                    reserving.extend_all(writes)

    @contextlib.contextmanager
    def _preparing(self, envs: list[int], rows: Rows, leaves: Leaves) -> Iterator[None]:
        """If the block fails, a table that has had no step is as it was. The others keep their new, blank fields."""
        try:
            with provisional([self.tables[env].writable for env in envs if not self._stop[env]]):
                for env in envs:
                    self.tables[env].prepare(rows, leaves)
                yield
        except BaseException:
            self.tables = [EnvTable(ring) for ring in self.rings]
            self._adopt(merged(self.leaves, _common_leaves(self.tables)))
            raise

    def _adopt(self, leaves: Leaves) -> None:
        if leaves != self.leaves:
            self.leaves = leaves
            self._make_arrays()
            for slots in self.live():
                self.may_be_null[slots] = True

    def _make_arrays(self) -> None:
        self.in_ram = self.in_ram or {name: self.leaves[name].blank(self.capacity) for name in IN_RAM}

    def _load_arrays(self) -> None:
        names = [*IN_RAM, AFTER_CUT]
        for slots in self.live():
            after_cut = [np.zeros(0, bool)]
            for piece in self.pieces(slots, names):
                rows = self._read_tables(piece, names)
                after_cut.append(rows.pop(AFTER_CUT))
                for name, values in rows.items():
                    self.in_ram[name][piece] = values
            # A table marks the step after a cut, and `cut` the step before it.
            self.cut[slots[:-1]] = np.concatenate(after_cut)[1:]
            self.may_be_null[slots] = True


def _by_env(envs: Array) -> Iterator[tuple[int, Array]]:
    """Each env that occurs, with the places where it does."""
    order = np.argsort(envs, kind="stable")
    stops = [0, *np.bincount(envs).cumsum().tolist()]
    return ((env, order[start:stop]) for env, (start, stop) in enumerate(itertools.pairwise(stops)) if start < stop)


def _common_leaves(tables: Sequence[EnvTable]) -> Leaves:
    leaves: Leaves = functools.reduce(merged, (table.leaves for table in tables), {})
    for table in tables:
        for name, leaf in table.leaves.items():
            if leaf.dtype and leaf != leaves[name]:
                raise UsageError(f"this buffer's envs disagree on key {spelled(name)!r}: {leaf} and {leaves[name]}.")
    return leaves
