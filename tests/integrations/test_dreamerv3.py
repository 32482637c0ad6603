"""DreamerV3's contract, beside a plain model of it. `tests/with_dreamerv3` has the real buffer."""

import collections
import copy
import inspect
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.dreamer import assert_same_bits, fill, latents, step

import stepwell
from stepwell.integrations.dreamerv3 import Replay


def starts(batch):
    assert (np.diff(batch["t"]) == 1).all() and (np.diff(batch["worker"]) == 0).all()
    return list(zip(batch["worker"][:, 0].tolist(), batch["t"][:, 0].tolist(), strict=True))


def window(steps, worker, start, length):
    rows = [steps[worker, t] for t in range(start, start + length)]
    data = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
    data["is_last"][:-1] |= data["is_first"][1:]
    data["is_first"][0] = True
    return data


@pytest.mark.parametrize(
    ("length", "capacity", "shares"), [(1, 1, [1]), (4, 12, [0.8, 0.15, 0.05]), (9, None, [0.5, 0.5])]
)
def test_it_holds_the_newest_windows_with_their_updates(length, capacity, shares, store):
    replay, random = Replay(length, capacity, store=store), np.random.default_rng(0)
    steps, windows, turns = {}, collections.deque(maxlen=capacity), collections.Counter()
    for count, worker in enumerate(random.choice(len(shares), 200, p=shares).tolist()):
        steps[worker, turns[worker]] = step(worker, turns[worker])
        replay.add(steps[worker, turns[worker]] | {"log/score": "dropped"}, np.int32(worker))
        turns[worker] += 1
        windows.extend([(worker, turns[worker] - length)] * (turns[worker] >= length))
        assert len(replay) == len(windows)
        if windows and count % 8 == 0:
            batch, values = replay.sample(3), latents(random, 3, length)
            for row, start in enumerate(starts(batch)):
                got = {key: batch[key][row] for key in batch.keys() - {"stepid"}}
                assert_same_bits(got, window(steps, *start, length))
            replay.update({"stepid": batch["stepid"], **values})
            for row, (worker, start) in enumerate(starts(batch)):
                for t in range(length):
                    steps[worker, start + t] |= {key: values[key][row, t] for key in values}
    assert set(starts(replay.sample(3000))) == set(windows)
    assert (batch["stepid"].shape, batch["stepid"].dtype) == ((3, length, 20), np.uint8)


def test_training_takes_fresh_windows_first_and_once(store):
    replay = fill(Replay(4, 100, online=True, store=store), range(13), workers=2)
    replay.sample(8, "report"), replay.sample(8, "eval")
    assert starts(replay.sample(4)) == [(0, 1), (1, 1), (0, 5), (1, 5)]
    twins = [pickle.loads(pickle.dumps(replay)), copy.deepcopy(replay)]
    batch = replay.sample(200)
    assert starts(batch)[:2] == [(0, 9), (1, 9)] and len(set(starts(batch))) == 20
    for twin in twins:
        assert_same_bits(twin.sample(200), batch)
    stats = replay.stats()
    assert stats.pop("ram_gb") > 0
    expected = {"items": 20, "chunks": 1, "streams": 2, "inserts": 20, "samples": 204, "updates": 0}
    assert stats == expected | {"replay_ratio": 4 * 204 / 20}
    assert np.isnan(replay.stats()["replay_ratio"])


def test_fresh_windows_go_when_they_are_evicted(store):
    assert starts(fill(Replay(4, 8, online=True, store=store), range(100)).sample(2)) == [(0, 89), (0, 93)]


def test_keys_mean_nothing_to_the_table(store):
    replay = Replay(3, store=store)
    for t in range(3):
        replay.add({"terminated": True, "x": t, "next_x": -t, "reward": 0.1, "stepid": 5})
    batch = replay.sample(1)
    assert (batch["next_x"].tolist(), batch["reward"].tolist()) == ([[0, -1, -2]], [[0.1] * 3])


def test_updates_of_steps_that_it_lacks_are_left_out(store):
    replay, other = (fill(Replay(3, 4, store=store), range(3)) for _ in range(2))
    stepids = replay.sample(1)["stepid"]
    other.update({"stepid": stepids, "reward": np.full((1, 3), -1)})
    replay.update({"stepid": stepids[:, 1:], "reward": [[7, 8, 9]]})
    assert (replay.sample(1)["reward"].tolist(), other.sample(1)["reward"].min()) == ([[0, 7, 8]], 0)
    fill(replay, range(3, 100)).update({"stepid": stepids, "reward": np.full((1, 3), -1)})
    assert replay.sample(100)["reward"].min() > 0


