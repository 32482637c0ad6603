"""Which filesystem a path lies on."""

import os
import tempfile
from pathlib import Path

import psutil

from stepwell._errors import FileError, os_errors

_IN_MEMORY = {"tmpfs", "ramfs"}
# No other host can reach a store on these, and they never drop what they have accepted.
LOCAL = {*_IN_MEMORY, "apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "xfs", "zfs"}


def filesystem(path: str) -> str:
    """The type of the filesystem that holds `path`, such as `ext4`."""
    return _type_at(path, _mounts())


def _mounts() -> dict[str, str]:
    with os_errors("list the mounts under", "/"):
        return {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}


def _type_at(path: str, mounts: dict[str, str]) -> str:
    real = Path(os.path.realpath(path))
    return next((mounts[str(folder)] for folder in (real, *real.parents) if str(folder) in mounts), "")


def temporary_folder() -> str:
    """A writable folder on a real disk: files on tmpfs would be RAM."""
    # The mounts come first: with no descriptor to spare, `gettempdir` blames the folders.
    mounts = _mounts()
    folders = [tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~"), "."]
    for folder in folders:
        if os.access(folder, os.W_OK | os.X_OK) and _type_at(folder, mounts) not in _IN_MEMORY:
            return os.path.abspath(folder)
    raise FileError(f"found no writable folder on a real disk among {folders}. Set TMPDIR, or give the store a path.")
