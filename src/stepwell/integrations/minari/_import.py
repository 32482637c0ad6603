"""A Minari dataset as a table."""

import contextlib
import errno
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import minari
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from stepwell._api.store import Store
from stepwell._api.table import Table
from stepwell._errors import NotFound, StepwellError, UsageError
from stepwell._exchange import exporting, importing
from stepwell._schema import arguments, labels, schema
from stepwell._schema.flags import flag
from stepwell._tables.copying import ENDS_STREAM, FINISHES_EPISODE, Places
from stepwell.integrations.minari import _form
from stepwell.integrations.minari._form import NOTES, PER_STEP, PRIORITY

Dataset: TypeAlias = minari.MinariDataset | str | os.PathLike[str]
_ENDS = {"joins": 0, "finished": FINISHES_EPISODE, "cut": ENDS_STREAM}


def from_minari(dataset: Dataset, store: Store, name: str = "replay", *, infos: bool = True) -> Table:
    """Adds a new table with the dataset's episodes to the store, and returns it.

    Args:
        dataset: A `MinariDataset`, a local dataset's id, or its folder. Nothing is downloaded.
        infos: False leaves out the dataset's infos.
    """
    MinariSource(dataset, flag(infos, "infos")).add_to(store, name, lambda share: None)
    return store.tables[name]


class MinariSource:
    name = "replay"

    def __init__(self, dataset: Dataset, infos: bool) -> None:
        self._where = f"Minari dataset {dataset.id if isinstance(dataset, minari.MinariDataset) else str(dataset)!r}"
        self._infos, self._options = infos, dict[str, Any]()
        with self._reading():
            self._dataset: Any = dataset if isinstance(dataset, minari.MinariDataset) else _load(dataset)
            self.steps = self._dataset.total_steps
            self._ours = self._dataset.storage.metadata.get(NOTES)
            self._fields = self._our_fields() if self._ours else self._first_fields()

    def add_to(self, store: Store, name: str, progress: exporting.Progress) -> None:
        done = 0
        with importing.new_table(store, name, self._fields, self._where, **self._options) as importer:
            for columns, places, text in self._episodes():
                priorities = columns.pop(PRIORITY, None)
                importer.add(columns, places, priorities, [text, *[b""] * (len(places.t) - 1)], by_flags=True)
                done += len(places.t)
                progress(done / max(done, self.steps))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Minari and HDF5 report a bad file with errors of any class, failed assertions among them."""
        try:
            yield
        except Exception as error:
            if isinstance(error, StepwellError):
                raise
            raise UsageError(f"can't import {self._where}: {type(error).__name__}: {error!s:.300}") from error

    def _our_fields(self) -> schema.Fields:
        facts = self._ours
        if facts["version"] != _form.VERSION:
            raise UsageError(f"{self._where} has version {facts['version']!r} of our notes. Upgrade Stepwell.")
        # The dataset may have been added to since.
        if facts["capacity"] is not None:
            self._options["capacity"] = max(self.steps, arguments.whole(facts["capacity"], "capacity", 1))
        if facts["alpha"] is not None:
            self._options["alpha"] = arguments.real(facts["alpha"], "alpha", arguments.MAX_ALPHA)
        fields = schema.from_text(json.dumps(facts["fields"]))
        own = ("obs", "next_obs", *PER_STEP)
        return {name: field for name, field in fields.items() if self._infos or name.partition("/")[0] in own}

    def _first_fields(self) -> schema.Fields:
        if not self.steps:
            raise UsageError(f"{self._where} holds no steps.")
        return schema.infer(next(self._episodes())[0], {}, True, self._where)

    def _episodes(self) -> Iterator[tuple[dict[str, Any], Places, bytes]]:
        """With each one's labels as JSON, if it has any."""
        keys = None
        with self._reading():
            storage, indices = self._dataset.storage, self._dataset.episode_indices
            metadata = storage.get_episode_metadata(indices) if self._ours else itertools.repeat({})
            stream, end, next_t = 0, ENDS_STREAM, 0
            for episode, facts in zip(self._dataset.iterate_episodes(), metadata, strict=False):
                if not len(episode):
                    continue
                columns = self._columns(episode)
                if columns.keys() != (keys := keys or set(columns)):
                    raise self._odd_infos(episode.id, min(columns.keys() ^ keys), "isn't in every episode")
                flagged = np.any(episode.terminations[-1]) or np.any(episode.truncations[-1])
                notes: dict[str, Any] = {"t": 0, "end": "finished" if flagged else "cut"}
                notes |= json.loads(facts.get(NOTES, "{}"))
                places = Places.in_one_stream(len(episode))
                places.t[:] = np.arange(len(episode)) + notes["t"]
                # Only a new stream can begin in mid-episode, and a filtered dataset may lack an episode's other part.
                places.stream[:] = stream = stream + bool(end & ENDS_STREAM or notes["t"] != next_t)
                places.end[-1] = end = _ENDS[notes["end"]]
                next_t = 0 if end else int(places.t[-1]) + 1
                its_labels = labels.clean(notes.get("labels", {}), self._where)
                yield columns, places, labels.to_text(its_labels, self._where) if its_labels else b""

    def _columns(self, episode: Any) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, column in _form.leaves(episode.observations, "obs").items():
            columns |= {name: column[:-1], f"next_{name}": column[1:]}
        for name, plural in PER_STEP.items():
            columns |= _form.leaves(getattr(episode, plural), name)
        for name, column in _form.leaves((self._infos and episode.infos) or {}, "info").items():
            if np.shape(column)[:1] not in ((len(episode),), (len(episode) + 1,)):
                raise self._odd_infos(episode.id, name, "hasn't a row for each step")
            if getattr(column, "dtype", None) == np.dtype(object):
                column = [value.decode() if isinstance(value, bytes) else value for value in column]
            own = name.removeprefix("info/")
            if self._ours and f"next_{name}" not in self._fields:
                columns[own] = column[1:]
            elif len(column) > len(episode):
                columns |= {name: column[:-1], f"next_{name}": column[1:]}
            else:
                columns[name] = column
        return columns

    def _odd_infos(self, episode: int, name: str, fault: str) -> UsageError:
        return UsageError(
            f"{self._where}, episode {episode}: {name!r} {fault}. Leave out the infos with --no-infos, or infos=False."
        )


def _load(source: Any) -> minari.MinariDataset:
    is_folder = not isinstance(source, str) or os.path.isdir(source)
    folder = Path(source) if is_folder else _form.folder_of(source)
    data = folder if (folder / "metadata.json").is_file() else folder / "data"
    if not (data / "metadata.json").is_file():
        advice = "" if is_folder else f" `minari download {source}` fetches a public one."
        raise NotFound(f"there is no Minari dataset at {str(folder)!r}.{advice}", errno.ENOENT)
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(data).keys():
        raise UsageError(
            f"the Minari dataset at {str(folder)!r} doesn't state its spaces, so Minari would run the env that it "
            "names. If you trust it, pass `minari.load_dataset(...)` to `stepwell.integrations.minari.from_minari`."
        )
    return minari.MinariDataset(data)
