"""Looks a data set over, and then reads it in pieces."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stepwell._exchange.readers.lerobot import episodes, files, metadata
from stepwell._exchange.readers.lerobot.clips import Clips
from stepwell._exchange.readers.lerobot.columns import Column, one_number_each
from stepwell._exchange.readers.lerobot.episodes import DataFile, Episode
from stepwell._exchange.readers.lerobot.tasks import Tasks
from stepwell._exchange.readers.lerobot.videos import Camera
from stepwell._exchange.source import Piece, Request, Source
from stepwell._schema.field import Field, fixed_size
from stepwell._tables.copying import ENDS_STREAM, FINISHES_EPISODE, Places


def survey(root: Path, request: Request) -> Source:
    data_set = _DataSet(root, request)
    return Source(data_set.fields, data_set.steps, data_set.pieces)


class _DataSet:
    def __init__(self, root: Path, request: Request) -> None:
        self._root, self._account, self._piece_bytes = root, request.account, request.piece_bytes
        info = metadata.read_info(root)
        self._features, found = info["features"], episodes.find_files(root, info, self._account)
        records = metadata.read_episodes(root)
        self._clips = Clips(root, info, records, found[0])
        cameras = [key for key in self._clips.cameras if not request.naming.skips(key)]
        self._files = episodes.without_strays(
            found, records, functools.partial(self._clips.exist, cameras), self._account
        )
        kept = [episode for file in self._files for episode in file.kept()]
        episodes.compare(kept, records, info, self._account)
        self._tasks = Tasks(metadata.read_tasks(root), records, kept, self._account)
        self.steps = sum(episode.length for episode in kept)
        request.require_room(self.steps)

        stored = list(
            dict.fromkeys(key for file in self._files for key in file.types if key not in self._clips.cameras)
        )
        made = ["task"] if self._tasks.vary_by_step and "task" not in stored else []
        self._names = request.naming.fields_of([*stored, *cameras, *made])
        self._adds_task = bool(made) and "task" in self._names
        self._columns = self._survey_columns([key for key in stored if key in self._names])
        self._cameras = {key: self._survey_camera(key) for key in cameras}
        fields = {key: column.field for key, column in self._columns.items()}
        fields |= {key: camera.field for key, camera in self._cameras.items()}
        fields |= {"task": Field((), str)} if self._adds_task else {}
        self.fields = {self._names[key]: field for key, field in fields.items()}
        self._report([key for key in self._features if key not in (*stored, *self._clips.cameras)], request)

    def pieces(self, most: int) -> Iterator[Piece]:
        # A step is there as Arrow has it, and as an array.
        step_bytes = 2 * sum(map(fixed_size, self.fields.values())) + 256
        most = max(1, min(most, self._piece_bytes // step_bytes))
        with contextlib.ExitStack() as stack:
            for camera in self._cameras.values():
                stack.callback(camera.close)
            for file in self._files:
                for episode, t, rows in self._rows(file, most):
                    if episode.index not in file.strays:
                        yield self._piece(file, episode, t, rows)

    def _survey_columns(self, keys: list[str]) -> dict[str, Column]:
        for key in keys:
            self._require_everywhere(key, f"Use --skip {key}")
        with files.parquet(self._root, self._files[0].path) as file:
            first = next(file.iter_batches(1, columns=keys, use_threads=False))
        types = {key: {file.types[key] for file in self._files} for key in keys}
        return {key: Column(self._root, key, first[key], types[key], self._features.get(key, {})) for key in keys}

    def _survey_camera(self, key: str) -> Camera:
        self._require_everywhere("timestamp", f"Without it no frame can be matched, so use --skip {key}")
        clips = [self._clips.of(key, file, episode) for file in self._files for episode in file.kept()]
        return Camera(self._root, key, clips[0], metadata.is_depth(self._features.get(key, {})), self._account)

    def _require_everywhere(self, key: str, advice: str) -> None:
        if lacking := next((file for file in self._files if key not in file.types), None):
            raise ValueError(f"{lacking.path!r} has no column {key!r}. {advice}")

    def _report(self, absent: list[str], request: Request) -> None:
        if not self._features:
            self._account.doubt(f"{metadata.INFO} lists no features, so they were taken from the files.")
        for key in absent:
            if not request.naming.skips(key):
                self._account.leave_out(key, f"is in {metadata.INFO} but in no data file")
        for key, column in self._columns.items():
            if column.is_json:
                self._account.note(f"{key!r} holds neither numbers nor text, so each step has it as JSON.")
        for key, camera in self._cameras.items():
            if camera.field.dtype != np.uint8:
                self._account.note(
                    f"{key!r} has its video's depth codes. {metadata.INFO} says how they were quantized."
                )

    def _rows(self, file: DataFile, most: int) -> Iterator[tuple[Episode, int, Any]]:
        """Runs of one episode's rows, each with the place of its first in that episode."""
        wanted = [key for key in file.types if key in self._columns or key in ("timestamp", "task_index", "task")]
        with files.parquet(self._root, file.path) as opened:
            batches, batch = opened.iter_batches(most, columns=wanted, use_threads=False), None
            for episode in file.episodes:
                t = 0
                while t < episode.length:
                    if not (batch := batch or next(batches, None)):
                        raise ValueError(f"{file.path!r} has changed while it was being read")
                    rows, batch = batch[: episode.length - t], batch[episode.length - t :]
                    yield episode, t, rows
                    t += len(rows)

    def _piece(self, file: DataFile, episode: Episode, start: int, rows: Any) -> Piece:
        steps = {key: column.read(rows[key], file.path) for key, column in self._columns.items()}
        for key, camera in self._cameras.items():
            if start == 0:
                camera.begin(self._clips.of(key, file, episode))
            steps[key] = camera.read(one_number_each(rows["timestamp"], "timestamp", file.path))
        if self._adds_task:
            steps["task"] = self._tasks.of_steps(one_number_each(rows["task_index"], "task_index", file.path))
        t, index = np.arange(start, start + len(rows)), np.full(len(rows), episode.index)
        places = Places(index, index, t, np.where(t == episode.length - 1, FINISHES_EPISODE | ENDS_STREAM, 0))
        labels = [b""] * len(rows)
        if start == 0:
            labels[0] = self._tasks.labels_of(episode, rows["task"][0].as_py() if "task" in file.types else None)
        return Piece({self._names[key]: values for key, values in steps.items()}, places, labels=labels)
