"""Catalogs whose checksums hold and whose contents are nonsense. `make stress` runs this under the sanitizers."""

import collections
import contextlib
import json
import os
import random
import resource
import shutil
import signal

import pytest
from crashes import disk, payloads, processes
from crashes.ledger import Ledger
from crashes.workload import fill
from support import STRESS

import stepwell
from stepwell._engine import records
from stepwell._engine.files import Files

pytestmark = pytest.mark.apart(sanitized=True)
NUMBERS = [0, 1, -1, 63, 64, 4096, 2**31, 2**32, 2**40, 2**53, 2**62, 2**63, 2**64, 10**30, 0.5, 1e280, float("nan")]
OTHERS = [None, True, "", "x", "\ud800", "[]", [], [[]], [0], [0] * 9, {}, {"x": 1}]


def records_of(path):
    with contextlib.closing(Files(str(path), readonly=True)) as files:
        files.open(resume=True, salvage=False, start=None)
        start = max((records.beginning(files, index) for index in (0, 1)), key=lambda at: at.generation)
        return [record for record, _ in records.read(files, start)]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutate(rng, tree):
    parent, key = rng.choice(list(places(tree)))
    value, roll = parent[key], rng.random()
    if key in ("fields", "declared") and str(value).startswith("[[") and roll < 0.9:
        mutate(rng, fields := json.loads(value))
        parent[key] = json.dumps(fields)
    elif type(value) is int and roll < 0.85:
        parent[key] = rng.choice((value + 1, value - 1, value + 64, value - 64, value * 2, rng.choice(NUMBERS)))
    elif roll < 0.4:
        del parent[key]
    elif roll < 0.5 and isinstance(parent, list):
        parent.insert(rng.randrange(len(parent)), value)
    else:
        parent[key] = json.loads(json.dumps(rng.choice(NUMBERS + OTHERS)))


TABLE_CALLS = [
    lambda table: (table.fields, table.get(table.ids[-3:])),
    lambda table: table.sample(8, n_step=2),
    lambda table: table.sample_sequences(2, 3),
    lambda table: [len(episode) for episode in table.episodes()],
    lambda table: table.extend(payloads.steps(table.name, range(30))),
    lambda table: table.update(table.ids[:1], {"echo": [1]}),
    lambda table: table.set_priorities(table.ids[:1], [1]),
]


def use(store, path):
    for name in store.tables:
        for call in TABLE_CALLS:
            with contextlib.suppress(stepwell.StepwellError):
                call(store.tables[name])
    for call in (store.usage, store.check, lambda: store.snapshot(path / "copy"), store.close):
        with contextlib.suppress(stepwell.StepwellError):
            call()


def test_a_forged_catalog_gives_only_errors(path):
    if "ASAN_OPTIONS" not in os.environ:
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))
    rng, counts = random.Random(0), collections.Counter()
    fill(path, "6MB", rng, Ledger())
    with stepwell.open(path) as store:
        # Both a whole catalog and later changes to it.
        with store._handle._engine.changing:
            store._handle._engine.journal.compact()
        store.tables["text"].extend(payloads.steps("text", range(30)))
    image = dict.fromkeys(disk.NAMES, b"") | {"stepwell.data": (path / "stepwell.data").read_bytes()}
    original = json.dumps(records_of(path))
    for round in range(2000 if STRESS else 150):
        forged = json.loads(original)[: None if round % 2 else -1]  # without its last record, it was never closed
        for _ in range(rng.choice((1, 1, 2, 3))):
            mutate(rng, forged)
        at, catalog = records.Position(), b""
        for record in forged:
            data, at = records.encode(at, record)
            catalog += data
        shutil.rmtree(path)
        disk.lay(image | {"stepwell.catalog0": catalog}, path)
        signal.alarm(60)  # ends a hang
        try:
            store = stepwell.open(path, ram=rng.choice(("6MB", "64MB")))
        except stepwell.StepwellError:
            counts["refused"] += 1
        else:
            use(store, path)
            counts["opened"] += 1
    processes.report(f"forged catalogs{', sanitized' * ('ASAN_OPTIONS' in os.environ)}", counts)
    assert counts["refused"] and counts["opened"]
