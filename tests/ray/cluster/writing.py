"""The writing calls, from a process that has no shard on its node."""

import os
import pickle
import subprocess
import sys
import threading
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest
import ray
from support import STRESS
from support.shards import stored
from support.steps import assert_same, atari, numbered, row

import stepwell
from stepwell.integrations.ray import ShardedTable, _outbox

NAME = "../odd name/$HOME"
FIELDS = {"points": stepwell.Field((None, 2), "int16"), "note/text": stepwell.Field((), str)}


def steps(start, stop, **ends):
    numbers = range(start, stop)
    ragged = {"points": [np.full((n % 3, 2), n % 99) for n in numbers], "note": {"text": [f"é{n}" for n in numbers]}}
    return numbered(start, stop, **ends) | ragged


def step(number, **ends):
    columns = steps(number, number + 1, **ends)
    return row({"note/text": columns.pop("note")["text"], **columns}, 0)


def episodes(table, low, high):
    """Of the steps with these numbers: each episode's numbers, and whether it is finished."""
    return sorted(
        (episode["obs"].astype(int).tolist(), finished)
        for episode, finished in stored(table, "obs")
        if low <= episode["obs"][0] < high
    )


@pytest.fixture(scope="module")
def table(make):
    with make(NAME, shards=2, capacity=20_001, fields=FIELDS) as table:
        yield table


def test_a_sample_sees_each_earlier_write(table):
    assert dict(table.fields) == FIELDS and (table.capacity, table.alpha, table.name) == (20_001, None, NAME)
    for number in range(12):
        table.add(step(number), stream=number % 2)
        batch = table.sample(400)
        assert set(batch["obs"]) == set(range(number + 1))
    assert batch["note"]["text"] == [f"é{n:.0f}" for n in batch["obs"]]
    assert [points.tolist() for points in batch["points"]] == [[[n, n]] * int(n % 3) for n in batch["obs"]]
    assert batch["obs"].flags.writeable and batch["points"][0].flags.writeable
    assert len(set(batch.ids % 2 + 2 * batch["obs"] % 4)) == 2, "each stream keeps to a shard of its own"


def test_streams_end_and_link_as_in_one_table(table, store):
    def write(table):
        table.extend(steps(100, 106, terminated=[102]), stream="named")
        table.end_episode("named")
        table.end_episode("unknown")
        table.add(step(106), stream="named")
        table.add_batch(steps(110, 113, truncated=[111]), streams=[7, ("a", 1), 8], mask=[True, True, False])
        table.end_episode(7)
        table.add_batch(steps(113, 116), streams=[7, ("a", 1), 8])
        table.extend(steps(120, 124, terminated=[121]), stream=9)
        return {tuple(window) for window in table.sample_sequences(3000, 2, pad=False, across_episodes=True)["obs"]}

    plain = store.table("plain", fields=FIELDS)
    assert {window for window in write(table) if window[0] >= 100} == write(plain)
    expected = sorted((episode.read()["obs"].tolist(), episode.finished) for episode in plain.episodes())
    assert episodes(table, 100, 200) == expected


def test_ids_are_those_that_a_sample_gives(table):
    one = table.add(step(200), stream="ids")
    many = table.extend(steps(201, 204), stream="ids")
    across = table.add_batch(steps(204, 208), streams=list("abcd"), mask=[1, 0, 1, 1])
    assert len(many) == 3 and many.tolist() == [one + 2, one + 4, one + 6] and across[1] == -1
    assert pickle.loads(pickle.dumps(one)) == int(one) and len(table.extend(numbered(0) | steps(0, 0))) == 0
    batch = table.sample(3000)
    numbers = dict(zip(batch.ids.tolist(), batch["obs"], strict=True))
    assert [numbers.get(id) for id in (one, *many, *across)] == [200, 201, 202, 203, 204, None, 206, 207]


def test_bad_input_is_refused_at_its_call_and_changes_nothing(table):
    before = len(table)
    for call, message in [
        (lambda: table.add(step(0) | {"obs": [1, 2]}), r"field 'obs': expected float64 \(\)"),
        (lambda: table.add({"obs": 1}), "lacks .*'next_obs'"),
        (lambda: table.add(step(0), priority=1), "has no priorities"),
        (lambda: table.add(step(0), stream=1.5), "stream"),
        (lambda: table.add_batch(steps(0, 2), streams=[1, 1]), "repeats a stream"),
        (lambda: table.add_batch(steps(0, 2), mask=[True]), "1 items in `mask`"),
        (lambda: table.sample(0), "batch_size"),
        (lambda: table.sample(4, fields="nothing"), "no field 'nothing'"),
        (lambda: table.sample_sequences(10**9, 10**6), "would take"),
        (lambda: ShardedTable("x", path="x", shards=0), "shards"),
        (lambda: ShardedTable("x", path="x", shards=3, capacity=2), "capacity"),
        (lambda: ShardedTable("x", path="x", ram="1MB"), "too small"),
        (lambda: ShardedTable("x", path=None), "path"),
        (lambda: ShardedTable("é" * 100, path="x"), "too long"),
    ]:
        with pytest.raises(stepwell.StepwellError, match=message):
            call()
    assert len(table) == before


