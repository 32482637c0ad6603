"""Exports a table or a view, and says what LeRobot's format doesn't keep."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepwell._api import episodes
from stepwell._api.episodes import Episode
from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable, table_of
from stepwell._errors import FieldError, NotEnoughData, UsageError, warn
from stepwell._exchange.exporting import Progress, episodes_of, held_still, steps_at_once, steps_of
from stepwell._exchange.writers.lerobot.data_set import DataSet
from stepwell._exchange.writers.lerobot.features import BOOKKEEPING, Feature, is_task, plan
from stepwell._os.atomic import whole_folder
from stepwell._schema import names
from stepwell._schema.pictures import picture_axes

_SLOWEST = 0.01
# Past this, a float32 is too coarse for the 0.1 ms within which LeRobot matches a frame.
_EXACT_SECONDS = 2048
_STATS_SHARE = 0.3


def export_lerobot(source: StepsOfTable, folder: Path, fps: float, progress: Progress) -> int:
    """Returns how many steps were written."""
    if not fps >= _SLOWEST:
        raise UsageError(f"fps: expected the steps a second, at least {_SLOWEST}, got {fps!r:.60}.")
    with whole_folder(folder) as draft, held_still(source, folder.parent) as still:
        export = _Export(still, fps)
        steps = export.write(draft, progress)
        # Where warnings are errors, no folder is left.
        for loss in export.losses:
            warn(f"{handle_of(source).where}: {loss}")
    return steps


class _Export:
    def __init__(self, source: StepsOfTable, fps: float) -> None:
        self._source, self._fps, self._steps_at_start = source, fps, len(steps_of(source))
        self._where, fields = handle_of(source).where, source.fields
        if not self._steps_at_start:
            raise NotEnoughData(f"{self._where} has no steps to export.")
        self._features, left_out = plan(fields, self._where)
        if not self._features:
            raise FieldError(f"{self._where} has no field that LeRobot can hold. It has {names.some(fields)}.")
        self._wanted = [name for name in fields if name not in left_out]
        self._has_tasks = any(is_task(name, field) for name, field in fields.items())
        self._other_labels: dict[str, None] = {}
        self._without_task = 0
        self.losses = [f"{name!r} is left out: {reason}." for name, reason in left_out.items()]

    def write(self, folder: Path, progress: Progress) -> int:
        held_bytes = handle_of(self._source).store.piece_bytes
        with contextlib.closing(DataSet(folder, self._features, self._fps, held_bytes)) as data_set:
            # First, since too little `ram` for them is an error.
            stats = self._stats()
            progress(_STATS_SHARE)
            most = steps_at_once(self._source)
            for episode in episodes_of(self._source):
                data_set.add_episode(self._pieces(episode, most))
                progress(_STATS_SHARE + (1 - _STATS_SHARE) * min(1, data_set.steps / self._steps_at_start))
            # There may be more, if a writer has added some meanwhile.
            if data_set.steps < self._steps_at_start:
                raise UsageError(f"{self._where} lost episodes while it was being exported. Export it again.")
            data_set.finish(stats)
        self.losses += self._changes(data_set)
        return data_set.steps

    def _stats(self) -> dict[str, Any]:
        numeric = [feature for feature in self._features if feature.kind != "text"]
        stats = self._source.stats([feature.name for feature in numeric]) if numeric else {}
        return {feature.key: feature.stats(stats[feature.name]) for feature in numeric}

    def _pieces(self, episode: Episode, most: int) -> Iterator[tuple[dict[str, Any], list[str]]]:
        task = self._task_of(episode)
        for batch in episodes.pieces(episode, self._wanted, most):
            steps = names.flatten(batch, self._where)
            yield steps, list(steps["task"]) if self._has_tasks else [task] * len(batch.ids)

    def _task_of(self, episode: Episode) -> str:
        labels = episode.labels
        task = labels.pop("task", None)
        self._other_labels |= dict.fromkeys(key for key in labels if key != "tasks" or not self._has_tasks)
        if task is None:
            self._without_task += not self._has_tasks
            return str(table_of(self._source).name)
        return task if isinstance(task, str) else json.dumps(task)

    def _changes(self, data_set: DataSet) -> Iterator[str]:
        if videos := [feature.name for feature in self._features if feature.kind == "video"]:
            yield f"LeRobot's video is lossy, so the frames of {names.some(videos)} come back close, but not equal."
            if data_set.longest / self._fps > _EXACT_SECONDS:
                yield f"an episode lasts over {_EXACT_SECONDS:,} s, so LeRobot needs a `tolerance_s` above its default."
        if stacks := [feature.name for feature in self._features if _is_stack(feature)]:
            yield f"{names.some(stacks)} is written as numbers, not as a camera: that takes uint8 with 1 or 3 channels."
        if renumbered := [key for key in BOOKKEEPING if key in data_set.renumbered]:
            yield f"{names.some(renumbered)} got new values, since LeRobot finds its frames and tasks by them."
        if self._without_task:
            yield f"{self._without_task:,} episodes have no label `task`, so the table's name is their task."
        if self._other_labels:
            yield f"the labels {names.some(self._other_labels)} are left out: LeRobot keeps only `task`."
        if handle_of(self._source).alpha is not None:
            yield "its priorities are left out."


def _is_stack(feature: Feature) -> bool:
    return feature.kind == "array" and len(feature.field.shape) > 2 and picture_axes(feature.field) is not None
