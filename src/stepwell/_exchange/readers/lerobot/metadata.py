"""What the folder `meta` says: the features, the tasks, and a record of each episode."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepwell._exchange.readers.lerobot import files
from stepwell._exchange.source import parse_json

Record = dict[str, Any]

INFO = "meta/info.json"
# Those of version 3, and of version 2.
DATA_PATHS = (
    "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
)
VIDEO_PATHS = (
    "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
)
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
TASKS_PATH = "meta/tasks.parquet"


def read_info(root: Path) -> Record:
    """An empty file says nothing, so the usual layout is assumed."""
    content = files.checked(root, INFO).read_bytes()
    info = parse_json(content, INFO) if content.strip() else {}
    if re.match(r"v?[01]\.", str(info.get("codebase_version"))):
        raise ValueError(f"it is of version {info['codebase_version']!s:.20}. Convert it to 2 or 3 with LeRobot")
    if info.get("storage_format") not in (None, "lerobot"):
        raise ValueError(f"its storage_format is {info['storage_format']!r:.60}. Use the folder that it was made from")
    features = info["features"] = info.get("features") or {}
    if not isinstance(features, dict) or not all(isinstance(feature, dict) for feature in features.values()):
        raise ValueError(f"expected `features` in {INFO} to hold an object for each key, got {features!r:.80}")
    return info


def is_depth(feature: Record) -> bool:
    notes = (feature.get("info"), feature.get("video_info"))
    return any(
        isinstance(note, dict) and (note.get("is_depth_map") or note.get("video.is_depth_map")) for note in notes
    )


def read_tasks(root: Path) -> dict[int, str]:
    """By `task_index`."""
    tasks: dict[int, str] = {}
    for where, record in _records(root, files.find(root, TASKS_PATH), "meta/tasks.jsonl"):
        # pandas gives that name to an index that has none.
        text = record.get("task", record.get("__index_level_0__"))
        index = whole(record.get("task_index"), f"`task_index` in {where}")
        if isinstance(text, str) and tasks.setdefault(index, text) != text:
            raise ValueError(f"{where} gives task {index} twice, as {tasks[index]!r:.60} and as {text!r:.60}")
    return tasks


def read_episodes(root: Path) -> dict[int, Record]:
    """By `episode_index`."""
    episodes: dict[int, Record] = {}
    tables = files.find(root, "meta/episodes/*/*.parquet", "meta/episodes/*.parquet", "meta/episodes.parquet")
    for where, record in _records(root, tables, "meta/episodes.jsonl"):
        index = whole(record.get("episode_index"), f"`episode_index` in {where}")
        if episodes.setdefault(index, record) != record and where.endswith(".parquet"):
            raise ValueError(f"{where} has two records of episode {index}, which disagree")
    return episodes


def whole(value: Any, what: str) -> int:
    """Some tools write 3 as 3.0, or as "3"."""
    if not re.fullmatch(r"\d{1,18}(\.0*)?", str(value)):
        raise ValueError(f"expected a whole number for {what}, got {value!r:.60}")
    return int(str(value).partition(".")[0])


def _records(root: Path, tables: list[str], lines: str) -> Iterator[tuple[str, Record]]:
    """From version 3's Parquet files, or else from version 2's lines of JSON. Each comes with its place."""
    for relative in tables:
        with files.parquet(root, relative) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            for batch in file.iter_batches(1024, columns=columns, use_threads=False):
                yield from ((relative, record) for record in batch.to_pylist())
    if not tables and os.path.lexists(root / lines):
        with files.opened(root, lines) as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield f"{lines}, line {number}", parse_json(line, f"{lines}, line {number},")
