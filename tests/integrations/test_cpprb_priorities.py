import multiprocessing
import pickle

import cpprb
import numpy as np
import pytest
from integrations import workers

from stepwell._slots import least
from stepwell.integrations import cpprb as ours

NAMES = ["PrioritizedReplayBuffer", "MPPrioritizedReplayBuffer"]


def weights_by_slot(buffer, count=4_000):
    batch = buffer.sample(count, beta=0.7)
    return dict(zip(batch["indexes"].tolist(), batch["weights"].tolist(), strict=True))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("check", [False, True])
def test_weights_and_the_largest_priority_are_cpprbs(name, check):
    options = {"alpha": 0.5, "eps": 0.01} | ({} if "MP" in name else {"check_for_update": check})
    stock, buffer = (getattr(module, name)(12, {"x": {}}, **options) for module in (cpprb, ours))
    rng = np.random.default_rng(int(check))
    for turn in range(30):
        given, (early, late) = rng.uniform(0.1, 0.5 + turn / 10, 2), rng.uniform(0.1, 0.5 + turn / 10, (2, 3))
        slots = rng.integers(min(12, 3 * (turn % 20 + 1)), size=3)
        for each in (stock, buffer):
            if turn == 20:
                each.clear()
            each.add(x=[1, 2], priorities=given), each.add(x=3)
            each.update_priorities(slots, early), each.sample(1), each.update_priorities(slots[:1], late[:1])
        assert buffer.get_max_priority() == pytest.approx(stock.get_max_priority())
        assert weights_by_slot(buffer) == pytest.approx(weights_by_slot(stock), rel=1e-5)
    forms = [{key: (a.shape, a.dtype) for key, a in each.sample(5).items()} for each in (stock, buffer)]
    assert forms[0] == forms[1]


def test_each_slice_of_the_mass_gives_one_step():
    buffer, priorities = ours.PrioritizedReplayBuffer(5, {"x": {}}, alpha=0.5, eps=0), np.array([9, 0, 1, 4, 16])
    buffer.add(x=[0, 0]), buffer.add(x=[2, 3, 4, 0, 1], priorities=np.roll(priorities, -2))
    batch = buffer.sample(1_000)
    assert np.bincount(batch["indexes"].astype(int)).tolist() == [300, 0, 100, 200, 400]
    assert (batch["x"][:, 0] == batch["indexes"]).all()


def test_weights_follow_the_least_priority_through_updates_and_evictions():
    size, rng = 5_000, np.random.default_rng(0)
    buffer, model = ours.PrioritizedReplayBuffer(size, {"x": {}}, alpha=1, eps=0), np.full(size, np.inf)
    for turn in range(150):
        new = rng.uniform(1 + turn, 200, rng.integers(1, 700))
        model[(buffer.add(x=new, priorities=new) + np.arange(len(new))) % size] = new
        for slot, value in [(model.argmin(), 150), (rng.integers(buffer.get_stored_size()), rng.uniform(1, 200))]:
            buffer.update_priorities([slot], [value])
            model[slot] = value
            batch = buffer.sample(4, beta=1)
            np.testing.assert_allclose(batch["weights"], model.min() / model[batch["indexes"]], rtol=1e-6)


def test_nstep_keeps_each_priority_with_its_step():
    buffer = ours.PrioritizedReplayBuffer(9, {"done": {}}, alpha=1, eps=0, Nstep={"size": 3})
    for priority in (1, 2, 4, 8):
        buffer.add(done=0, priorities=priority)
    buffer.on_episode_end()
    assert weights_by_slot(buffer) == pytest.approx({slot: 2 ** (-0.7 * slot) for slot in range(4)})


def start(context, target, *args):
    worker = context.Process(target=target, args=args)
    worker.start()
    return worker


@pytest.mark.parametrize(
    ("name", "method"), [("MPReplayBuffer", "fork"), ("MPReplayBuffer", "spawn"), (NAMES[1], "forkserver")]
)
def test_explorers_write_while_the_learner_samples_whole_steps(name, method):
    context = multiprocessing.get_context(method)
    buffer = getattr(ours, name)(64, {"obs": {"shape": 100}, "number": {}}, ctx=context)
    workers.explore(buffer, 0, 1)
    explorers = [start(context, workers.explore, buffer, worker, 900) for worker in (1, 2)]
    while any(explorer.is_alive() for explorer in explorers):
        for batch in (buffer.sample(32), buffer._encode_sample(np.arange(buffer.get_stored_size()))):
            assert (batch["obs"] == batch["number"]).all()
    assert [explorer.exitcode for explorer in explorers] == [0, 0]
    assert (buffer.get_stored_size(), buffer.get_next_index()) == (64, 1_801 % 64)


def test_priorities_from_another_process_reach_the_weights():
    buffer = ours.MPPrioritizedReplayBuffer(3_000, {"x": {}}, alpha=1, eps=0)
    buffer.add(x=np.zeros(3_000))
    assert buffer.sample(1, beta=1)["weights"] == [1]
    start(multiprocessing.get_context("fork"), workers.set_priorities, buffer, [2_000], [2.0**-30]).join()
    assert buffer.sample(1, beta=1)["weights"] == [2.0**-30]


def test_an_unpickled_buffer_reads_as_few_priorities_as_the_original(monkeypatch):
    original = ours.PrioritizedReplayBuffer(100_000, {"x": {}})
    original.add(x=np.arange(100_000), priorities=np.random.default_rng(0).random(100_000))
    original.update_priorities([0], [1.0])
    blocks, read = [], least._read_least
    monkeypatch.setattr(least, "_read_least", lambda *block: blocks.append(block) or read(*block))
    for buffer in (original, pickle.loads(pickle.dumps(original))):
        buffer.sample(8)
        blocks.clear()
        buffer.sample(8)
        assert len(blocks) == 1
