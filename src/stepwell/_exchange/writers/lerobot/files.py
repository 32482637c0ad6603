"""The Parquet files and the videos of a data set, which are written a piece at a time."""

import contextlib
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import pyarrow
import pyarrow.parquet

from stepwell._schema.convert import Array

FILES_IN_CHUNK = 1000
DATA_MB, VIDEO_MB = 100, 200
# A keyframe every 2 frames is LeRobot's own choice, for reading at random. With no look-ahead few frames are held.
CRF, KEYFRAME_EVERY = 18, 2
_X264 = {"crf": str(CRF), "g": str(KEYFRAME_EVERY), "preset": "veryfast", "tune": "zerolatency"}
# Each small batch that is held keeps the C allocator from using the gap of a freed frame again.
_MOST_BATCHES_HELD = 8


class Series:
    """Files that are numbered in chunks. A new one begins only between two episodes."""

    def __init__(self, folder: Path, template: str, most_mb: int, **names: str) -> None:
        self._folder, self._template, self._most_bytes, self._names = folder, template, most_mb * 2**20, names
        self._number, self._file = 0, contextlib.ExitStack()

    @property
    def place(self) -> dict[str, int]:
        return dict(zip(("chunk_index", "file_index"), divmod(self._number, FILES_IN_CHUNK), strict=True))

    def end_episode(self) -> None:
        if self._path.exists() and self._path.stat().st_size >= self._most_bytes:
            self.finish()
            self._number += 1

    def finish(self) -> None:
        """Completes the file."""
        self._file.close()

    def abandon(self) -> None:
        """After an error, which is the one to report."""
        with contextlib.suppress(OSError, av.FFmpegError):
            self._file.close()

    @property
    def _path(self) -> Path:
        return self._folder / self._template.format(**self.place, **self._names)

    def _create(self) -> Any:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return self._file.enter_context(self._path.open("xb"))


class Rows(Series):
    """Short episodes share a row group, since each group takes memory until its file is closed."""

    def __init__(self, folder: Path, template: str, held_bytes: int) -> None:
        super().__init__(folder, template, DATA_MB)
        self._held: list[Any] = []
        self._held_bytes, self._most_held = 0, held_bytes
        self._writer: Any = None

    def add(self, columns: dict[str, Any]) -> None:
        self._held.append(pyarrow.record_batch(columns))
        self._held_bytes += self._held[-1].nbytes
        if self._held_bytes >= self._most_held:
            self._write()
        elif len(self._held) >= _MOST_BATCHES_HELD:
            self._held = pyarrow.Table.from_batches(self._held).combine_chunks().to_batches()

    def finish(self) -> None:
        self._write()
        super().finish()
        self._writer = None

    def _write(self) -> None:
        if self._held:
            table, self._held, self._held_bytes = pyarrow.Table.from_batches(self._held), [], 0
            if self._writer is None:
                repetitive = _repetitive_columns(table.schema)
                writer = pyarrow.parquet.ParquetWriter(self._create(), table.schema, use_dictionary=repetitive)
                self._writer = self._file.enter_context(writer)
            self._writer.write_table(table)


def _repetitive_columns(schema: Any) -> list[str]:
    """Parquet's paths of the integers and the text. A dictionary of floats would only make the file and RSS larger."""
    paths = []
    for path, kind in zip(schema.names, schema.types, strict=True):
        while pyarrow.types.is_fixed_size_list(kind):
            path, kind = f"{path}.list.element", kind.value_type
        if pyarrow.types.is_integer(kind) or pyarrow.types.is_string(kind):
            paths.append(path)
    return paths


class Video(Series):
    """H.264, which takes a small part of the memory that LeRobot's default, AV1, does."""

    def __init__(self, folder: Path, template: str, key: str, size: tuple[int, int], fps: float) -> None:
        super().__init__(folder, template, VIDEO_MB, video_key=key)
        (self._height, self._width), self._rate = size, Fraction(fps).limit_denominator(10_000)
        # The usual format halves the colours' resolution, which an odd side doesn't allow.
        self._pixel_format = "yuv444p" if self._height % 2 or self._width % 2 else "yuv420p"
        self._stream: Any = None
        self._count = 0

    @property
    def seconds(self) -> float:
        """In this file so far."""
        return float(self._count / self._rate)

    def describe(self) -> dict[str, Any]:
        facts = {"height": self._height, "width": self._width, "codec": "h264", "pix_fmt": self._pixel_format}
        facts |= {"fps": plain(float(self._rate)), "channels": 3, "g": KEYFRAME_EVERY, "crf": CRF}
        return {**{f"video.{name}": value for name, value in facts.items()}, "has_audio": False}

    def add(self, frames: Array) -> None:
        if self._stream is None:
            self._open()
        for pixels in frames.repeat(3, axis=-1) if frames.shape[-1] == 1 else frames:
            frame = av.VideoFrame.from_ndarray(pixels.copy(), "rgb24")
            frame.pts, frame.time_base = self._count, 1 / self._rate
            self._container.mux(self._stream.encode(frame))
            self._count += 1

    def finish(self) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode(None))
        super().finish()
        self._stream, self._count = None, 0

    def _open(self) -> None:
        self._container = self._file.enter_context(av.open(self._create(), "w", format="mp4"))
        self._stream = self._container.add_stream("libx264", rate=self._rate, options=_X264)
        self._stream.height, self._stream.width, self._stream.pix_fmt = self._height, self._width, self._pixel_format
        self._stream.codec_context.thread_count = 2


def plain(fps: float) -> float:
    """LeRobot expects a whole rate to be an int."""
    return int(fps) if fps == int(fps) else fps
