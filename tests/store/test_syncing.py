"""Where the system has `F_FULLFSYNC`, as macOS does, a flush reaches the drive through it."""

import errno
import fcntl
import os

import pytest

import stepwell

FULL_SYNC = 51


class Drive:
    """Stands in for the system's two ways to sync, and notes the files that each was used on."""

    def __init__(self):
        self.refusal, self.full, self.plain = None, set(), set()
        self.real_fcntl = fcntl.fcntl

    def fcntl(self, fd, command, *arguments):
        if command != FULL_SYNC:
            return self.real_fcntl(fd, command, *arguments)
        if self.refusal:
            raise OSError(self.refusal, os.strerror(self.refusal))
        return self.full.add(os.fstat(fd).st_ino)

    def fsync(self, fd):
        self.plain.add(os.fstat(fd).st_ino)


@pytest.fixture
def drive(store, monkeypatch):
    store.table("replay").add({"x": 1})
    drive = Drive()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", FULL_SYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", drive.fcntl)
    monkeypatch.setattr(os, "fsync", drive.fsync)
    return drive


def test_a_flush_empties_the_drives_cache(path, store, drive):
    store.flush()
    assert (path / "stepwell.data").stat().st_ino in drive.full
    assert not drive.plain


def test_a_filesystem_without_it_gets_the_plain_sync(path, store, drive):
    drive.refusal = errno.ENOTSUP
    store.flush()
    assert (path / "stepwell.data").stat().st_ino in drive.plain


def test_a_failed_sync_is_not_covered_up_by_the_plain_one(store, drive):
    drive.refusal = errno.EIO
    with pytest.raises(stepwell.StepwellError, match="Input/output error"):
        store.flush()
    assert not drive.plain
