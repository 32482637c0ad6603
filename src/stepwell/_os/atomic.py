"""Files and folders that appear whole or not at all: each is made under another name, and then renamed."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from stepwell._errors import AlreadyExists, os_errors
from stepwell._os.syncing import sync_file, sync_folder


@contextlib.contextmanager
def draft_of(path: Path, name: str | None = None) -> Iterator[Path]:
    """Yields a path beside `path`, by default with a new name. What is made there replaces `path`, or is removed."""
    draft = path.with_name(name or f".stepwell-{os.urandom(6).hex()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        remove(draft)


def write(path: Path, content: bytes) -> None:
    """For a message or a report, which needn't survive a power loss."""
    with draft_of(path) as draft:
        draft.write_bytes(content)


@contextlib.contextmanager
def whole_file(path: Path, *, replace: bool) -> Iterator[BinaryIO]:
    """A file whose bytes are durable before it has its name."""
    if not replace:
        _refuse_existing(path)
    with os_errors("write", str(path)), draft_of(path) as draft, draft.open("x+b") as file:
        yield file
        file.flush()
        sync_file(file.fileno())


@contextlib.contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yields an empty draft of a new folder. What is written there is durable before it has its name."""
    _refuse_existing(path)
    with os_errors("write", str(path)), draft_of(path) as draft:
        draft.mkdir(parents=True)
        yield draft
        for folder, _, names in os.walk(draft):
            for name in names:
                with open(os.path.join(folder, name), "rb") as file:
                    sync_file(file.fileno())
            sync_folder(folder)


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise AlreadyExists(f"{str(path)!r} exists already. Remove it, or choose another name.", errno.EEXIST)


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
