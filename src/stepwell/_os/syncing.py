"""Makes what has been written survive a power loss."""

import errno
import fcntl
import os
from pathlib import Path


def sync_file(fd: int, *, data_only: bool = False) -> None:
    """With `data_only`, the file's times may stay behind."""
    # On macOS, `fsync` leaves the bytes in the drive's own cache.
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        except OSError as error:
            # Some filesystems, such as SMB, have only `fsync`. Any other error means that bytes may be lost.
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(fd)
    elif data_only:
        os.fdatasync(fd)
    else:
        os.fsync(fd)


def sync_folder(path: str | Path) -> None:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            sync_file(fd)
        finally:
            os.close(fd)
    except OSError as error:
        # A folder can be writable without being readable; and some, as on squashfs and SMB, can't be synced.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EROFS):
            raise
