"""A table as a Minari dataset."""

import errno
import itertools
import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import METADATA_FILE_NAME

from stepwell._api import episodes
from stepwell._api.episodes import Episode
from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable, table_of
from stepwell._errors import AlreadyExists, FieldError, StepwellError, UsageError, os_errors
from stepwell._exchange import exporting, minari_ids
from stepwell._exchange.notes import NOTES, PRIORITY, for_episode, of_table
from stepwell._exchange.writers import minari_spaces
from stepwell._exchange.writers.minari_spaces import PER_STEP, is_under
from stepwell._os import atomic
from stepwell._schema import bfloat16, names
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, is_ragged


def export_minari(table: StepsOfTable, dataset_id: str, options: dict[str, Any], progress: exporting.Progress) -> Any:
    folder = minari_ids.folder_of(dataset_id)
    if refused := options.keys() & {"buffer", "data_format", "jpeg_encoding"}:
        raise UsageError(f"to_minari takes no {names.some(refused)}: it writes lossless HDF5.")
    if folder.exists():
        raise AlreadyExists(f"Minari has a dataset {dataset_id!r} already, at {str(folder)!r}.", errno.EEXIST)
    with os_errors("write", str(folder)), exporting.held_still(table, minari_ids.folder_of("any-v0").parent) as still:
        export = _Export(still, options, progress)
        # Minari writes in place, so the dataset has another id until it is complete.
        with atomic.draft_of(folder, f"unfinished-{os.urandom(6).hex()}-v0") as draft:
            try:
                export.write(dataset_id.removesuffix(folder.name) + draft.name)
            except (ValueError, TypeError) as error:
                if isinstance(error, StepwellError):
                    raise
                raise UsageError(
                    f"Minari refused {handle_of(table).where}: {error}. An .npz holds any table."
                ) from error
            _set_id(draft / "data" / METADATA_FILE_NAME, dataset_id)
    return minari.MinariDataset(folder / "data")


def _set_id(metadata: Path, dataset_id: str) -> None:
    """Minari's own `update_metadata` refuses to."""
    metadata.write_text(json.dumps(json.loads(metadata.read_bytes()) | {"dataset_id": dataset_id}))


