"""Decodes one camera's videos, and gives each step the frame that was shown at its time."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from stepwell._exchange.readers.lerobot import files
from stepwell._exchange.source import Account
from stepwell._schema.convert import Array
from stepwell._schema.field import Field

# FFmpeg goes by a file's content, and would follow a playlist to other files or to a URL.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "none"}
# In frames. Below a half, so that a clock that drifts is an error before it picks the wrong frame.
_TOLERANCE = 0.25
_SEEK_BEYOND_SECONDS = 5


class Clip(NamedTuple):
    """Where an episode's frames are. The times are in seconds."""

    path: str
    start: float = 0.0
    stop: float = math.inf
    steps: int | None = None  # of the episode, if the whole video is its own


class Camera:
    """It has one file open at a time, and its field is that of `first`'s frames."""

    def __init__(self, root: Path, key: str, first: Clip, is_depth: bool, account: Account) -> None:
        self._root, self._key, self._clip, self._account = root, key, first, account
        self._files, self._reformatter = contextlib.ExitStack(), VideoReformatter()
        self._path: str | None = None  # of the open file
        with contextlib.closing(self), self._explained():
            self._open()
            if (frame := next(self._frames, None)) is None:
                raise ValueError(f"{first.path!r} has no frames")
            self._format = _pixel_format(frame.format, is_depth)
            pixels = self._pixels(frame)
        self._shape, self.field = pixels.shape, Field(pixels.shape, pixels.dtype)

    def begin(self, clip: Clip) -> None:
        """Goes to the next episode."""
        self._clip, self._last_time = clip, -math.inf
        with self._explained():
            if clip.path != self._path:
                self._open()
            if not self._shown + self._tolerance < clip.start < max(self._shown, 0) + _SEEK_BEYOND_SECONDS:
                self._seek(clip.start)

    def read(self, timestamps: Array) -> Array:
        """The times count from the episode's start."""
        frames = np.empty((len(timestamps), *self._shape), self.field.dtype)
        has_frame_for_each_step = self._stream.frames == self._clip.steps
        find = self._next_frame if has_frame_for_each_step else self._frame_at
        with self._explained():
            for row, timestamp in enumerate(timestamps.tolist()):
                pixels = self._pixels(find(self._clip.start + timestamp))
                if pixels.shape != self._shape:
                    raise ValueError(f"{self._path!r} has frames of {pixels.shape}, but the first is {self._shape}")
                frames[row] = pixels
        return frames

    def close(self) -> None:
        self._files.close()
        self._path = None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        advice = f"To import the rest, use --skip {self._key}"
        try:
            yield
        except av.FFmpegError as error:
            problem = f"{self._clip.path!r} is cut short, damaged, or no MP4, Matroska or AVI file ({error.strerror})"
            raise ValueError(f"{problem}. {advice}") from error
        except ValueError as error:
            raise ValueError(f"{error}. {advice}") from error

    def _open(self) -> None:
        self.close()
        file = self._files.enter_context(files.opened(self._root, self._clip.path))
        self._container = self._files.enter_context(av.open(file, "r", container_options=_CONTAINERS))
        if not self._container.streams.video or self._container.streams.video[0].codec_context is None:
            raise ValueError(f"{self._clip.path!r} has no video that can be decoded")
        self._stream: Any = self._container.streams.video[0]
        # A decoder would otherwise paint over damage, and take memory for a thread on every core.
        self._stream.codec_context.options, self._stream.codec_context.thread_count = {"err_detect": "explode"}, 2
        self._tolerance = _TOLERANCE / float(self._stream.average_rate or self._stream.guessed_rate or 1000)
        self._path, self._frames, self._shown = self._clip.path, self._decode(), -math.inf

    def _seek(self, time: float) -> None:
        self._container.seek(int((time - self._tolerance) / self._stream.time_base), stream=self._stream)
        self._frames, self._shown = self._decode(), -math.inf

    def _decode(self) -> Iterator[Any]:
        for packet in self._container.demux(self._stream):
            frames = [] if packet.is_corrupt else packet.decode()
            if packet.is_corrupt or any(frame.is_corrupt or frame.time is None for frame in frames):
                raise ValueError(f"{self._path!r} is cut short or damaged")
            yield from frames

    def _next_frame(self, time: float) -> Any:
        """With a frame for each step there is only one way to match them, so the times may be a wall clock's."""
        if not time > self._last_time:
            raise ValueError(f"the times of the steps in {self._path!r} don't rise: {time:.4f} s is out of order")
        if (frame := next(self._frames, None)) is None:
            raise ValueError(f"{self._path!r} is cut short: it ends before the step at {time:.4f} s")
        if abs(frame.time - time) > self._tolerance:
            self._account.doubt(
                f"The frames of {self._key!r} aren't at their steps' times. They were taken in order, since the "
                "videos have one for each step."
            )
        self._last_time, self._shown = time, frame.time
        return frame

    def _frame_at(self, time: float) -> Any:
        """It only goes forward, so no frame is given twice."""
        if self._clip.start - self._tolerance <= time < self._clip.stop - self._tolerance:
            for frame in self._frames:
                self._shown = frame.time
                if abs(frame.time - time) <= self._tolerance:
                    return frame
                if frame.time > time:
                    raise ValueError(
                        f"{self._path!r} has no frame for the step at {time:.4f} s, and goes on at {frame.time:.4f} s"
                    )
            raise ValueError(f"{self._path!r} ends before the step at {time:.4f} s")
        raise ValueError(
            f"a step's time, {time:.4f} s, is outside its episode's part of {self._path!r}, "
            f"from {self._clip.start:.4f} to {self._clip.stop:.4f} s"
        )

    def _pixels(self, frame: Any) -> Array:
        return np.atleast_3d(self._reformatter.reformat(frame, format=self._format).to_ndarray())


def _pixel_format(stored: Any, is_depth: bool) -> str:
    """Depth keeps its bits."""
    bits = stored.components[0].bits
    return f"gray{bits}le" if bits > 8 and (is_depth or len(stored.components) == 1) else "rgb24"
