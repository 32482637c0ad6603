"""The power goes at any moment, on rings that have wrapped, and takes some of what wasn't synced."""

import collections
import errno
import random
import shutil

import pytest
from crashes import disk, payloads, processes, salvage, shim
from crashes.ledger import Ledger
from crashes.workload import ADDS, Planner, Writer, fill
from support import STRESS

import stepwell

pytestmark = pytest.mark.apart
FATES = [
    ["kept"],
    ["dropped"],
    ["kept", "dropped"],
    ["kept"] * 9 + ["dropped"],
    ["kept", "stale", "torn"],
    ["kept"] * 9 + ["garbled"],
    ["kept", "dropped", "stale", "torn", "garbled"],
]


def crashes(path, ram, rng, ledger, fates=FATES, failing=0.0):
    """Opens the store, makes some calls and closes it. Returns images from along the way, each with its ledger."""
    device, images = disk.Disk(path), []

    def crash(odds):
        device.look()
        if rng.random() < odds:
            images.append((device.image(rng, rng.choice(fates)), ledger.copy()))

    def hook(call, fd, offset, size):
        if call == "sync" or rng.random() < 0.1:
            crash(0.15 if call == "sync" else 0.1)
        if call == "write":
            device.written(fd, offset, size)
        elif call == "sync" and may_fail and rng.random() < failing:
            device.sync_failed(fd)
            return errno.EIO
        elif call == "sync":
            device.synced(fd)

    writer, planner, may_fail = Writer(path, ram), Planner(rng, ledger), False
    with shim.hooked(hook):
        writer.open()
        for _ in range(40):
            ledger.begin(call := planner.plan("flush" if rng.random() < failing / 2 else None))
            may_fail = failing and call.kind in ("flush", *ADDS)
            earlier = len(images)
            try:
                writer.make(call)
            except stepwell.StepwellError as error:
                assert may_fail and error.errno == errno.EIO
                if call.kind in ADDS:
                    planner.rewind(call.table, writer.tables[call.table].ids.stop)
                    # Its ids are given out again, and until a flush either step may be the one that lasts.
                    may_fail = False
                    writer.store.flush()
                    ledger.rewind(call.table, writer.tables[call.table].ids.stop)
                continue
            finally:
                for each in (ledger, *(then for _, then in images[earlier:])):
                    each.observe(writer.tables["text"])
            ledger.acknowledge(call)
            if call.kind in ("flush", "reopen"):
                ledger.secure()
            crash(0.3 if call.kind == "flush" else 0.08)
        may_fail = False
        writer.close()
        ledger.secure()
        crash(1)
    return images


def survive(tmp_path, way, images, failing=0.0):
    """Each run starts from an image of the run before, so that recovery loses power too."""
    rng, ledger, ram = random.Random(f"{way} {failing}"), Ledger(), processes.use_path(way)
    path, counts = tmp_path / "store", collections.Counter()
    fill(path, ram, rng, ledger)
    while counts["images"] < images:
        found = crashes(path, ram, rng, ledger, failing=failing)
        chosen = rng.choice(found)
        for image, then in found:
            shutil.rmtree(path)
            disk.lay(image, path)
            processes.reboot()
            written = sum(book.next for book in then.books.values())
            unflushed = written - sum(book.sure for book in then.books.values())
            with stepwell.open(path, ram=ram, readonly=rng.random() < 0.2) as store:
                then.audit(store, power_lost=True)
            lost = written - sum(book.next for book in then.books.values())
            counts.update({"images": 1, "unflushed steps lost": lost, "unflushed steps kept": unflushed - lost})
        shutil.rmtree(path)
        disk.lay(chosen[0], path)
        ledger = chosen[1]
    assert counts["unflushed steps lost"] and counts["unflushed steps kept"]
    return counts


@pytest.mark.parametrize("way", processes.PATHS)
def test_every_image_holds_the_flushed_steps(tmp_path, way):
    processes.report(f"power loss, {way}", survive(tmp_path, way, 700 if STRESS else 30))


def test_a_flush_after_a_failed_sync_is_durable(tmp_path):
    processes.report("power loss after failed syncs", survive(tmp_path, "pread", 500 if STRESS else 40, failing=0.3))


def test_pages_that_are_destroyed_whole_never_yield_a_wrong_step(tmp_path):
    """Flushed steps that shared a page with an unsynced write are then damaged, and that is all."""
    rng, ledger, counts = random.Random(0), Ledger(), collections.Counter()
    # Destroyed heads seem to be another host's, which would be watched for each time.
    processes.reboot()
    fill(tmp_path / "store", "64MB", rng, ledger)
    fates = [["kept"] * 9 + ["destroyed"], ["kept", "dropped", "destroyed"], ["destroyed"]]
    while counts["images"] < (300 if STRESS else 25):
        for image, then in crashes(tmp_path / "store", "64MB", rng, ledger, fates):
            disk.lay(image, path := tmp_path / "image")
            sound = {}
            with stepwell.open(path, ram="6MB") as store:
                for name, book in then.books.items():
                    table = store.tables[name]
                    assert book.sure <= table.ids.stop <= book.next
                    sound[name] = (found := salvage.readable(table, book.tags)).values()
                    flushed = range(table.ids.start, book.sure)
                    counts["flushed steps"] += len(flushed)
                    counts["of them damaged"] += len(set(flushed) - found.keys())
                problems = store.check()
                assert problems or all(len(store.tables[name]) == len(tags) for name, tags in sound.items())
            if problems:
                salvage.repair(path, sound)
            counts.update({"images": 1, "repairs": bool(problems)})
            shutil.rmtree(path)
    processes.report("destroyed pages", counts)


def test_steps_of_a_refused_call_never_come_back(tmp_path):
    """They lie past the table's end with good checksums, where the next run writes."""
    path = tmp_path / "store"
    with stepwell.open(path, ram="6MB") as store:
        table = store.table("vectors")
        table.extend(payloads.steps("vectors", range(1000, 1003)))
        # The link from the stream's last step is written after the new rows.
        with shim.hooked(lambda call, fd, offset, size: errno.EIO * (size == 4)), pytest.raises(OSError):
            table.extend(payloads.steps("vectors", range(1003, 1006)))
        store.snapshot(tmp_path / "copy")
    for resumed in (path, tmp_path / "copy"):

        def add_one(resumed=resumed):
            table = stepwell.open(resumed).tables["vectors"]
            table.add(payloads.step("vectors", 1003))
            processes.die()

        processes.run_until_killed(add_one)
        processes.reboot()
        with stepwell.open(resumed) as store:
            assert store.tables["vectors"].ids == range(4)
