"""Finds the episodes in the data files. The metadata's totals are often stale, so they decide nothing."""

import collections
import dataclasses
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import numpy as np

from stepwell._exchange.readers.lerobot import columns, files, metadata
from stepwell._exchange.readers.lerobot.files import Template
from stepwell._exchange.readers.lerobot.metadata import Record
from stepwell._exchange.source import Account

_ROWS_AT_ONCE = 8192


@dataclasses.dataclass(slots=True)
class Episode:
    index: int
    length: int = 0
    task_indexes: dict[int, None] = dataclasses.field(default_factory=dict)  # in the order of their first steps


@dataclasses.dataclass(slots=True)
class DataFile:
    path: str
    numbers: dict[str, int]  # those in its path
    episodes: list[Episode]  # in the order of its rows, of which each has a run
    types: dict[str, Any]  # of its columns
    strays: Container[int] = ()  # the episodes that are left out

    def kept(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.index not in self.strays]


def find_files(root: Path, info: Record, account: Account) -> list[DataFile]:
    """Those that have steps, in order."""
    templates = [Template(text) for text in (info.get("data_path"), *metadata.DATA_PATHS) if text]
    paths = next(filter(None, (template.matches(root) for template in templates)), {})
    # LeRobot itself reads these, whatever the template says.
    paths = paths or {path: {} for path in files.find(root, "data/*/*.parquet")}
    numbers = {path: {name: int(text) for name, text in gaps.items()} for path, gaps in paths.items()}
    found: list[DataFile] = []
    for path in sorted(paths, key=lambda path: (numbers[path].get("episode_index", 0), *numbers[path].values())):
        if (file := _scan(root, path, numbers[path], account)).episodes:
            # There may be 100,000 files, which nearly always have the same columns.
            file.types = found[-1].types if found and found[-1].types == file.types else file.types
            found.append(file)
    if not found:
        raise ValueError(f"it has no steps in files such as {templates[0].text!r:.200}")
    counts = collections.Counter(episode.index for file in found for episode in file.episodes)
    if repeated := [index for index, count in counts.items() if count > 1]:
        raise ValueError(f"its data has the steps of episode {some(repeated)} in more than one place")
    return found


def without_strays(
    found: list[DataFile], records: dict[int, Record], is_whole: Callable[[DataFile, Episode], bool], account: Account
) -> list[DataFile]:
    """Killed or abandoned recordings leave episodes that the metadata doesn't list. Only whole ones are kept."""
    if not (listed := next((file for file in found if any(each.index in records for each in file.episodes)), None)):
        return found
    strays = {
        episode.index
        for file in found
        for episode in file.episodes
        if episode.index not in records and not (file.types.keys() == listed.types.keys() and is_whole(file, episode))
    }
    if strays:
        account.doubt(
            f"Episode {some(sorted(strays))} was left out: the metadata doesn't list it, and it lacks a video or has "
            "other columns."
        )
    for file in found:
        file.strays = strays
    return [file for file in found if file.kept()]


def compare(episodes: list[Episode], records: dict[int, Record], info: Record, account: Account) -> None:
    """Warns where the metadata and the data disagree."""
    lengths = {episode.index: episode.length for episode in episodes}
    stated = {index: record["length"] for index, record in records.items() if record.get("length") is not None}
    if missing := [index for index in records if index not in lengths]:
        account.doubt(f"Its metadata lists episode {some(missing)}, but no data file has their steps.")
    if other := [index for index, length in lengths.items() if not _is(stated.get(index, length), length)]:
        account.doubt(f"Its metadata gives another length for episode {some(other)}. The data's rows were taken.")
    for key, count in (("total_episodes", len(lengths)), ("total_frames", sum(lengths.values()))):
        if not _is(info.get(key, count), count):
            account.doubt(f"{metadata.INFO} gives {key} as {info[key]!r:.30}, but the data files have {count:,}.")


def some(indexes: list[int]) -> str:
    return ", ".join(map(str, indexes[:8])) + (f" and {len(indexes) - 8:,} more" if len(indexes) > 8 else "")


def _is(stated: object, count: int) -> bool:
    return stated in (count, str(count))


def _scan(root: Path, path: str, numbers: dict[str, int], account: Account) -> DataFile:
    episodes: list[Episode] = []
    with files.parquet(root, path) as file:
        types = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
        if "episode_index" not in types and "episode_index" not in numbers:
            raise ValueError(f"{path!r} has no column `episode_index`")
        wanted = [key for key in ("episode_index", "frame_index", "task_index") if key in types]
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=wanted, use_threads=False):
            values = {key: columns.one_number_each(batch[key], key, path) for key in wanted}
            indexes = values.get("episode_index", np.full(len(batch), numbers.get("episode_index")))
            if "frame_index" in values and np.any((np.diff(values["frame_index"]) != 1) & (np.diff(indexes) == 0)):
                account.doubt("In some episodes `frame_index` doesn't go up by 1. The rows were taken as they lie.")
            _extend(episodes, indexes, values.get("task_index"))
    if "episode_index" in numbers and episodes:
        _number_by_name(episodes, path, numbers["episode_index"], account)
    return DataFile(path, numbers, episodes, types)


def _extend(episodes: list[Episode], indexes: Any, task_indexes: Any) -> None:
    for rows in np.split(np.arange(len(indexes)), np.flatnonzero(np.diff(indexes)) + 1) if len(indexes) else ():
        if not episodes or episodes[-1].index != indexes[rows[0]]:
            episodes.append(Episode(metadata.whole(indexes[rows[0]], "the column `episode_index`")))
        episodes[-1].length += len(rows)
        if task_indexes is not None:
            episodes[-1].task_indexes |= dict.fromkeys(task_indexes[rows].tolist())


def _number_by_name(episodes: list[Episode], path: str, index: int, account: Account) -> None:
    """People merge data sets by renaming the files, videos included, and leave the column as it was."""
    if len(episodes) > 1:
        raise ValueError(f"{path!r} is the file of one episode, but its `episode_index` changes")
    if episodes[0].index != index:
        account.doubt("Some files' names differ from their `episode_index`. Videos were matched by the files' names.")
    episodes[0].index = index
