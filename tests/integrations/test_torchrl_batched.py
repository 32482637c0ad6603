"""`Storage(ndim=2)` beside `LazyTensorStorage(ndim=2)`."""

import copy
import multiprocessing
import pickle

import pytest
import torch
from integrations.torchrl_steps import assert_same, assert_same_draws, batched_steps, write_batched
from tensordict import NonTensorStack, TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, RoundRobinWriter, TensorDictReplayBuffer
from torchrl.data.replay_buffers import samplers

import stepwell
from stepwell._slots.ring import Ring
from stepwell.integrations.torchrl import Storage

SAMPLERS = {
    "uniform": lambda: None,
    "without replacement": samplers.SamplerWithoutReplacement,
    "slices by trajectory": lambda: samplers.SliceSampler(slice_len=4),
    "slices by done": lambda: samplers.SliceSampler(slice_len=4, end_key=("next", "done"), cache_values=True),
    "slices without replacement": lambda: samplers.SliceSamplerWithoutReplacement(slice_len=4),
}
SOME, OTHERS = torch.tensor([2, 0, 2]), torch.tensor([1, -1, 0])
INDEXES = [
    (1, 2),
    (SOME, OTHERS),
    (SOME[:, None], OTHERS),
    (1, OTHERS),
    (slice(None), 2),
    (slice(1, None), slice(0, 9, 2)),
    (slice(None), OTHERS),
    (SOME, slice(2)),
    (..., 1),
    slice(1, 3),
    [0, 2],
    SOME,
]


def pair(size=60, kind=TensorDictReplayBuffer, sampler=lambda: None, ndim=2, **options):
    storages = Storage(size, ndim=ndim, **options), LazyTensorStorage(size, ndim=ndim)
    return [kind(storage=storage, sampler=sampler()) for storage in storages]


def extend(buffers, start, count):
    assert_same(*(buffer.extend(batched_steps(start, count)) for buffer in buffers))


@pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("size", [60, 59])
def test_samples_are_torchrls(sampler, size):
    buffer, model = pair(size, sampler=SAMPLERS[sampler])
    for start in range(0, 56, 8):
        extend([buffer, model], start, 8)
        assert (len(buffer), buffer.storage.shape) == (len(model), model.storage.shape)
        assert_same_draws(buffer, model)
    assert_same(buffer[:], model[:])


@pytest.mark.parametrize("pack", [lambda data: data["t"], lambda data: {"a": (data["t"], data["half"])}])
def test_tensors_and_pytrees(pack):
    buffer, model = pair(kind=ReplayBuffer)
    for start in range(0, 27, 9):
        assert_same(*(each.extend(pack(batched_steps(start, 9))) for each in (buffer, model)))
        assert_same_draws(buffer, model)
        assert_same(buffer[:], model[:])


@pytest.mark.filterwarnings("ignore:Using `add")
def test_single_rows_texts_and_three_dimensions():
    buffer, model = pair(24, ReplayBuffer, ndim=3)
    for start in range(0, 60, 6):
        row = TensorDict(t=torch.arange(start, start + 6).view(2, 3), batch_size=[2, 3])
        row["task"] = NonTensorStack.from_list([[f"task {t}" for t in part] for part in row["t"].tolist()])
        assert_same(buffer.add(row.clone()), model.add(row.exclude("task")))
    torch.manual_seed(0), (batch := buffer.sample(9)), torch.manual_seed(0)
    assert_same(batch.exclude("task"), model.sample(9))
    assert list(batch["task"]) == [f"task {t}" for t in batch["t"].tolist()]


@pytest.mark.parametrize("index", INDEXES, ids=str)
def test_indexing_and_edits(index):
    buffer, model = pair()
    extend([buffer, model], 0, 13), extend([buffer, model], 13, 13)
    assert_same(buffer.storage[index], model.storage[index])
    assert_same(buffer[index], model[index])
    for each in buffer, model:
        each[index] = each[index].apply(lambda leaf: leaf.clone().fill_(1))
    assert_same(buffer[:], model[:])
    for each in buffer, model:
        each["half"][index] = -2.0
        each.set_at_("t", torch.full_like(each.storage[:]["t"][index], 5), index)
    assert_same(buffer[:], model[:])


def test_whole_keys_are_edited_and_new_ones_added():
    buffer, model = pair()
    extend([buffer, model], 0, 7)
    for each in buffer, model:
        each.set_("t", torch.arange(21).view(7, 3))
        each["action"].mul_(2)
        each.storage[2] = each.storage[4].clone()
        each.writer.write_at(torch.tensor([1, 0]), batched_steps(40, 2).transpose(0, 1))
    assert_same(buffer[:], model[:])
    buffer.extend(batched_steps(7, 2).set("value", torch.ones(3, 2)))
    assert buffer["value"].tolist() == [[0] * 7 + [1, 1]] * 3
    assert_same(buffer[:, :7].exclude("value"), model[:])


