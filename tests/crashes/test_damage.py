"""Cut, flipped, emptied and missing files give errors and can be repaired. They never give wrong steps."""

import collections
import random
import resource
import shutil

import pytest
from crashes import disk, processes, salvage
from crashes.ledger import Ledger
from crashes.workload import Planner, Writer, fill
from support import STRESS

import stepwell
from stepwell._api.store import open_for_repair

pytestmark = pytest.mark.apart


def make(path, killed):
    rng, ledger = random.Random(0), Ledger()
    fill(path, "6MB", rng, ledger)
    planner, writer = Planner(rng, ledger), Writer(path, "6MB")
    calls = [planner.plan(kind, count=12) for kind in ("extend", "update", "add_batch", "set_priorities") * 3]
    end = processes.die if killed else writer.close
    processes.wait(processes.fork(lambda: [writer.open(), *map(writer.make, calls), end()]))
    for call in calls:
        ledger.begin(call)
        ledger.acknowledge(call)
    if not killed:
        ledger.secure()
    return {name: (path / name).read_bytes() for name in disk.NAMES}, ledger


def flip(rng, data):
    # Most of a small file is zeros that nothing reads.
    at = rng.randrange(len(data.rstrip(b"\0")) + 1 if data else 1)
    return data[:at] + bytes([sum(data[at : at + 1]) ^ 1 << rng.randrange(8)]) + data[at + 1 :]


def cut(rng, data):
    return data[: rng.choice((0, 1, 40, 4096, rng.randrange(len(data) + 1), len(data) - 1))]


def smear(rng, data):
    at, size = rng.randrange(len(data) + 1), rng.choice((8, 100, 4096))
    return (data[:at] + rng.choice((rng.randbytes(size), bytes(size), b"\xff" * size)) + data[at + size :])[: len(data)]


def readable(store, ledger):
    return {name: salvage.readable(table, ledger.books[name].tags).values() for name, table in store.tables.items()}


def examine(path, ram, ledger, killed):
    """Returns what became of the store."""
    try:
        store = stepwell.open(path, ram=ram, readonly=True)
    except stepwell.StepwellError as error:
        assert isinstance(error, OSError) and str(path) in str(error), error
        if "beyond repair" in str(error):
            return "beyond repair"
        copy = shutil.copytree(path, path.with_name("copy"))
        with open_for_repair(copy) as store:
            sound = readable(store, ledger)
        shutil.rmtree(copy)
        salvage.repair(path, sound)
        return "refused, then repaired"
    with store:
        sound = readable(store, ledger)
        if not store.check():
            ledger.audit(store, power_lost=killed, damaged=killed)
            return "harmless"
    salvage.repair(path, sound)
    return "found, then repaired"


@pytest.mark.parametrize("killed", [False, True], ids=["closed", "killed"])
@pytest.mark.parametrize("harm", ["flip", "cut", "smear"])
def test_a_damaged_file(path, harm, killed):
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    rng, counts = random.Random(harm), collections.Counter()
    image, ledger = make(path, killed)
    for _ in range((300 if harm == "flip" else 100) if STRESS else 12):
        name = rng.choice([*disk.NAMES, "stepwell.data", "stepwell.data"])
        shutil.rmtree(path)
        disk.lay(image | {name: globals()[harm](rng, image[name])}, path)
        counts[examine(path, rng.choice(("6MB", "64MB")), ledger.copy(), killed)] += 1
    processes.report(f"{harm}, {'killed' if killed else 'closed'}", counts)
    assert set(counts) - {"harmless"}


@pytest.mark.parametrize("killed", [False, True], ids=["closed", "killed"])
def test_an_empty_or_missing_file(path, killed):
    image, ledger = make(path, killed)
    for name in disk.NAMES:
        for missing in (False, True):
            shutil.rmtree(path)
            disk.lay({other: b"" if other == name else image[other] for other in image}, path)
            if missing:
                (path / name).unlink()
            outcome = examine(path, "64MB", ledger.copy(), killed)
            assert name != "stepwell.heads" or outcome == "harmless"
            assert name != "stepwell.data" or outcome != "harmless"


def test_flipped_heads_after_a_kill_lose_no_step(path):
    """On the same boot the heads are taken on trust, so this damages the file in place."""
    with stepwell.open(path) as store:
        store.table("t", alpha=1).extend({"x": range(200)})

    def add(x):
        table = stepwell.open(path).tables["t"]
        table.add({"x": x})
        processes.die()

    for x, at in enumerate(range(0, 256, 1 if STRESS else 7), 200):
        processes.run_until_killed(add, x)
        with open(path / "stepwell.heads", "r+b") as heads:
            data = bytearray(heads.read())
            data[at] ^= 1
            heads.seek(0)
            heads.write(data)
        for _ in range(2):
            with stepwell.open(path) as store:
                table = store.tables["t"]
                assert table.get(table.ids)["x"].tolist() == list(range(x + 1)), f"byte {at}"
                assert not store.check() and len(table.sample(8).ids) == 8, f"byte {at}"


def test_a_flipped_end_of_the_labels_after_a_kill_loses_no_label(path):
    def label(value):
        table = stepwell.open(path).tables["t"]
        table.label(0, {"value": value})
        processes.die()

    with stepwell.open(path) as store:
        store.table("t").add_episode({"x": [0, 1]})
    for value, bit in enumerate([0, 5, 8, 40]):
        processes.run_until_killed(label, value)
        with open(path / "stepwell.heads", "r+b") as heads:
            data = bytearray(heads.read())
            # The table's head ends with two such numbers of 6 bytes, of which one is current.
            for start in (244, 250):
                data[start + bit // 8] ^= 1 << bit % 8
            heads.seek(0)
            heads.write(data)
        with stepwell.open(path) as store:
            assert store.tables["t"].episode(0).labels == {"value": value} and not store.check()


def test_a_flipped_slot_never_brings_back_an_older_value(path):
    with stepwell.open(path) as store:
        table = store.table("t", fields={"h": stepwell.Field((), "int64", mutable=True)})
        table.add({"h": 0x1111111111111111})
        table.update([0], {"h": [0x2222222222222222]})
    data = (path / "stepwell.data").read_bytes()
    start = data.index(b"\x11" * 8) - 8
    for bit in range(32 * 8):
        flipped = bytearray(data)
        flipped[start + bit // 8] ^= 1 << bit % 8
        (path / "stepwell.data").write_bytes(flipped)
        with stepwell.open(path, readonly=True) as store:
            try:
                assert store.tables["t"].get(0)["h"] == 0x2222222222222222, f"bit {bit}"
            except stepwell.StepwellError:
                assert store.check()
