import copy
import multiprocessing
import pickle

import pytest
import torch
from integrations.torchrl_steps import assert_same, assert_same_draws, pair, steps, write_twice
from tensordict import TensorDict, tensorclass
from torchrl import data as stock
from torchrl.data.replay_buffers.samplers import SamplerWithoutReplacement, SliceSampler

import stepwell
from stepwell.integrations.torchrl import Storage

pytestmark = pytest.mark.usefixtures("one_torch_thread")


@tensorclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor


KINDS = {
    "tensordict": lambda data: data,
    "tensor": lambda data: data["pixels"],
    "pytree": lambda data: {"a/b": (data["action"], [data["t"]]), "next": {"a/b": data["half"]}, 7: data["t"]},
    "tensorclass": lambda data: Pair(data["action"], data["t"], batch_size=data.batch_size),
}
SAMPLERS = {
    "uniform": lambda: None,
    "without replacement": SamplerWithoutReplacement,
    "slices by trajectory": lambda: SliceSampler(slice_len=4),
    "slices by done": lambda: SliceSampler(slice_len=4, end_key=("next", "done"), cache_values=True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_writes_give_the_same_contents(kind):
    buffer, model = both = pair(stock.ReplayBuffer)
    for start, count in [(0, 7), (7, 30), (37, 45)]:
        for each in both:
            data = steps(start, count)
            each.extend(KINDS[kind](data[:-4]))
            each.extend([KINDS[kind](step) for step in data[-4:-1]])
            each.add(KINDS[kind](data[-1]))
        mask = torch.arange(len(model)) % 3 == 0
        for index in (slice(None), slice(1, 6, 2), 2, -1, [3, 0, 3], torch.tensor([[1, 2], [-3, 4]]), mask):
            assert_same(buffer.storage[index], model.storage[index])
        assert_same_draws(buffer, model)
    for each in both:
        each.empty(), each.extend(KINDS[kind](steps(3, 5)))
    assert_same(buffer[:], model[:])


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_torchrls_samplers_draw_the_same_batches(sampler):
    both = pair(sampler=SAMPLERS[sampler])
    for start in range(0, 120, 24):
        for each in both:
            each.extend(steps(start, 24))
        assert_same_draws(*both)


def test_slices_are_sampled_without_reading_every_frame_and_frames_are_stored_once(store):
    buffer = stock.TensorDictReplayBuffer(storage=Storage(3000, store=store), sampler=SliceSampler(slice_len=4))
    data, frames = steps(0, 3000), torch.randint(256, (3001, 64, 64), dtype=torch.uint8)
    data["pixels"], data["next", "pixels"] = frames[:-1], frames[1:]
    buffer.extend(data)
    assert store.usage().disk_bytes < 1.2 * frames.numel()
    read, get = [], buffer.storage._ring.get
    buffer.storage._ring.get = lambda *args: read.append(get(*args)) or read[-1]
    batch = buffer.sample(16)
    assert torch.equal(batch["next", "pixels"], frames[batch["t"] + 1])
    assert 0 < sum(len(arrays.get("data/pixels", ())) for arrays in read) <= 32


def test_edits_write_through_and_leave_other_fields_compressed():
    buffer, model = both = pair()
    for each in both:
        each.extend(steps(0, 50))
        edited = each[torch.tensor([3, 9])].clone()
        edited["action"] += 1
        each[torch.tensor([3, 9])] = edited
        each.set_at_("t", torch.tensor([-1, -2]), torch.tensor([0, 39]))
        each.set_("half", torch.ones(40, dtype=torch.bfloat16))
        each.update_({"action": each[:]["action"] * 2})
        each[5:9]["next", "reward"].mul_(3)
        each.storage["action"][2:4, 1] = 7
        each.extend(steps(50, 2))
    assert_same(buffer[:], model[:])
    edited = {name for name, field in buffer.storage._ring.table.fields.items() if field.mutable}
    assert edited == {"data/action", "data/t", "data/half", "next_data/reward"}


def test_a_slice_works_as_a_tensordict_of_tensors():
    buffer, model = both = pair()
    for each in both:
        each.extend(steps(0, 30))
    for use in (
        lambda view: view.clone(),
        lambda view: copy.deepcopy(view),
        lambda view: pickle.loads(pickle.dumps(view)),
        lambda view: torch.cat([view, view]).reshape(2, -1),
        lambda view: torch.nn.functional.linear(view["action"], torch.ones(3, 2)),
        lambda view: torch.tensor(view["action"].numpy()),
        lambda view: torch.tensor(view["t"].tolist())[view["t"] > 3],
    ):
        assert_same(use(buffer[:]), use(model[:]))


def test_a_new_key_is_zero_in_earlier_steps_and_a_missing_one_is_named():
    buffer, _ = pair()
    buffer.extend(steps(0, 5).exclude("t")), buffer.extend(steps(5, 2))
    with pytest.warns(UserWarning, match="lack 'data/t'"):
        buffer.extend(steps(7, 1).exclude("t"))
    assert buffer[:]["t"].tolist() == [0, 0, 0, 0, 0, 5, 6, 0]
    assert_same(buffer[:]["pixels"], steps(0, 8)["pixels"])


def test_text_comes_back_and_stays_through_an_edit_of_the_rest():
    buffer, _ = pair()
    buffer.extend(steps(0, 2).set("task", "lift")), buffer.add(steps(2, 1)[0].set("task", "drop é"))
    buffer[1] = buffer[1].set("t", torch.tensor(9))
    assert (buffer[2]["task"], list(buffer[torch.tensor([2, 0])]["task"])) == ("drop é", ["drop é", "lift"])
    assert (list(buffer[:]["task"]), buffer[:]["t"].tolist()) == (["lift", "lift", "drop é"], [0, 9, 2])
    with pytest.raises(stepwell.FieldError, match="text field can't be mutable"):
        buffer[1] = buffer[1].set("task", "other")


def resume_by_dumps(buffer, fresh, folder):
    buffer.dumps(folder)
    return lambda: fresh.loads(folder) or fresh


def resume_by_state_dict(buffer, fresh, folder):
    torch.save(buffer.state_dict(), folder / "state.pt")
    return lambda: fresh.load_state_dict(torch.load(folder / "state.pt", weights_only=True)) or fresh


def resume_by_pickle(buffer, fresh, folder):
    return lambda pickled=pickle.dumps(buffer): pickle.loads(pickled)  # noqa: B008


@pytest.mark.parametrize("count", [0, 30, 55])
@pytest.mark.parametrize("save", [resume_by_dumps, resume_by_state_dict, resume_by_pickle])
def test_a_checkpoint_is_a_snapshot_that_resumes(tmp_path, store, save, count):
    options = {"sampler": SAMPLERS["slices by done"], "store": store}
    (buffer, model), (fresh, _) = pair(**options), pair(**options)
    fresh.extend(steps(500, 3))
    save(buffer, fresh, tmp_path)
    for each in (buffer, model) if count else ():
        each.extend(steps(0, count))
    resume = save(buffer, fresh, tmp_path)
    buffer.extend(steps(900, 9))
    resumed = resume()
    assert len(resumed) == len(model)
    if count:
        assert_same_draws(resumed, model)
    resumed.extend(steps(count, 14)), model.extend(steps(count, 14))
    assert_same_draws(resumed, model)
    assert len(store.tables) == (3 if save is resume_by_pickle else 2)
    assert len(list(tmp_path.glob("storage/*"))) == (save is resume_by_dumps)


def test_a_name_resumes_with_its_cursor_and_keeps_what_is_loaded_into_it(path, tmp_path):
    buffer, model = pair(store=path, name="replay")
    model.extend(steps(0, 55)), buffer.extend(steps(0, 55)), buffer.dumps(tmp_path / "saved")
    buffer.extend(steps(900, 3)), buffer.loads(tmp_path / "saved")
    del buffer
    buffer, _ = pair(store=path, name="replay")
    assert torch.equal(buffer.extend(steps(55, 4)), model.extend(steps(55, 4)))
    assert_same(buffer[:], model[:])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_writes_the_first_steps_and_follows_an_edit(method, monkeypatch):
    context = multiprocessing.get_context(method)
    # TorchRL makes its locks in the default context.
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", context)
    (buffer, model), (here, there) = pair(shared=True), context.Pipe()
    worker = context.Process(target=write_twice, args=(buffer, there), daemon=True)
    worker.start(), there.close()
    here.send(None)
    assert here.recv() == len(buffer) == 10
    model.extend(steps(0, 20))
    buffer.extend(steps(10, 10))
    for each in (buffer, model):
        each.set_("action", torch.ones(20, 2))
    here.send(None), model.extend(steps(20, 10)), worker.join()
    assert worker.exitcode == 0
    assert_same(buffer[:], model[:])


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("data/action: expected each step to be a tensor", {"action": torch.zeros(3, 5)}),
        ("next_data: expected each step to be a TensorDict", {"next": torch.zeros(3)}),
        ("data/note: Storage holds tensors", {"note": object()}),
    ],
)
def test_a_refused_write_changes_nothing_not_even_the_writers_cursor(words, change):
    buffer, model = both = pair()
    for each in both:
        each.extend(steps(0, 38))
    with pytest.raises(stepwell.StepwellError, match=words):
        buffer.extend(steps(38, 3).exclude(*change).update(change))
    assert torch.equal(buffer.extend(steps(38, 3)), model.extend(steps(38, 3)))
    assert buffer.write_count == model.write_count
    assert_same(buffer[:], model[:])