def test_late_updates_reach_only_the_steps_that_are_still_there():
    buffers = [ReplayBuffer(storage=each.storage, writer=RoundRobinWriter(track_generations=True)) for each in pair()]
    for buffer in buffers:
        buffer.extend(batched_steps(0, 18))
        index = torch.tensor([[0, 1], [5, 2], [17, 0]])
        generation = buffer.writer.generations_of(index)
        buffer.extend(batched_steps(18, 4))
        buffer.update_if_present(index=index, generation=generation, patch={"t": torch.tensor([-1, -2, -3])})
    assert_same(buffers[0][:], buffers[1][:])
    assert (buffers[0]["t"] < 0).sum() == 2


def test_slices_read_nothing_and_indexes_only_their_steps(monkeypatch):
    (buffer, _), counts, read = pair(), [], Ring.read
    buffer.extend(batched_steps(0, 20))
    monkeypatch.setattr(Ring, "read", lambda ring, slots, names: counts.append(slots.size) or read(ring, slots, names))
    pixels, flat = buffer[:]["pixels"], buffer.storage.flatten()
    assert (pixels[1, 5:].shape, len(flat), counts) == ((15, 20, 20), 60, [])
    assert torch.equal(pixels[1, 4], flat[:]["pixels"][13])
    assert counts == [1, 1]


def test_each_env_is_a_stream_so_a_frame_is_stored_once(store):
    frames = torch.randint(256, (3, 101, 4000), dtype=torch.uint8)
    buffer = ReplayBuffer(storage=Storage(300, ndim=2, store=store, name="replay"))
    data = TensorDict({"pixels": frames[:, :-1], "next": {"pixels": frames[:, 1:]}}, [3, 100])
    for part in data.split(5, 1):
        buffer.extend(part)
    table = store.tables["replay"]
    assert [len(episode) for episode in table.episodes()] == [100] * 3
    assert table.usage().disk_bytes < 1.3 * frames.numel()


@pytest.mark.parametrize("way", ["dumps", "state_dict", "pickle", "deepcopy", "name"])
def test_slices_stop_at_the_seam_after_each_way_of_saving(way, store, tmp_path):
    sampler = SAMPLERS["slices by done"]
    buffer, model = pair(59, sampler=sampler, store=store, name="replay")
    extend([buffer, model], 0, 15), extend([buffer, model], 15, 8)
    loaded = pair(59, sampler=sampler, store=store, name="replay" if way == "name" else None)[0]
    if way == "dumps":
        loaded.extend(batched_steps(0, 2)[:2])
        buffer.dumps(tmp_path / "saved"), loaded.loads(tmp_path / "saved")
    elif way == "state_dict":
        loaded.load_state_dict(buffer.state_dict())
    elif way != "name":
        loaded = copy.deepcopy(buffer) if way == "deepcopy" else pickle.loads(pickle.dumps(buffer))
    assert loaded.write_count == model.write_count
    assert_same_draws(loaded, model)
    extend([loaded, model], 23, 6)
    assert_same_draws(loaded, model)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_may_write_the_first_steps():
    buffer, model = pair(59)
    (worker := multiprocessing.get_context("fork").Process(target=write_batched, args=(buffer,))).start()
    worker.join()
    write_batched(model)
    extend([buffer, model], 15, 8)
    assert_same(buffer[:], model[:])


def test_a_refused_write_changes_nothing_not_even_the_shape():
    buffer, model = pair(kind=ReplayBuffer)
    with pytest.raises(stepwell.FieldError, match="expected 30 x 2 steps, as time x envs, got 30 x 4"):
        buffer.extend({"a": torch.zeros(2, 30), "b": torch.zeros(4, 30)})
    extend([buffer, model], 0, 7)
    with pytest.raises(stepwell.FieldError, match="expected 5 x 3 steps, as time x envs, got 5 x 2"):
        buffer.extend(batched_steps(7, 5)[:2])
    with pytest.raises(stepwell.FieldError, match="expected 2 batch dimensions"):
        buffer.writer.extend(batched_steps(7, 5)[0])
    extend([buffer, model], 7, 5)
    assert_same(buffer[:], model[:])
    assert buffer.write_count == model.write_count


def test_another_shape_is_not_resumed_or_loaded(store):
    buffer = pair(59, store=store, name="replay")[0]
    buffer.extend(batched_steps(0, 2))
    for size, ndim in (57, 2), (61, 2), (60, 1), (60, 3):
        with pytest.raises(stepwell.StepwellError, match=r"can't resume .* got one of 60 and 2"):
            Storage(size, ndim=ndim, store=store, name="replay")
        with pytest.raises(stepwell.StepwellError, match="got one of 60 and 2"):
            Storage(size, ndim=ndim).load_state_dict(buffer.storage.state_dict())
