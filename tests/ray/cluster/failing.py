"""Shards that are killed, full, silent, or gone with their nodes."""

import os
import threading
import time

import numpy as np
import pytest
import ray
from scipy import stats
from support import STRESS
from support.shards import stored
from support.steps import numbered

import stepwell
from stepwell.integrations.ray import ShardedTable


def numbers_in(table):
    return np.sort(np.concatenate([episode["obs"] for episode, _ in stored(table, "obs")]))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_shards_killed_in_mid_run_lose_no_step_and_store_none_twice(nodes, make):
    done, ids, random = threading.Event(), [], np.random.default_rng(0)

    def write():
        while not done.is_set():
            start = 64 * len(ids)
            steps = numbered(start, start + 64) | {"frame": np.full((64, 2000), len(ids) % 251, np.uint8)}
            ids.append(table.add_batch(steps) if len(ids) % 2 else table.extend(steps, stream=100 + len(ids) % 4))
            time.sleep(0.002)

    with make(shards=2, alpha=1) as table:
        table.extend(numbered(0) | {"frame": np.zeros((0, 2000), np.uint8)})
        (thread := threading.Thread(target=write)).start()
        try:
            for kill in range(30 if STRESS else 2):
                shard = nodes.process(table, kill % 2)
                time.sleep(random.uniform(0.05, 0.2))
                shard.kill()
                batch = table.sample(64)
                assert (batch["frame"][:, -1] == batch["obs"] // 64 % 251).all()
        finally:
            done.set()
            thread.join()
        table.flush()
        nodes.process(table, 0).kill()
        assert len(table) == 64 * len(ids)
        episodes = [episode for episode, _ in stored(table, "obs")]
        assert np.array_equal(np.sort(np.concatenate([episode["obs"] for episode in episodes])), np.arange(len(table)))
        assert all((np.diff(episode["obs"]) > 0).all() for episode in episodes)
        batch = table.sample(2000, fields="obs")
        assert (np.concatenate([np.asarray(part) for part in ids])[batch["obs"].astype(int)] == batch.ids).all()


def test_a_full_shard_says_so_and_sampling_goes_on(make):
    with pytest.raises(stepwell.StoreFull, match="is full"), make(shards=1, disk="300kB") as table:
        table.extend(numbered(100))
        table.flush()
        table.extend(numbered(100, 8000))
        with pytest.raises(stepwell.StoreFull, match="is full"):
            table.flush()
        with pytest.raises(stepwell.StoreFull, match="is full"):
            table.extend(numbered(1))
        assert len(table) == 100 and table.sample(10)["obs"].max() < 100


def test_the_table_goes_on_while_shards_are_away_and_takes_them_back(nodes, make):
    with make(alpha=1) as table:
        path = os.path.dirname(table._plan.places[0].folder)
        (named,) = [index for index, place in enumerate(table._plan.places) if place.resource == "node:last"]
        silent, lost = (index for index in range(3) if index != named)
        ids = np.concatenate([table.extend(numbered(100 * n, 100 * n + 100), stream=n) for n in range(3)])
        streams = {ids[100 * n] % 3: n for n in range(3)}

        def shards_drawn():
            return set(table.sample(300).ids % 3)

        def impatiently(call):
            table._shards.timeout = 3
            try:
                return call()
            finally:
                table._shards.timeout = 120

        # One falls silent with a write on its way. Its stream goes on elsewhere, and comes home.
        process = nodes.process(table, silent)
        process.suspend()
        try:
            late = table.extend(numbered(300, 310), stream=streams[silent])
            with pytest.warns(UserWarning, match=f"shard {silent} .* is down.* hasn't answered for 3 s"):
                impatiently(lambda: len(table))
            wait_for(lambda: shards_drawn() == {named, lost})
            assert table.extend(numbered(310, 320), stream=streams[silent])[0] % 3 != silent
            with pytest.raises(ConnectionError, match="hasn't acknowledged 10 steps"):
                table.flush()
        finally:
            process.resume()
        wait_for(lambda: shards_drawn() == {0, 1, 2})
        assert late[0] % 3 == table.extend(numbered(320, 330), stream=streams[silent])[0] % 3 == silent
        assert np.array_equal(numbers_in(table), np.arange(330))

        # A node dies, and comes back under its name.
        options = nodes.remove(table, named)
        with pytest.warns(UserWarning, match=f"shard {named} .* is down"):
            impatiently(lambda: table.sample(1))
        wait_for(lambda: len(table) == 230)
        counts = np.unique(table.sample(20_000)["obs"], return_counts=True)[1]
        assert len(counts) == 230 and stats.chisquare(counts).pvalue > 1e-5
        assert table.set_priorities(ids, np.ones(300)) == 100
        nodes.nodes.append(nodes.cluster.add_node(**options))
        wait_for(lambda: shards_drawn() == {0, 1, 2})
        assert len(table) == 330

        # One without a name stays away until the table is made anew.
        nodes.remove(table, lost)
        with pytest.warns(UserWarning, match=f"shard {lost} .* is down"):
            impatiently(lambda: table.sample(1))
        wait_for(lambda: shards_drawn() == {named, silent})
        table.extend(numbered(330, 340), stream=streams[lost])
    wait_for(lambda: nodes.alive() == 3)
    with ShardedTable("replay", path=path) as again:
        assert np.array_equal(numbers_in(again), np.arange(340))


def test_a_handle_never_starts_ray_again(make):
    table = make(shards=1)
    table.extend(numbered(3)).tolist()
    ray.shutdown()
    for call in (lambda: len(table), lambda: table.extend(numbered(3))):
        with pytest.raises(stepwell.StepwellError, match="session that has ended"):
            call()
    table.close()
    with pytest.raises(stepwell.StepwellError, match=r"Call ray\.init"):
        make()
    assert not ray.is_initialized()
