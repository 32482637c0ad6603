"""A new folder that appears whole or not at all."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from stepwell._errors import AlreadyExists, os_errors
from stepwell._os import atomic
from stepwell._os.syncing import sync_file, sync_folder


@contextlib.contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yields an empty draft. What is written there is durable before it has its name."""
    if os.path.lexists(path):
        raise AlreadyExists(f"{str(path)!r} exists already. Remove it, or choose another name.", errno.EEXIST)
    with os_errors("write", str(path)), atomic.draft_of(path) as draft:
        draft.mkdir(parents=True)
        yield draft
        for folder, _, names in os.walk(draft):
            for name in names:
                with open(os.path.join(folder, name), "rb") as file:
                    sync_file(file.fileno())
            sync_folder(folder)
