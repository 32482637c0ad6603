"""Finds the files in a folder, and puts names in the order that people mean."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

ZARR_ARRAY, ZARR_GROUP, ZARR_NODE = ".zarray", ".zgroup", "zarr.json"


def natural_order(name: object) -> list[tuple[str, int]]:
    """A key that sorts "demo_2" before "demo_10". The digits of a UUID are no number."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"((?:[0-9a-f]{32}|\D)*)(\d{0,64})", str(name))]


def files_in(folder: Path, suffixes: Iterable[str], pattern: str) -> list[Path]:
    """Hidden ones, such as those that macOS adds, are left out."""
    found = (path for path in folder.glob(pattern) if path.suffix.lower() in suffixes)
    shown = (path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    return sorted(shown, key=natural_order)


def zarr_top(names: Iterable[str]) -> str | None:
    """What the names under the outermost Zarr group begin with, if these files have one."""
    groups = (name for name in names if posixpath.basename(name) in (ZARR_GROUP, ZARR_NODE))
    outermost = min(groups, key=lambda name: name.count("/"), default=None)
    return outermost and outermost.removesuffix(posixpath.basename(outermost))