class _Export:
    def __init__(self, source: StepsOfTable, options: dict[str, Any], progress: exporting.Progress) -> None:
        self._source, self._table, self._fields, self._progress = source, table_of(source), source.fields, progress
        self._steps = exporting.steps_of(source)
        self._pairs = [
            name for name in self._fields if name.partition("/")[0] in ("obs", "info") and self._paired(name)
        ]
        self._check()
        self._options = self._spaces(options.get("env")) | options
        self._notes: list[str] = []  # for each of Minari's episodes

    def write(self, dataset_id: str) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
            buffers: Any = self._buffers()
            dataset = minari.create_dataset_from_buffers(dataset_id, buffers, jpeg_encoding=False, **self._options)
        dataset.storage.update_metadata({NOTES: of_table(self._table)})
        dataset.storage.update_episode_metadata({NOTES: its_notes} for its_notes in self._notes)

    def _paired(self, name: str) -> bool:
        """Whether there is a field next_NAME of the same shape and dtype."""
        field, later = self._fields[name], self._fields.get(f"next_{name}")
        return later is not None and Field(later.shape, later.dtype) == Field(field.shape, field.dtype)

    def _check(self) -> None:
        """Refuses a table whose fields a Minari dataset can't hold."""
        where, tops = handle_of(self._table).where, {name.partition("/")[0] for name in self._fields}
        if lacking := [name for name in ("obs", "next_obs", *PER_STEP) if name not in tops]:
            raise FieldError(
                f"{where} lacks {names.some(lacking)}, which Minari needs. `store.copy_table` with a `transform` can "
                "add fields, and an .npz holds any table."
            )
        for name, field in self._fields.items():
            top = name.partition("/")[0]
            if top in ("obs", "next_obs") and name.removeprefix("next_") not in self._pairs:
                raise FieldError(f"{where}: Minari needs `obs` and `next_obs` alike, and {name!r} has no match.")
            spaced = top in ("obs", "next_obs", "action")
            is_odd = field.dtype is not str and (is_ragged(field) or (spaced and field.dtype.kind == "c"))
            if is_odd or bfloat16.is_it(field.dtype):
                raise FieldError(f"{where}: Minari has no type for {name!r}, a {field}. An .npz holds any table.")
            # To HDF5, a key "." is the group that holds it.
            is_reserved = name == PRIORITY or "." in name.split("/")
            if is_reserved or (top in PER_STEP and not spaced and top != name):
                raise FieldError(f"{where}: Minari has no place for the field {name!r}. An .npz holds any table.")

    def _spaces(self, env: Any) -> dict[str, Any]:
        if env is None:
            tree = minari_spaces.nest(self._fields)
            return {
                "observation_space": minari_spaces.space_of(tree["obs"]),
                "action_space": minari_spaces.space_of(tree["action"]),
            }
        env = env if isinstance(env, gymnasium.Env) else gymnasium.make(env)
        return {"observation_space": env.observation_space, "action_space": env.action_space}

    def _buffers(self) -> Iterator[EpisodeBuffer]:
        done, total, at_once = 0, len(self._steps), exporting.steps_at_once(self._table)
        for episode in exporting.episodes_of(self._source):
            columns, ids, first_t = self._read(episode, at_once)
            # Where `obs` isn't the previous `next_obs`, T + 1 observations can't hold both.
            edges = [0, *self._breaks(columns), len(episode)]
            labels = episode.labels
            for start, stop in itertools.pairwise(edges):
                end = "joins" if stop < len(episode) else "finished" if episode.finished else "cut"
                outer_ids = int(ids[start]), int(ids[stop - 1])
                self._notes.append(for_episode(self._source, self._steps, outer_ids, first_t + start, end, labels))
                yield self._buffer({name: column[start:stop] for name, column in columns.items()})
            done += len(episode)
            self._progress(done / max(done, total))

    def _read(self, episode: Episode, at_once: int) -> tuple[dict[str, Any], Array, int]:
        """Its columns, its ids, and its first step's `t`."""
        columns = {name: _blank(field, len(episode)) for name, field in self._fields.items()}
        if self._table.alpha is not None:
            columns[PRIORITY] = np.empty(len(episode))
        ids, first_t = np.empty(len(episode), np.int64), 0
        for start, piece in zip(itertools.count(0, at_once), episodes.pieces(episode, None, at_once)):
            ids[start : start + at_once], first_t = piece.ids, int(piece.t[0]) - start
            for name, column in columns.items():
                column[start : start + at_once] = piece[name] if name != PRIORITY else self._table.priorities(piece.ids)
        return columns, ids, first_t

    def _breaks(self, columns: dict[str, Any]) -> list[int]:
        """The steps at which a field X isn't the previous step's next_X."""
        found: set[int] = set()
        for name in self._pairs:
            pairs = enumerate(zip(columns[name][1:], columns[f"next_{name}"], strict=False), 1)
            found.update(t for t, (a, b) in pairs if (a != b if isinstance(a, str) else a.tobytes() != b.tobytes()))
        return sorted(found)

    def _buffer(self, columns: dict[str, Any]) -> EpisodeBuffer:
        rest = dict(columns)
        longer = {name: _joined(rest.pop(name)[:1], rest.pop(f"next_{name}")) for name in self._pairs}
        tree = minari_spaces.nest(
            longer | {name: rest.pop(name) for name in columns if name.partition("/")[0] in PER_STEP}
        )
        others = {
            name: _joined([""] if isinstance(column, list) else np.zeros_like(column[:1]), column)
            for name, column in rest.items()
        }
        infos = {name.removeprefix("info/"): column for name, column in longer.items() if is_under(name, "info")}
        names.check_names([*infos, *others], "Minari's infos")
        if twice := infos.keys() & others.keys():
            raise FieldError(f"Minari's infos would hold {names.some(twice)} twice. An .npz holds any table.")
        return EpisodeBuffer(
            observations=minari_spaces.arrange(tree["obs"], self._options["observation_space"], "obs"),
            actions=minari_spaces.arrange(tree["action"], self._options["action_space"], "action"),
            rewards=tree["reward"],
            terminations=tree["terminated"],
            truncations=tree["truncated"],
            infos=minari_spaces.nest(infos | others),
        )


def _joined(first: Any, rest: Any) -> Any:
    return [*first, *rest] if isinstance(rest, list) else np.concatenate([first, rest])


def _blank(field: Field, rows: int) -> Any:
    return [""] * rows if field.dtype is str else np.empty([rows, *(n or 0 for n in field.shape)], field.dtype)
