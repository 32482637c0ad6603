"""What the four buffers share: adding, resuming and saving. Tianshou's own code counts slots and episodes."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from tianshou import data as stock

from stepwell._errors import UsageError
from stepwell._schema.convert import Array
from stepwell._schema.flags import flag
from stepwell._slots.ring import Ring
from stepwell._slots.stores import StoreLike
from stepwell.integrations._refusals import BadState, Unsupported
from stepwell.integrations.tianshou import _hdf5, _input, _leaves
from stepwell.integrations.tianshou._arrays import Arrays
from stepwell.integrations.tianshou._env_table import open_rings
from stepwell.integrations.tianshou._leaves import Rows
from stepwell.integrations.tianshou._reading import Readable
from stepwell.integrations.tianshou._steps import Steps

Loaded = TypeVar("Loaded", bound="Buffer")


class Buffer(Readable):
    def reset(self, keep_statistics: bool = False) -> None:
        """Empties the buffer. With `keep_statistics`, the running episodes' returns and lengths are kept."""
        keep_statistics = flag(keep_statistics, "keep_statistics")
        self._arrays.steps.clear()
        for env in self._envs():
            stock.ReplayBuffer.reset(env, keep_statistics)
        self._count()

    def save_hdf5(self, path: Any, compression: str | None = None) -> None:
        """Writes the file that Tianshou's own buffer would, a piece at a time."""
        state = self.__getstate__()
        del state["rings"]
        _hdf5.save(path, state, self._arrays.steps, compression)

    @classmethod
    def load_hdf5(
        cls: type[Loaded], path: Any, device: str | None = None, *, store: StoreLike = None, name: str | None = None
    ) -> Loaded:
        """Makes a buffer from a file that this class or Tianshou's own has saved, reading a piece at a time.

        `store` and `name` are as for the constructor. It raises `ValueError` if the table `name` has steps already.
        """
        buffer = cls.__new__(cls)
        with _hdf5.Saved(path, device) as saved:
            saved.require_kind_of(cls)
            Buffer._load(buffer, saved, store, name)
        return buffer

    def __getstate__(self) -> dict[str, Any]:
        """Tianshou's own attributes, with rings for `_meta`, and each env's buffer as a dict."""
        self._prepare(range(len(self._envs())))
        steps, state = self._arrays.steps, _attributes(self)
        if "buffers" in state:
            state["buffers"] = [_attributes(env) for env in self._envs()]
        return state | {"rings": steps.rings, "cuts": np.flatnonzero(steps.cut)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_attributes({key: value for key, value in state.items() if key not in ("rings", "cuts")})
        self._attach(state["rings"])
        self._arrays.steps.cut[state["cuts"]] = True

    def __copy__(self) -> Any:
        return copy.deepcopy(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """Tianshou's managers begin by putting their buffers in an array."""
        raise Unsupported("a ReplayBufferManager or CachedReplayBuffer can't hold this buffer. Use VectorReplayBuffer.")

    def _envs(self) -> Sequence[Readable]:
        """The buffers that each count one env's slots."""
        return [self]

    def _count(self) -> None:
        """Brings totals in line with the envs' counts."""

    def _set_attributes(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)

    def _own_rows(self, count: int) -> Rows:
        """The fields of new steps that aren't among their keys."""
        return {}

    def _open(self, store: StoreLike, name: str | None) -> None:
        form = {key: self.options.get(key) for key in ("ignore_obs_next", "save_only_last_obs", "alpha")}
        envs = len(self._envs()) if isinstance(self, stock.ReplayBufferManager) else None
        self._attach(open_rings(self._envs()[0].maxsize, envs, store, name, form))

    def _load(self, saved: _hdf5.Saved, store: StoreLike, name: str | None) -> None:
        self._set_attributes(saved.state)
        self._open(store, name)
        with self._filling():
            saved.copy_steps(self._arrays.steps, self._envs())
        self._count()

    @contextlib.contextmanager
    def _filling(self) -> Iterator[None]:
        """For loading into empty tables. An error leaves them empty."""
        steps = self._arrays.steps
        if any(ring.added for ring in steps.rings):
            raise UsageError("this `name` has steps already. Resume it with the constructor, or choose another.")
        try:
            yield
        except BaseException:
            steps.clear()
            raise

    def _attach(self, rings: Sequence[Ring]) -> None:
        steps = Steps(rings)
        for number, env in enumerate(self._envs()):
            vars(env)["_arrays"] = Arrays(steps, range(number * steps.size, (number + 1) * steps.size))
        self._arrays = Arrays(steps, range(steps.capacity))

    def _resume(self) -> None:
        """Goes on after the tables' newest steps. The episodes that were running there are cut."""
        steps = self._arrays.steps
        for number, env in enumerate(self._envs()):
            stock.ReplayBuffer.reset(env)
            count_added(env, steps.added(number))
            if len(env):
                newest = number * steps.size + env.last_index[0]
                steps.cut[newest] = not env.done[env.last_index[0]]
        self._count()

    def _prepare(self, numbers: Sequence[int]) -> None:
        """Catches up with those envs' tables, if an add was interrupted or another buffer has written to them."""
        steps, envs = self._arrays.steps, self._envs()
        if steps.shown_reward is not None:
            raise BadState("`_meta.rew` has been swapped for another array. Put the buffer's own back first.")
        if not all(steps.is_current(n) and steps.added(n) % steps.size == cursor(envs[n]) for n in numbers):
            self._attach(steps.rings)
            self._resume()

    def _add(self, batch: Mapping[str, Any], buffer_ids: Any, is_stacked: bool) -> tuple[Array, Array, Array, Array]:
        envs = self._envs()
        ids = _input.env_numbers(buffer_ids, len(envs))
        kept = {key: value for key, value in batch.items() if key != "obs_next" or self._save_obs_next}
        values = _input.step_values(kept, len(ids), is_stacked=is_stacked, last_frame=self._save_only_last_obs)
        self._append(values | {"reward": values["reward"].astype(float)}, ids)
        count_step = stock.ReplayBuffer._update_state_pre_add  # noqa: SLF001
        counts = [
            count_step(envs[n], rew, done) for n, rew, done in zip(ids, values["reward"], values["done"], strict=True)
        ]
        self._count()
        indices, returns, lengths, starts = map(np.array, zip(*counts, strict=True))
        offsets = np.array(ids) * envs[0].maxsize
        return indices + offsets, returns, lengths, starts + offsets

    def _append(self, values: Mapping[str, Any], ids: Sequence[int]) -> None:
        self._prepare(list(dict.fromkeys(ids)))
        steps = self._arrays.steps
        leaves = _leaves.with_keys_of(values, steps.leaves)
        steps.append(_leaves.as_rows(values, leaves, len(ids)) | self._own_rows(len(ids)), leaves, ids)


def cursor(env: Readable) -> int:
    return int(vars(env)["_insertion_idx"])


def count_added(env: Readable, count: int) -> None:
    """Moves Tianshou's counters past steps that didn't come through `add`. A running episode goes on after them."""
    if count:
        stop, state = (cursor(env) + count) % env.maxsize, vars(env)
        state.update(_insertion_idx=stop, _size=min(len(env) + count, env.maxsize))
        state.update(last_index=np.array([(stop - 1) % env.maxsize]))
        state["_ep_start_idx"] = state["_ep_start_idx"] if state["_ep_len"] else stop


def _attributes(buffer: Readable) -> dict[str, Any]:
    return {key: value for key, value in vars(buffer).items() if key != "_arrays"}