def test_a_stalled_worker_keeps_no_steps_for_ever_and_joins_none_that_are_gone(store):
    replay = Replay(3, 20, store=store)
    for worker, count in (1, 2), (0, 1100):
        for t in range(count):
            replay.add({"worker": worker, "t": t}, worker)
    assert sum(map(len, store.tables.values())) < 60
    for t in range(2, 6):
        replay.add({"worker": 1, "t": t}, 1)
    assert {t for worker, t in starts(replay.sample(500)) if worker == 1} == {2, 3}


def test_threads_add_sample_update_and_save_at_once(tmp_path):
    replay, done = Replay(4, 50, tmp_path, online=True), threading.Event()

    def act(worker):
        for t in range(120):
            replay.add(step(worker, t), worker)

    def learn():
        """It begins while the buffer is empty."""
        while True:
            batch = replay.sample(4)
            assert (
                len(starts(batch)) == 4
                and np.isin(batch["reward"], [*(batch["t"].ravel() / 3), *-batch["t"].ravel()]).all()
            )
            replay.update({"stepid": batch["stepid"], "reward": -batch["t"]})
            if done.wait(0.001):
                return

    with ThreadPoolExecutor(5) as pool:
        learners, actors = [pool.submit(learn) for _ in range(2)], [pool.submit(act, worker) for worker in range(3)]
        try:
            replay.load(replay.save())
            [actor.result() for actor in actors]
        finally:
            done.set()
        [learner.result() for learner in learners]
    assert (len(replay), replay.stats()["inserts"]) == (50, 3 * 117)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_its_workers_anew_in_a_copy(store):
    def go_on():
        assert {t for _, t in starts(fill(replay, range(4, 8)).sample(200))} == {0, 1, 4, 5}

    replay = fill(Replay(3, store=store), range(4))
    (child := multiprocessing.get_context("fork").Process(target=go_on)).start()
    child.join()
    assert (child.exitcode, len(replay)) == (0, 2)


def test_bad_input_is_refused_by_name_and_changes_nothing(store):
    replay = fill(Replay(2, store=store), range(2))
    before = replay.sample(1)
    stepid, reward = before["stepid"], np.ones((1, 2))
    for cause, call in {
        "lacks 'dyn/deter'": lambda: replay.add({"t": 2}),
        "unknown keys 'extra'": lambda: replay.add(step(0, 2) | {"extra": 1}),
        "'t': expected numbers": lambda: replay.add(step(0, 2) | {"t": "two"}),
        "a dict": lambda: replay.add([1]),
        "mode": lambda: replay.sample(1, "test"),
        "needs the key 'stepid'": lambda: replay.update({"reward": reward}),
        "expected uint8": lambda: replay.update({"stepid": stepid[0], "reward": reward}),
        "unknown keys 'other'": lambda: replay.update({"stepid": stepid, "reward": reward, "other": reward}),
        "'image': expected shape": lambda: replay.update({"stepid": stepid, "reward": reward, "image": reward}),
        "'reward': expected shape": lambda: replay.update({"stepid": stepid, "reward": reward[0]}),
        "`priority`": lambda: replay.update({"stepid": stepid, "reward": reward, "priority": reward}),
        "`selector`": lambda: Replay(2, selector=object()),
        "`directory`": lambda: Replay(2, directory="gs://bucket/replay"),
        "length": lambda: Replay(0),
    }.items():
        with pytest.raises(stepwell.StepwellError, match=cause):
            call()
    assert len(replay) == 1
    assert_same_bits(replay.sample(1), before)


def test_the_launcher_plugs_it_in_and_passes_the_arguments_on(tmp_path):
    (tmp_path / "embodied.py").write_text("class replay: Replay = None")
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent" / "main.py").write_text(
        "import embodied, sys\n"
        "def make_replay(length): return embodied.replay.Replay(length)\n"
        "def main(): print(type(make_replay(3)).__module__, *sys.argv[1:])"
    )
    command = [sys.executable, "-m", "stepwell.integrations.dreamerv3", tmp_path / "agent" / "main.py", "--seed", "1"]
    assert subprocess.check_output(command, text=True) == "stepwell.integrations.dreamerv3 --seed 1\n"


def test_the_default_name_is_spelled_out_for_the_reference_which_shows_the_source():
    assert 'name: str | None = "unnamed",' in inspect.getsource(Replay.__init__)
