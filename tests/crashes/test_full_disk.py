"""A filesystem that really is full: a small one of the test's own, in a mount namespace that ends with it."""

import contextlib
import errno
import os
import random
import resource
import shutil
import signal
import subprocess

import pytest
from crashes import processes
from crashes.ledger import Ledger
from crashes.workload import ADDS, Planner, Writer, fill

import stepwell
from stepwell._os import mounts

pytestmark = pytest.mark.apart(mounts=True)
LOOPS = pytest.mark.skipif(not os.access("/dev/loop-control", os.W_OK), reason="this user can't use loop devices")
FILESYSTEMS = ["tmpfs", pytest.param("ext4", marks=LOOPS)]


def mount(tmp_path, filesystem):
    (folder := tmp_path / "small").mkdir()
    if filesystem == "ext4":
        subprocess.run(
            ["mkfs.ext4", "-qF", "-b4096", "-m0", tmp_path / "image", "12M"], check=True, capture_output=True
        )
    source = ["-oloop", tmp_path / "image"] if filesystem == "ext4" else ["-osize=4m", "tmpfs"]
    subprocess.run(["mount", "-t", filesystem, *source, folder], check=True)
    assert mounts.filesystem(str(folder)) == filesystem
    return folder


@contextlib.contextmanager
def filled(folder, spare=0):
    """Takes all of the filesystem's room but `spare` bytes."""
    with open(folder / "ballast", "wb", 0) as ballast:
        for size in (1 << 20, 4096, 4096):
            with pytest.raises(OSError, match="No space"):
                while True:
                    ballast.write(bytes(size))
            os.fsync(ballast.fileno())
        ballast.truncate(max(0, ballast.tell() - spare))
        os.fsync(ballast.fileno())
    yield
    (folder / "ballast").unlink()


def write(writer, planner, ledger, kinds):
    """Returns the errors."""
    errors = []
    for kind in kinds:
        ledger.begin(call := planner.plan(kind))
        try:
            writer.make(call)
        except stepwell.StoreFull as error:
            errors.append(error)
            if call.kind in ADDS:
                planner.rewind(call.table, writer.tables[call.table].ids.stop)
                ledger.rewind(call.table, writer.tables[call.table].ids.stop)
        else:
            ledger.acknowledge(call)
            ledger.secure()
    return errors


@pytest.mark.parametrize("way", processes.PATHS)
@pytest.mark.parametrize("filesystem", FILESYSTEMS)
def test_a_full_disk_raises_and_the_store_goes_on(tmp_path, filesystem, way):
    folder, rng, ledger = mount(tmp_path, filesystem), random.Random(0), Ledger()
    writer, planner = Writer(folder / "store", processes.use_path(way), disk="1GB").open(), Planner(rng, ledger)
    assert not write(writer, planner, ledger, ["extend"] * 12)
    for spare in (0, 40_000, 300_000):
        with filled(folder, spare):
            errors = []
            while len(errors) < 5:
                errors += write(writer, planner, ledger, [None] * 20)
            for error in errors:
                assert error.errno == errno.ENOSPC and str(folder / "store") in str(error), error
                assert f"of {shutil.disk_usage(folder).total:,} bytes free" in str(error), error
            # Flushing, closing and opening need no new room.
            assert not write(writer, planner, ledger, ["flush", "reopen"] * 8)
            ledger.audit(writer.store)
        assert not write(writer, planner, ledger, [None] * 20)
    writer.close()
    ledger.audit(writer.open().store)


@pytest.mark.parametrize("filesystem", FILESYSTEMS)
def test_recovery_needs_no_room(tmp_path, filesystem):
    folder, rng, ledger = mount(tmp_path, filesystem), random.Random(0), Ledger()
    fill(folder / "store", "64MB", rng, ledger)
    with filled(folder):
        for _ in range(3):
            planner, writer = Planner(rng, ledger), Writer(folder / "store", "64MB")
            call = planner.plan("update")
            processes.run_until_killed(lambda: [writer.open().make(call), processes.die()])  # noqa: B023
            ledger.begin(call)
            ledger.acknowledge(call)
            ledger.secure()
            processes.reboot()
            with stepwell.open(folder / "store") as store:
                ledger.audit(store, rebooted=True)


@pytest.mark.parametrize("filesystem", FILESYSTEMS)
def test_a_store_or_a_snapshot_that_does_not_fit_leaves_nothing(tmp_path, filesystem):
    folder = mount(tmp_path, filesystem)
    fill(tmp_path / "store", "64MB", random.Random(0), Ledger())
    with stepwell.open(tmp_path / "store") as store:
        for spare in (0, 4096, 12_000, 20_000):
            with filled(folder, spare):
                before = os.listdir(folder)
                with pytest.raises(stepwell.StoreFull):
                    stepwell.open(folder / "new")
                with pytest.raises(stepwell.StoreFull):
                    store.snapshot(folder / "copy")
                assert os.listdir(folder) == before


@pytest.mark.parametrize("filesystem", FILESYSTEMS)
def test_a_sparse_copy_gives_no_sigbus(tmp_path, filesystem):
    """Its holes are where blocks had been reserved, and its free space has blocks enough to hide that."""
    folder, zeros = mount(tmp_path, filesystem), {"h": [[0] * 4096] * 4}
    with stepwell.open(tmp_path / "store") as store:
        store.table("t", fields={"h": stepwell.Field((4096,), "int64", mutable=True)}).extend(zeros)
        store.table("gone").extend({"x": range(1, 20_000)})
        store.tables["gone"].discard()
    subprocess.run(["cp", "-r", "--sparse=always", tmp_path / "store", folder], check=True)
    with stepwell.open(folder / "store", ram="64MB") as store, filled(folder):
        store.tables["t"].update(range(4), {"h": [[1] * 4096] * 4})
        assert store.tables["t"].get(range(4))["h"].all() and not store.check()


def test_a_killed_store_on_a_read_only_filesystem_can_be_read(tmp_path):
    folder, rng, ledger = mount(tmp_path, "tmpfs"), random.Random(0), Ledger()
    fill(folder / "store", "64MB", rng, ledger)
    writer, call = Writer(folder / "store", "64MB"), Planner(rng, ledger).plan("extend", "frames", 30)
    processes.run_until_killed(lambda: [writer.open().make(call), processes.die()])
    subprocess.run(["mount", "-oremount,ro", folder], check=True)
    with pytest.raises(stepwell.StepwellError, match="Read-only"):
        stepwell.open(folder / "store")
    with stepwell.open(folder / "store", readonly=True) as store:
        table = store.tables["frames"]
        assert table.get(call.ids)["tag"].tolist() == call.tags and not store.check()


@pytest.mark.parametrize("way", processes.PATHS)
def test_a_limit_on_file_size_is_a_full_disk(path, way):
    rng, ledger = random.Random(0), Ledger()
    writer, planner = Writer(path, processes.use_path(way), disk="1GB").open(), Planner(rng, ledger)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
    errors = write(writer, planner, ledger, ["extend"] * 40)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert errors and all(error.errno == errno.EFBIG and str(path) in str(error) for error in errors)
    assert not write(writer, planner, ledger, ["extend"] * 10)
    ledger.audit(writer.store)
