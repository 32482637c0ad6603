import pickle
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import DQN

import stepwell
from stepwell.integrations.sb3 import ReplayBuffer


def test_a_column_can_be_scaled_in_place_but_not_replaced(store):
    buffer = ReplayBuffer(2, Discrete(2), Discrete(2), store=store)
    buffer.add(*np.ones((4, 1), int), np.zeros(1, bool), [{}])
    buffer.rewards *= 2
    with pytest.raises(NotImplementedError, match="can't assign to rewards"):
        buffer.rewards = buffer.dones
    assert buffer.sample(1).rewards.item() == 2


def test_a_policy_loads_without_its_store(path, tmp_path):
    with stepwell.open(path) as store:
        options = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"store": store}}
        DQN("MlpPolicy", "CartPole-v1", **options).save(tmp_path / "model")
    shutil.rmtree(path)
    model = DQN.load(tmp_path / "model", custom_objects={"replay_buffer_kwargs": {}})
    assert model.predict(np.zeros(4))[0] in (0, 1) and not path.exists()


def test_an_edit_keeps_n_step_returns_from_crossing_a_resume(path):
    def run(store, observations, reward):
        buffer = ReplayBuffer(
            100, Box(-9e3, 9e3, (1,)), Discrete(2), "cpu", n_steps=3, gamma=1.0, store=store, name="r"
        )
        for obs in observations:
            buffer.add([[obs]], [[obs + 1]], [0], [reward], [obs == 1], [{}])
        return buffer

    with stepwell.open(path) as store:
        run(store, range(4), 1)
    with stepwell.open(path) as store:
        buffer = run(store, range(500, 503), 100)
        buffer.actions[0] = 1
        sample = buffer._get_samples(np.array([3]))
        assert (sample.rewards.item(), sample.next_observations.item()) == (1, 4)
        assert [len(episode) for episode in store.tables["r"].episodes()] == [2, 2, 3]


def test_first_edits_fail_no_thread_that_is_sampling(store):
    buffer = ReplayBuffer(2000, Box(-9e3, 9e3, (1,)), Discrete(2), "cpu", store=store)
    for obs in range(2000):
        buffer.add([[obs]], [[obs + 1]], [0], [0], [False], [{}])
    edited = threading.Event()

    def sample():
        while not edited.is_set():
            batch = buffer.sample(64)
            assert (batch.next_observations == batch.observations + 1).all()

    with ThreadPoolExecutor(2) as pool:
        samplers = [pool.submit(sample) for _ in range(2)]
        buffer.rewards[3] = buffer.dones[3] = buffer.actions[3] = buffer.timeouts[3] = 1
        edited.set()
        assert [sampler.result() for sampler in samplers] == [None, None]


def test_a_reference_loads_from_a_store_that_has_moved_once_that_is_open(path):
    with stepwell.open(path) as store:
        buffer = ReplayBuffer(2, Discrete(9), Discrete(2), store=store, by_reference=True)
        buffer.add([7], [8], [0], [0], [False], [{}])
        saved = pickle.dumps(buffer)
    moved = path.rename(path.with_name("moved"))
    with pytest.raises(FileNotFoundError, match="If the store has moved, open it at its new path first"):
        pickle.loads(saved)
    with stepwell.open(moved):
        assert pickle.loads(saved).sample(1).observations.item() == 7
    assert not path.exists()


def test_a_reference_warns_if_only_a_copy_of_its_store_is_open(path):
    with stepwell.open(path) as store:
        saved = pickle.dumps(ReplayBuffer(2, Discrete(9), Discrete(2), store=store, by_reference=True))
    with (
        stepwell.open(shutil.copytree(path, path.with_name("copy"))),
        pytest.warns(UserWarning, match="not to its copy"),
    ):
        pickle.loads(saved)


def test_an_edit_that_lacks_room_says_how_much_it_needs(path):
    space, noise = Box(0, 255, (5000,), np.uint8), np.random.default_rng(0).integers(256, size=(81, 1, 5000))
    with stepwell.open(path, disk=700_000) as store:
        buffer = ReplayBuffer(80, space, Discrete(2), store=store)
        for row in range(80):
            buffer.add(noise[row], noise[row + 1], [0], [0], [False], [{}])
        with pytest.raises(stepwell.StoreFull, match="keeps its 80 steps, but changing 'obs' rewrites it") as caught:
            buffer.observations[0] = 0
        more = int(re.search(r"about ([\d,]+) bytes", str(caught.value))[1].replace(",", ""))
        with stepwell.open(path, disk=700_000 + more):
            buffer.observations[0] = 0
        assert not buffer.observations[0].any()
