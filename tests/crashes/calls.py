"""Every public call that writes nothing to the workload's tables, with a check of what it returns."""

import copy
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
from crashes import payloads

import stepwell
from stepwell.integrations import cpprb


def sample(store):
    for name in ("frames", "text"):
        payloads.verify(name, store.tables[name].sample(4))


def sample_by_priority(store):
    table = store.tables["vectors"]
    payloads.verify("vectors", table.sample(4))
    assert table.sample(4, n_step=3).discount.max() <= 0.99


def sample_sequences(store):
    for name, pad in (("frames", False), ("state", True)):
        payloads.verify_windows(name, store.tables[name].sample_sequences(2, 2, burn_in=1, pad=pad))


def get(store):
    table = store.tables["state"]
    newest = table.ids[-3:]
    payloads.verify("state", table.get(newest))
    payloads.verify_windows("state", table.get(newest, length=2))
    assert (table.priorities(newest) >= 0).all()


def episodes(store):
    payloads.verify("vectors", store.tables["vectors"].episodes()[-1].read())


def usage(store):
    assert store.usage().disk_bytes > store.tables["text"].usage().disk_bytes > 0


def check(store):
    assert store.check() == []


def repair(store):
    assert store.check(repair=True) == []


def snapshot(store):
    folder = tempfile.mkdtemp()
    try:
        store.snapshot(Path(folder, "copy"), tables="vectors")
    finally:
        shutil.rmtree(folder)


def mix_with_another_store(store):
    with stepwell.open(ram="6MB") as other:
        extra = other.table("vectors", alpha=1)
        extra.extend(payloads.steps("vectors", range(9)))
        mixture = stepwell.Mixture([store.tables["vectors"], extra])
        payloads.verify_windows("vectors", mixture.sample_sequences(4, 1, burn_in=1, pad=False))
        only_extra = stepwell.Mixture([extra])
        only_extra.set_priorities(only_extra.sample(2), [1, 2])


def pickle_a_table(store):
    assert pickle.loads(pickle.dumps(store.tables["text"])).name == "text"


def load(store):
    with stepwell.Loader(lambda: store.tables["vectors"].sample(2)) as loader:
        payloads.verify("vectors", next(loader))


def cut(store):
    table = store.table("short", capacity=4)
    first = table.add({"x": 1})
    table.cut()
    assert table.get(table.add({"x": 2})).episode != table.get(first).episode


def use_a_drop_in(store):
    buffer = cpprb.PrioritizedReplayBuffer(8, {"x": {}}, store=store)
    buffer.add(x=np.arange(5))
    # More steps than it holds move to a new table.
    buffer.add(x=np.arange(5, 16))
    buffer.update_priorities([1], [2.0])
    for each in (buffer, copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer))):
        batch = each.sample(4)
        assert (batch["x"].ravel() == 8 + batch["indexes"]).all()


READS = [sample, sample_by_priority, sample_sequences, get, episodes, usage, check, snapshot, pickle_a_table, load]
OTHERS = [*READS, mix_with_another_store, repair, cut, use_a_drop_in]
CALLS = {call.__name__: call for call in OTHERS}
