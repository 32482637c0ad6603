"""A store of format 1 reads without a change, and its first write upgrades it, whatever cuts into that."""

import fcntl
import random
import shutil
import struct
import warnings
from pathlib import Path

import pytest
from compatibility import contents
from compatibility.test_formats import assert_whole
from crashes import disk, processes, shim
from support.contents import columns
from support.steps import allocated

import stepwell

pytestmark = pytest.mark.apart
SAVED = Path(__file__).parents[1] / "compatibility" / "format1"
WRITES = {
    "add": lambda store: store.tables["plain"].add({"x": 1, "raw": b""}),
    "update": lambda store: store.tables["replay"].update([70], {"state": [[1, 2]]}),
    "priorities": lambda store: store.tables["replay"].set_priorities([71], [1]),
    "create": lambda store: store.table("new"),
    "first step": lambda store: store.tables["empty"].add(contents.step(0)),
}


def version(path):
    return int.from_bytes((path / "stepwell.data").read_bytes()[8:12], "little")


def files(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def restore(path, state="closed"):
    shutil.rmtree(path, ignore_errors=True)
    shutil.copytree(SAVED / state, path)
    # They were saved on another machine.
    processes.reboot()


def go_on(path):
    with stepwell.open(path, ram="6MB") as store:
        for number in (0, 3, 6):
            store.tables["empty"].add(contents.step(number))


def assert_goes_on(path):
    with stepwell.open(path, readonly=True) as store:
        assert_whole(store.tables["replay"])
    go_on(path)
    with stepwell.open(path) as store:
        assert_whole(store.tables["replay"])
        assert store.check() == []
        newest = store.tables["empty"].get(store.tables["empty"].ids[-1])
        assert columns(newest["next_obs"]) == columns(contents.step(6)["next_obs"])
    assert version(path) == 2


def test_reading_leaves_it_to_older_releases(path):
    warnings.simplefilter("error")
    restore(path)
    before = files(path)
    for readonly in (True, False):
        with stepwell.open(path, readonly=readonly) as store:
            assert_whole(store.table("replay"))
            store.tables["replay"].sample_sequences(4, 3)
            assert store.check() == []
            store.flush()
        assert files(path) == before or not readonly
        assert files(path)["stepwell.data"][:4096] == before["stepwell.data"][:4096]


@pytest.mark.parametrize("write", WRITES)
def test_the_first_write_of_any_kind_upgrades_it_and_warns_once(path, write):
    restore(path)
    with stepwell.open(path) as store, pytest.warns(UserWarning, match="upgraded from format 1 to format 2") as caught:
        WRITES[write](store)
        assert version(path) == 2
        WRITES[write](store)
        assert_whole(store.tables["replay"])
    assert len(caught) == 1


def test_old_and_new_frames_share_a_ring_until_the_old_are_gone(path, ram):
    warnings.simplefilter("ignore")
    restore(path)
    with stepwell.open(path, ram=ram) as store:
        table = store.tables["replay"]
        for number in range(contents.STEPS, contents.STEPS + 3 * contents.CAPACITY):
            table.add(contents.step(number), stream=number % contents.STREAMS)
            if number % 10 == 0:
                batch = table.get(table.ids)
                expected = b"".join(contents.step(id)["obs"]["pixels"].tobytes() for id in table.ids)
                assert batch["obs"]["pixels"].tobytes() == expected
                assert store.check() == []


@pytest.mark.parametrize("state", ["closed", "killed"])
@pytest.mark.parametrize("scene", ["alone", "rebooted"])
def test_a_kill_at_each_write(path, state, scene):
    warnings.simplefilter("ignore")
    restore(path, state)
    versions = set()
    for _ in processes.kill_at_each_call(lambda: go_on(path)):
        versions.add(version(path))
        if scene == "rebooted":
            processes.reboot()
        assert_goes_on(path)
        restore(path, state)
    assert versions == {1, 2}


def test_a_power_loss_at_each_write(path, tmp_path):
    warnings.simplefilter("ignore")
    restore(path)
    rng, device, images = random.Random(0), disk.Disk(path), []

    def hook(call, fd, offset, size):
        device.look()
        images.append(device.image(rng, ["kept", "dropped", "torn"]))
        if call == "sync":
            device.synced(fd)

    with shim.hooked(hook):
        go_on(path)
    for index, image in enumerate(images):
        disk.lay(image, tmp_path / str(index))
        processes.reboot()
        assert_goes_on(tmp_path / str(index))
    assert len(images) > 5


def test_it_needs_no_room(path):
    warnings.simplefilter("ignore")
    restore(path)
    with stepwell.open(path) as store:
        before = allocated(path)
        with shim.hooked(lambda call, fd, offset, size: 28 * (call == "allocate")):
            WRITES["update"](store)
        assert (version(path), allocated(path)) == (2, before)


@pytest.mark.parametrize("byte", [12345, 2**32 + 12345], ids=["writer", "reader"])
def test_it_waits_for_an_older_release_to_close_the_store(path, byte):
    """Each user locks a byte, and an older release no second one. `make older` tests this with the real one."""
    warnings.simplefilter("ignore")
    restore(path)
    with stepwell.open(path) as store:
        with (path / "stepwell.catalog0").open("r+b") as file:
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, byte, 1, 0))
            for write in WRITES.values():
                with pytest.raises(stepwell.StepwellError, match="an older release of Stepwell has it open"):
                    write(store)
            assert_whole(store.tables["replay"])
            assert (version(path), len(store.tables), store.tables["empty"].fields) == (1, 3, {})
        WRITES["add"](store)
    assert version(path) == 2


def test_a_feature_from_a_later_release_is_refused_by_name(path):
    with stepwell.open(path) as store, store._handle.locked:
        engine = store._handle._open()
        stepwell._engine.catalog.KNOWN_FEATURES = {"time travel"}
        engine.journal.commit(["store", {"features": ["time travel"]}], sync=True)
    stepwell._engine.catalog.KNOWN_FEATURES = frozenset()
    before = files(path)
    for readonly in (True, False):
        with pytest.raises(stepwell.StepwellError, match=r"time travel.*Upgrade Stepwell"):
            stepwell.open(path, readonly=readonly)
    assert files(path) == before
