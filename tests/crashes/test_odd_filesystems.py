"""Mocks of what NFS, WSL, squashfs and Lustre do."""

import errno
import os
import re
import stat

import pytest
from crashes import payloads, processes, shim

import stepwell
from stepwell._os import mounts

pytestmark = pytest.mark.apart


class FullQuota:
    """A hook for NFS, which takes any write into its cache. At the next sync it reports the quota, and drops them."""

    def __init__(self):
        self._overwritten = []

    def __call__(self, call, fd, offset, size):
        if fd < 0 or not os.readlink(f"/proc/self/fd/{fd}").endswith("stepwell.data"):
            return None
        if call == "write":
            self._overwritten.append((offset, os.pread(fd, size, offset).ljust(size, b"\0")))
        elif call == "sync" and self._overwritten:
            self.drop_pages(fd)
            return errno.EDQUOT
        return None

    def drop_pages(self, fd):
        while self._overwritten:
            offset, old = self._overwritten.pop()
            os.pwrite(fd, old, offset)


def flushed_on_nfs(path, name):
    mounts.filesystem = lambda path: "nfs4"
    store = stepwell.open(path, ram="16MB")
    table = store.table(name, **payloads.TABLES[name] | {"capacity": 10_000})
    table.extend(payloads.steps(name, range(100)))
    store.flush()
    return store, table


def assert_holds(path, name, tags):
    with stepwell.open(path) as store:
        payloads.verify(name, batch := store.tables[name].get(store.tables[name].ids))
        assert batch["tag"].tolist() == tags and not store.check()


@pytest.mark.parametrize("name", payloads.TABLES)
def test_steps_that_nfs_drops_are_reported_and_taken_back(path, name):
    store, table = flushed_on_nfs(path, name)
    with shim.hooked(FullQuota()):
        table.extend(payloads.steps(name, range(100, 160)))
        with pytest.raises(stepwell.StoreFull, match="quota") as caught:
            store.flush()
    assert re.search("the newest 60 steps are lost.*Flushed steps are safe", str(caught.value)), caught.value
    assert table.ids == range(100) and not store.check()
    table.extend(payloads.steps(name, range(500, 510)))
    assert table.get(100).t == 0, "its stream went on across the lost steps"
    store.close()
    assert_holds(path, name, [*range(100), *range(500, 510)])


def test_steps_that_nfs_drops_after_a_kill_are_not_served(path):
    def job():
        _, table = flushed_on_nfs(path, "frames")
        with shim.hooked(quota := FullQuota()):
            table.extend(payloads.steps("frames", range(100, 160)))
        quota.drop_pages(os.open(path / "stepwell.data", os.O_RDWR))
        table.extend(payloads.steps("frames", range(160, 3000)))
        processes.die()

    processes.run_until_killed(job)
    mounts.filesystem = lambda path: "nfs4"
    assert_holds(path, "frames", list(range(100)))


def use(path):
    with stepwell.open(path) as store:
        store.table("frames").extend(payloads.steps("frames", range(9)))
        store.snapshot(path.with_name("copy"))
    for each in (path, path.with_name("copy")):
        assert_holds(each, "frames", list(range(9)))


def test_a_descriptor_that_a_rename_breaks_is_not_used_again(path):
    """On WSL's Windows drives, `fstat` then fails."""
    rename, fstat, close, broken = os.rename, os.fstat, os.close, set()

    def breaking_rename(old, new):
        broken.update(int(fd) for fd in os.listdir("/proc/self/fd") if os.path.realpath(f"/proc/self/fd/{fd}") == old)
        rename(old, new)

    os.rename, os.close = breaking_rename, lambda fd: broken.discard(fd) or close(fd)
    os.fstat = lambda fd: os.stat("/no such file") if fd in broken else fstat(fd)
    use(path)
    assert not broken


def test_a_folder_that_cannot_be_synced_is_no_obstacle(path):
    """As under Apptainer, whose root is squashfs."""
    refused = []

    def hook(call, fd, *rest):
        if call == "sync" and stat.S_ISDIR(os.fstat(fd).st_mode):
            refused.append(fd)
            return errno.EINVAL
        return None

    with shim.hooked(hook):
        use(path)
    assert refused


@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
def test_a_filesystem_without_locks_is_refused_with_advice(path, exists):
    if exists:
        stepwell.open(path).close()
    shim.set_host(-1)
    with pytest.raises(stepwell.StepwellError, match=r"has no file locks.*`flock`") as caught:
        stepwell.open(path)
    assert str(path) in str(caught.value) and path.exists() == exists
