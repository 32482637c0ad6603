"""Finds the files that a data set's metadata names, and trusts none of it."""

import contextlib
import glob
import re
import string
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow
import pyarrow.parquet

from stepwell._exchange.source import LFS_POINTER, inside

_NUMBERS = ("episode_index", "episode_chunk", "chunk_index", "file_index")


class Template:
    """A path such as "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise ValueError(f"expected a path in meta/info.json, got {text!r:.60}")
        self.text, self._parts = text, list(string.Formatter().parse(text))
        self.names = {name for _, name, _, _ in self._parts if name is not None}
        for _, name, spec, conversion in self._parts:
            is_number = name in _NUMBERS and re.fullmatch(r"(0\d{1,2})?d?", spec or "")
            if conversion or not (name is None or is_number or (name == "video_key" and not spec)):
                raise ValueError(
                    f"the path {text!r:.200} in meta/info.json may hold only {{video_key}}, and numbers such as "
                    f"{{file_index:03d}}: {', '.join(_NUMBERS)}"
                )

    def fill(self, **values: int | str) -> str:
        return self.text.format(**values)

    def matches(self, root: Path) -> dict[str, dict[str, str]]:
        """The files that fit, each with what stands in the template's gaps."""
        inside(root, self.fill(**dict.fromkeys(_NUMBERS, 0), video_key="camera"))
        wildcards, pattern, names = "", "", list[str]()
        for literal, name, _, _ in self._parts:
            wildcards += glob.escape(literal) + ("*" if name and (literal or not names) else "")
            pattern += re.escape(literal) + ("" if not name else r"(\d+)" if name in _NUMBERS else "([^/]+)")
            names += [name] if name else []
        found = (re.fullmatch(pattern, path) for path in glob.iglob(wildcards, root_dir=root))
        return {match[0]: dict(zip(names, match.groups(), strict=True)) for match in found if match}


def find(root: Path, *patterns: str) -> list[str]:
    """The files of the first pattern that has any, in order."""
    return next(filter(None, (sorted(glob.iglob(pattern, root_dir=root)) for pattern in patterns)), [])


def checked(root: Path, relative: str) -> Path:
    """A plain file of the data set, which has its real content."""
    path = inside(root, relative)
    if not path.is_file():
        raise ValueError(f"it lacks the file {relative!r:.200}")
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ValueError(f"{relative!r:.200} is only a Git LFS pointer. Run `git lfs pull` to get the file")
    return path


def opened(root: Path, relative: str) -> BinaryIO:
    return checked(root, relative).open("rb")


@contextlib.contextmanager
def parquet(root: Path, relative: str) -> Iterator[pyarrow.parquet.ParquetFile]:
    """It is read a page at a time, however large its row groups are."""
    with opened(root, relative) as file:
        try:
            yield pyarrow.parquet.ParquetFile(
                file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
        except (pyarrow.ArrowException, OSError) as error:
            raise ValueError(f"{relative!r:.200} is cut short or damaged: {error}") from error
