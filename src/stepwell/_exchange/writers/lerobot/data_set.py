"""A LeRobot folder that is being written, episode by episode."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from stepwell._exchange.readers.lerobot.metadata import DATA_PATHS, EPISODES_PATH, INFO, TASKS_PATH, VIDEO_PATHS
from stepwell._exchange.writers.lerobot import files
from stepwell._exchange.writers.lerobot.features import BOOKKEEPING, Feature
from stepwell._exchange.writers.lerobot.files import Rows, Series, Video

# LeRobot reads the tasks with pandas, and takes their texts from the index.
_TASK_IS_THE_INDEX = {
    "index_columns": ["task"],
    "columns": [
        {
            "name": "task_index",
            "field_name": "task_index",
            "pandas_type": "int64",
            "numpy_type": "int64",
            "metadata": None,
        },
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None},
    ],
}


class DataSet:
    def __init__(self, folder: Path, features: list[Feature], fps: float, held_bytes: int) -> None:
        self._folder, self._features, self._fps = folder, features, fps
        self._data, self._records = Rows(folder, DATA_PATHS[0], held_bytes), Rows(folder, EPISODES_PATH, held_bytes)
        self._videos = {
            feature.key: Video(folder, VIDEO_PATHS[0], feature.key, feature.describe()["shape"][:2], fps)
            for feature in features
            if feature.kind == "video"
        }
        self._series: list[Series] = [self._data, self._records, *self._videos.values()]
        self._tasks: dict[str, int] = {}
        self.steps = self.episodes = self.longest = 0
        self.renumbered: dict[str, None] = {}  # the table's own bookkeeping fields, where they now have other values

    def add_episode(self, pieces: Iterable[tuple[Mapping[str, Any], list[str]]]) -> None:
        """Each piece is some steps by flat name, and the task of each."""
        first, starts = self.steps, {key: video.seconds for key, video in self._videos.items()}
        tasks: dict[str, None] = {}
        for steps, their_tasks in pieces:
            self._add_steps(steps, their_tasks, self.steps - first)
            tasks |= dict.fromkeys(their_tasks)
        if self.steps > first:
            self._records.add({key: [value] for key, value in self._record(first, list(tasks), starts).items()})
            self.episodes, self.longest = self.episodes + 1, max(self.longest, self.steps - first)
            for series in self._series:
                series.end_episode()

    def finish(self, stats: Mapping[str, Any]) -> None:
        for series in self._series:
            series.finish()
        tasks = pyarrow.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        with (self._folder / TASKS_PATH).open("xb") as file:
            pyarrow.parquet.write_table(tasks.replace_schema_metadata({"pandas": json.dumps(_TASK_IS_THE_INDEX)}), file)
        (self._folder / "meta/stats.json").write_text(json.dumps(stats))
        (self._folder / INFO).write_text(json.dumps(self._info(), indent=4))

    def close(self) -> None:
        for series in self._series:
            series.abandon()

    def _add_steps(self, steps: Mapping[str, Any], tasks: list[str], t: int) -> None:
        columns = {}
        for feature in self._features:
            if feature.kind == "video":
                self._videos[feature.key].add(feature.frames(steps[feature.name]))
            else:
                columns[feature.key] = feature.to_arrow(steps[feature.name])
        for key, values in self._bookkeeping(tasks, t).items():
            columns[key] = values.astype(BOOKKEEPING[key])
            if key in steps and not np.array_equal(np.array(steps[key], object).ravel(), columns[key]):
                self.renumbered[key] = None
        self._data.add(columns)
        self.steps += len(tasks)

    def _bookkeeping(self, tasks: list[str], t: int) -> dict[str, Any]:
        rows = np.arange(len(tasks))
        return {
            "timestamp": (t + rows) / self._fps,
            "frame_index": t + rows,
            "episode_index": np.full(len(rows), self.episodes),
            "index": self.steps + rows,
            "task_index": np.array([self._tasks.setdefault(task, len(self._tasks)) for task in tasks]),
        }

    def _record(self, first: int, tasks: list[str], starts: dict[str, float]) -> dict[str, Any]:
        record = {"episode_index": self.episodes, "tasks": tasks, "length": self.steps - first}
        record |= {"dataset_from_index": first, "dataset_to_index": self.steps}
        places: dict[str, Mapping[str, float]] = {"data": self._data.place, "meta/episodes": self._records.place}
        for key, video in self._videos.items():
            places[f"videos/{key}"] = {**video.place, "from_timestamp": starts[key], "to_timestamp": video.seconds}
        return record | {f"{part}/{name}": value for part, place in places.items() for name, value in place.items()}

    def _info(self) -> dict[str, Any]:
        features = {feature.key: feature.describe() for feature in self._features}
        for key, video in self._videos.items():
            features[key]["info"] |= video.describe()
        features |= {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in BOOKKEEPING.items()}
        return {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": self.episodes,
            "total_frames": self.steps,
            "total_tasks": len(self._tasks),
            "chunks_size": files.FILES_IN_CHUNK,
            "data_files_size_in_mb": files.DATA_MB,
            "video_files_size_in_mb": files.VIDEO_MB,
            "fps": files.plain(self._fps),
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": DATA_PATHS[0],
            "video_path": VIDEO_PATHS[0] if self._videos else None,
            "features": features,
        }
