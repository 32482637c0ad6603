"""Which cameras a data set has, and where each episode lies in their videos."""

import math
from collections.abc import Container
from pathlib import Path

from stepwell._exchange.readers.lerobot import files, metadata
from stepwell._exchange.readers.lerobot.episodes import DataFile, Episode
from stepwell._exchange.readers.lerobot.files import Template
from stepwell._exchange.readers.lerobot.metadata import Record
from stepwell._exchange.readers.lerobot.videos import Clip


class Clips:
    """Version 2 has a video for each episode. In version 3 they share some, and their records say where."""

    def __init__(self, root: Path, info: Record, records: dict[int, Record], first: DataFile) -> None:
        self._root, self._info, self._records = root, info, records
        version_3, version_2 = metadata.VIDEO_PATHS
        usual_path = version_2 if "episode_index" in first.numbers else version_3
        self._template = Template(info.get("video_path") or usual_path)
        self.cameras = self._find_cameras(first.types)

    def exist(self, keys: list[str], file: DataFile, episode: Episode) -> bool:
        try:
            return all(self.of(key, file, episode) for key in keys)
        except ValueError:
            return False

    def _find_cameras(self, columns: Container[str]) -> list[str]:
        """Some tools state another `dtype` for a camera whose videos they write."""
        filmed = {gaps.get("video_key", "video") for gaps in self._template.matches(self._root).values()}
        features = self._info["features"] or {key: {} for key in sorted(filmed)}
        return [
            key for key in features if features[key].get("dtype") == "video" or (key in filmed and key not in columns)
        ]

    def of(self, key: str, file: DataFile, episode: Episode) -> Clip:
        """Raises `ValueError` if the metadata doesn't place the episode, or the video's file is missing."""
        try:
            is_own = "episode_index" in self._template.names
            clip = self._own(key, file, episode) if is_own else self._shared(key, episode.index)
            files.checked(self._root, clip.path)
        except ValueError as error:
            raise ValueError(f"{error}. To import the rest, use --skip {key}") from error
        return clip

    def _own(self, key: str, file: DataFile, episode: Episode) -> Clip:
        index, chunk = episode.index, file.numbers.get("episode_chunk", file.numbers.get("chunk_index"))
        if chunk is None:
            chunk = index // (metadata.whole(self._info.get("chunks_size", 1000), "`chunks_size`") or 1000)
        numbers = {"episode_index": index, "file_index": index, "episode_chunk": chunk, "chunk_index": chunk}
        return Clip(self._template.fill(video_key=key, **numbers), steps=episode.length)

    def _shared(self, key: str, index: int) -> Clip:
        record, names = self._records.get(index, {}), ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        chunk, file, start, stop = (record.get(f"videos/{key}/{name}") for name in names)
        if chunk is None or file is None or not isinstance(start, int | float) or not 0 <= start < math.inf:
            raise ValueError(f"meta/episodes doesn't say where episode {index} lies in the videos of {key!r}")
        chunk, file = (metadata.whole(number, f"the video of episode {index}") for number in (chunk, file))
        path = self._template.fill(video_key=key, chunk_index=chunk, episode_chunk=chunk, file_index=file)
        return Clip(path, start, math.inf if stop is None else float(stop))
