"""The module that LeRobot loads for a data set whose `storage_format` is ours."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.datasets import feature_utils, utils, video_utils
from lerobot.datasets.dataset_reader import BaseDatasetReader

import stepwell
from stepwell._errors import BadIndex, UsageError
from stepwell._schema import names
from stepwell._schema.convert import Array
from stepwell.integrations.lerobot._layout import STORE, TABLE

Item = dict[str, Any]


class Reader(BaseDatasetReader):  # type: ignore[misc]
    """Gives the items that LeRobot's own reader gives for the original. It pickles with a handle of the table."""

    def __init__(
        self,
        *,
        meta: Any,
        episodes: list[int] | None,
        delta_timestamps: dict[str, list[float]] | None,
        image_transforms: Callable[[Any], Any] | None,
        tolerance_s: float,
        return_uint8: bool,
        depth_output_unit: str,
        storage_options: dict[str, str] | None = None,
        **_for_the_hub_or_for_videos: object,
    ) -> None:
        self._meta, self._return_uint8, self._depth_unit = meta, return_uint8, depth_output_unit
        self._table = _open_table(meta, storage_options or {})
        self.set_image_transforms(image_transforms)
        feature_utils.check_delta_timestamps(delta_timestamps or {}, meta.fps, tolerance_s)
        self.delta_indices = feature_utils.get_delta_indices(delta_timestamps or {}, meta.fps)
        if unknown := [key for key in self.delta_indices if key not in meta.features]:
            raise UsageError(f"delta_timestamps: there is no {names.some(unknown)}, only {names.some(meta.features)}.")
        self._depth_encoders = video_utils.depth_encoder_configs(meta)
        self._depth_image_units = video_utils.image_depth_units(meta)

        self.episodes = utils.resolve_episode_indices(episodes, meta.total_episodes)
        bounds = meta.episodes.with_format("numpy", columns=["dataset_from_index", "dataset_to_index"])[:]
        self._starts, self._stops = bounds["dataset_from_index"], bounds["dataset_to_index"]
        # However they were listed, the chosen episodes' steps keep the data set's order.
        self._chosen = np.arange(len(self._starts)) if self.episodes is None else np.unique(self.episodes).astype(int)
        self._steps_before = np.cumsum([0, *(self._stops - self._starts)[self._chosen]])

    @property
    def num_frames(self) -> int:
        return int(self._steps_before[-1])

    @property
    def num_episodes(self) -> int:
        return len(self._chosen if self.episodes is None else self.episodes)

    @functools.cached_property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        if self.episodes is None:
            return None
        return {id: row for row, id in enumerate(self._locate(range(self.num_frames))[0].tolist())}

    def get_item(self, idx: int) -> Item:
        return self.get_items([idx])[0]

    def get_items(self, indices: Sequence[int]) -> list[Item]:
        if not len(indices):
            return []
        columns = self._read(*self._locate(indices))
        items = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        camera_keys, depth_keys = self._meta.camera_keys, self._meta.depth_keys
        task_of = functools.cache(functools.partial(utils.task_name, self._meta.tasks))
        for item in items:
            video_utils.apply_rgb_transforms(item, self._image_transforms, camera_keys, depth_keys)
            video_utils.convert_image_depth_units(item, self._depth_image_units, self._depth_unit)
            item["task"] = task_of(int(item["task_index"]))
        return items

    def _locate(self, indices: Sequence[int]) -> tuple[Array, Array]:
        """The id and the episode of each item."""
        rows, count = np.array([int(index) for index in indices], np.int64), self.num_frames
        if len(wrong := rows[(rows < -count) | (rows >= count)]):
            raise BadIndex(f"the data set has {count:,} items, so none at index {wrong[0]}.")
        rows %= max(1, count)
        ranks = np.searchsorted(self._steps_before, rows, side="right") - 1
        return self._starts[self._chosen[ranks]] + rows - self._steps_before[ranks], self._chosen[ranks]

    def _read(self, ids: Array, episodes: Array) -> dict[str, Any]:
        """Unlike with a table's `offsets`, every field repeats its edge, a `reward` too."""
        columns = dict(
            self._table.get(ids, fields=[key for key in self._meta.features if key not in self.delta_indices])
        )
        first, last, masks = self._starts[episodes, None], self._stops[episodes, None] - 1, {}
        for key, offsets in self.delta_indices.items():
            wanted = ids[:, None] + np.array(offsets, np.int64)
            columns[key] = self._table.get(wanted.clip(first, last), fields=key)[key]
            masks[f"{key}_is_pad"] = torch.from_numpy((wanted < first) | (wanted > last))
        return {key: self._convert(key, column) for key, column in columns.items()} | masks

    def _convert(self, key: str, column: Any) -> Any:
        feature = self._meta.features[key]
        if not isinstance(column, np.ndarray):
            return column
        if feature["dtype"] == "video":
            return self._video_frames(key, column)
        if feature["dtype"] == "image":
            images = column.astype(np.float32) if column.dtype == np.uint16 else column
            pixels = torch.from_numpy(images).movedim(-1, -3)
            return pixels.to(torch.float32).div_(255) if column.dtype == np.uint8 else pixels
        # LeRobot makes its tensors from Python's numbers, which have no width.
        dtype = {"f": np.float32, "b": np.bool_}.get(np.dtype(feature["dtype"]).kind, np.int64)
        values = torch.from_numpy(column.astype(feature["dtype"], copy=False).astype(dtype, copy=False))
        leading = column.shape[: 2 if key in self.delta_indices else 1]
        return values.reshape(leading) if feature["shape"] == (1,) else values

    def _video_frames(self, key: str, column: Array) -> Any:
        # LeRobot drops a video's time axis if it has one offset.
        column = column[:, 0] if len(self.delta_indices.get(key, ())) == 1 else column
        if key in self._depth_encoders:
            codes = torch.from_numpy(column.astype(np.float32)).movedim(-1, -3)
            return video_utils.dequantize_depth_frames(codes, self._depth_encoders[key], self._depth_unit)
        frames = torch.from_numpy(column).movedim(-1, -3)
        return frames if self._return_uint8 else frames.to(torch.float32).div_(255)


def _open_table(meta: Any, options: dict[str, str]) -> stepwell.Table:
    if unknown := [name for name in options if name != "ram"]:
        raise UsageError(f"storage_options: expected only 'ram', got {names.some(unknown)}.")
    table = stepwell.open(Path(meta.root, STORE), ram=options.get("ram"), readonly=True).tables[TABLE]
    if not len(table) == len(table.ids) == meta.total_frames:
        raise UsageError(
            f"the copy {str(meta.root)!r} has {len(table):,} steps, but its metadata has {meta.total_frames:,}. "
            "Make the copy again."
        )
    return table


def localize_root(repo_id: str | None, root: str | Path, *_: object, **__: object) -> Path:
    """LeRobot asks each format whether a URL is one of its data sets."""
    raise FileNotFoundError(f"a Stepwell copy is a local folder, and {str(root)!r} is none.")


DATASET_READER = Reader