def test_what_is_not_supported_is_named(tmp_path):
    (buffer, model), small = pair(), Storage(3)
    buffer.extend(steps(0, 5)), model.extend(steps(0, 5)), model.dumps(tmp_path)
    for words, call in {
        "ndim: expected": lambda: Storage(9, ndim=0),
        "compilable=True": lambda: Storage(9, compilable=True),
        "MaxValueWriter": lambda: stock.ReplayBuffer(storage=small, writer=stock.TensorDictMaxValueWriter("t")),
        "ConsumingSampler": lambda: stock.ReplayBuffer(storage=Storage(3), consume_after_n_samples=1),
        "FlatStorage": lambda: stock.ReplayBuffer(storage=Storage(3), checkpointer=stock.FlatStorageCheckpointer()),
        "hooks": lambda: buffer.register_save_hook(print),
        "expected index 5": lambda: buffer.storage.set(2, steps(0, 1)[0]),
        "out of bounds": lambda: buffer[5],
        "non-initialized": lambda: small[0],
        "no checkpoint of a Stepwell": lambda: buffer.loads(tmp_path),
        "isn't the state_dict": lambda: buffer.load_state_dict(model.state_dict()),
        "max_size 3": lambda: small.load_state_dict(buffer.storage.state_dict()),
    }.items():
        with pytest.raises(stepwell.StepwellError, match=words):
            call()
    assert_same(buffer[:], model[:])


@pytest.mark.filterwarnings("error:.*mid-episode")
def test_a_resume_in_mid_episode_warns_a_slice_sampler(path):
    def resume():
        return stock.ReplayBuffer(storage=Storage(20, store=path, name="replay"), sampler=SliceSampler(slice_len=2))

    for is_done in (True, False):
        resume().extend(TensorDict({"next": {"done": torch.tensor([[False], [is_done]])}}, [2]))
    with pytest.warns(UserWarning, match="stops in mid-episode"):
        resume()