def test_threads_share_a_handle(table):
    def write(stream):
        for number in range(1000 * stream, 1000 * stream + 300):
            table.add(step(number), stream=stream)

    threads = [threading.Thread(target=write, args=(stream,)) for stream in (1001, 1002, 1003)]
    with stepwell.Loader(lambda: table.sample(8)) as loader:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            batch = next(loader)
            assert (batch["next_obs"] == batch["obs"] + 1).all()
    assert episodes(table, 10**6, 2 * 10**6) == [(list(range(n, n + 300)), False) for n in (1001000, 1002000, 1003000)]
    assert pickle.loads(pickle.dumps(table)) is table


def test_a_task_that_never_flushes_still_delivers_and_is_then_cut(nodes, table):
    before, columns = len(table), steps(300, 303)
    ray.get(nodes.on(table, 0, lambda table: [table.extend(columns)].clear()))
    deadline = time.monotonic() + 60
    # The last anchor is drawn only when nothing more can follow it.
    while 302 not in table.sample_sequences(5000, 5, fields="obs")["obs"][:, 0]:
        assert time.monotonic() < deadline
    assert len(table) == before + 3 and episodes(table, 300, 400) == [([300, 301, 302], False)]


def test_an_idle_writer_keeps_its_episodes_alive(table, monkeypatch):
    def last_heard():
        writer = table._writer.outbox._writer
        return ray.get(table._plan.actors[shard].__ray_call__.remote(lambda own: own._writers[writer][0]))

    shard = table.add(step(400), stream="idle") % 2
    before, deadline = last_heard(), time.monotonic() + 60
    monkeypatch.setattr(_outbox, "LEASE", 0.8)
    while last_heard() == before:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_capacity_is_the_total_and_a_table_resumes(table):
    evicted = table.add(step(0), stream="first")
    for stream in "one", "other":
        table.extend(steps(0, 11_000), stream=stream)
    assert len(table) == 20_001 and evicted not in table.sample(1000).ids
    path, fields = os.path.dirname(table._plan.places[0].folder), dict(table.fields)
    assert sorted(os.listdir(path)) == [f"..%2Fodd%20name%2F%24HOME.{index}-of-2" for index in (0, 1)]
    table.add(step(-5))
    table.close()
    with pytest.raises(stepwell.StepwellError, match="is closed"):
        len(table)
    with pytest.raises(ValueError, match="has 2 shards, which can't become 3"):
        ShardedTable(NAME, path=path, shards=3)
    with ShardedTable(NAME, path=path) as again:
        assert (again.shards, again.capacity, len(again), dict(again.fields)) == (2, 20_001, 20_001, fields)
        assert episodes(again, -5, 0) == [([-5], False)]


def test_record_stores_what_it_stores_in_one_table(make, store):
    def play(table):
        single = stepwell.record(gym.make("CartPole-v1"), table)
        many = stepwell.record(gym.make_vec("CartPole-v1", 3, vectorization_mode="sync"), table)
        single.reset(seed=0), many.reset(seed=1), single.action_space.seed(0), many.action_space.seed(0)
        for _ in range(150):
            many.step(many.action_space.sample())
            if any(single.step(single.action_space.sample())[2:4]):
                single.reset()
        single.close(), many.close()

    def contents(episodes):
        return sorted((finished, [column.tobytes() for column in episode.values()]) for episode, finished in episodes)

    plain = store.table("plain")
    play(plain)
    with make(shards=2) as table:
        play(table)
        assert contents(stored(table)) == contents((episode.read(), episode.finished) for episode in plain.episodes())
        # A script that never closes its handle delivers its last steps as it exits.
        script = (
            "import pickle, ray, sys; ray.init(sys.argv[1], include_dashboard=False)\n"
            "table = pickle.load(sys.stdin.buffer); table.extend(table.sample(7))"
        )
        address = ray.get_runtime_context().gcs_address
        subprocess.run([sys.executable, "-c", script, address], input=pickle.dumps(table), check=True)
        assert len(table) == len(plain) + 7


def test_memory_is_flat_under_a_writer_that_outruns_its_shard(nodes, make):
    """Noise doesn't compress, so without backpressure it would pile up in this process or in the object store."""
    pong, random = atari("Pong", 200), np.random.default_rng(0)
    noise = pong | {name: random.integers(0, 256, pong[name].shape, np.uint8) for name in ("obs", "next_obs")}
    rounds, written, me = 200 if STRESS else 30, [], psutil.Process()

    def write():
        for _ in range(rounds):
            table.extend(noise)
            written.append(me.memory_info().rss - me.memory_info().shared)

    with make(shards=1, capacity=400) as table:
        table.extend(pong)
        batch = table.sample_sequences(8, 16, pad=False)
        assert_same(batch, {name: column[batch.ids] for name, column in pong.items()})
        table.extend(noise).tolist()
        shard, start = nodes.process(table, 0), me.memory_info().rss - me.memory_info().shared
        shard.suspend()
        try:
            (thread := threading.Thread(target=write)).start()
            thread.join(1.5)
            assert len(written) <= 1, "three messages hold 222 of these steps"
            assert 0 < nodes.own_objects().object_store_bytes_used < 10e6
        finally:
            shard.resume()
        thread.join()
        assert table.add(row(pong, 0)) == 200 * (rounds + 2)
        print(f"{rounds * 11.3:.0f} MB written; the writer grew by {(max(written) - start) / 1e6:.0f} MB")
        assert max(written) - start < 60e6 and nodes.own_objects().spilled_bytes_total == 0
        batch = table.sample(50)
        kept = batch.ids < 200 * (rounds + 2)
        assert (batch["obs"][kept] == noise["obs"][batch.ids[kept] % 200]).all()
