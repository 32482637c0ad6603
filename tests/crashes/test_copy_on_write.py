"""Filesystems on which even a block that is allocated needs new room to be written to, on loop mounts."""

import contextlib
import errno
import faulthandler
import random
import subprocess

import pytest
from crashes import calls, processes
from crashes.ledger import Ledger
from crashes.test_full_disk import LOOPS, write
from crashes.workload import Planner, Writer, fill
from support import STRESS

import stepwell

pytestmark = [
    pytest.mark.apart(mounts=True),
    pytest.mark.skipif(not STRESS, reason="`make stress` runs these, with btrfs-progs and xfsprogs"),
    LOOPS,
]
KINDS = ["add", "add_batch", "extend", "end_episode", "update", "set_priorities", "flush", "discard"]
# For each amount of spare room. A nearly full btrfs is slow.
CALLS = 100


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def mount(tmp_path, filesystem):
    (folder := tmp_path / "small").mkdir()
    with open(image := tmp_path / "image", "wb") as file:
        file.truncate(320 << 20 if filesystem == "xfs" else 128 << 20)
    run(*(["mkfs.xfs", "-q", "-mreflink=1"] if filesystem == "xfs" else ["mkfs.btrfs", "-q"]), image)
    run("mount", "-oloop", image, folder)
    if filesystem != "overlay on btrfs":
        return folder
    for name in ("lower", "upper", "work", "merged"):
        (folder / name).mkdir()
    layers = f"-olowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/work"
    run("mount", "-t", "overlay", layers, "overlay", folder / "merged")
    return folder / "merged"


@contextlib.contextmanager
def filled(folder, spare):
    """Leaves `spare` bytes. It takes a few rounds, since each sync gives back some room that had been set aside."""
    with open(folder / "ballast", "wb", 0) as ballast:
        for size in (1 << 20, 64 << 10, 4096, 4096, 4096):
            with pytest.raises(OSError, match="No space"):
                while True:
                    ballast.write(bytes(size))
            run("sync", "--file-system", folder)
        ballast.truncate(max(0, ballast.tell() - spare))
        run("sync", "--file-system", folder)
    yield
    (folder / "ballast").unlink()
    run("sync", "--file-system", folder)


def unless_full(job, *arguments):
    """Returns the errors."""
    try:
        job(*arguments)
    except stepwell.StoreFull as error:
        return [error]
    return []


@pytest.mark.parametrize("ram", ["64MB", "6MB"])
@pytest.mark.parametrize("filesystem", ["btrfs", "overlay on btrfs", "xfs"])
def test_a_full_disk_raises_and_the_store_goes_on(tmp_path, filesystem, ram):
    folder, rng, ledger = mount(tmp_path, filesystem), random.Random(0), Ledger()
    fill(path := folder / "store", ram, rng, ledger, disk="1GB")
    refused = 0
    for round, spare in enumerate([0, 0, 8000, 30_000, 70_000, 150_000, 300_000, 1_100_000]):
        writer, planner = Writer(path, ram, disk="1GB").open(), Planner(rng, ledger)
        # It takes over SIGBUS, as a framework may at any time.
        faulthandler.disable(), faulthandler.enable()
        assert not write(writer, planner, ledger, ["extend"] * 6 + ["flush"])
        if filesystem == "xfs":
            run("cp", "-r", "--reflink=always", path, folder / f"copy {round}")
        with filled(folder, spare):
            errors = write(writer, planner, ledger, rng.choices(KINDS, k=CALLS))
            for call in (calls.sample, calls.sample_by_priority, calls.sample_sequences, calls.get, calls.usage):
                with contextlib.suppress(stepwell.NotEnoughData):
                    errors += unless_full(call, writer.store)
            if round % 2:
                errors += unless_full(writer.close)
                errors += unless_full(lambda: stepwell.open(path, ram=ram).close())
                with stepwell.open(path, readonly=True) as store:
                    ledger.copy().audit(store)
        assert all(error.errno == errno.ENOSPC and str(path) in str(error) for error in errors), errors
        assert errors or spare
        refused += len(errors)
        if writer.store:
            assert not write(writer, planner, ledger, rng.choices(KINDS, k=20))
            writer.close()
        with stepwell.open(path) as store:
            ledger.audit(store)
    assert refused
    processes.report(f"full {filesystem}, ram={ram}", {"refusals": refused})
