"""What RLlib's own buffers don't do: resuming, refusing, and going on where they would hang or assert."""

import pickle

import numpy as np
import pytest
import torch
from integrations.rllib_chunks import contents, episode, observation, outputs, rollouts
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import replay_buffers as stock

import stepwell
from stepwell.integrations.rllib import EpisodeReplayBuffer, GuardCallback, PrioritizedEpisodeReplayBuffer

both = pytest.mark.parametrize("kind", [EpisodeReplayBuffer, PrioritizedEpisodeReplayBuffer])


def spans(buffer, count=200, **options):
    """Each distinct transition, as its episode's number and the times of its two observations."""
    sample = buffer.sample(count, sample_episodes=True, **options)
    pairs = [(each.get_observations(0), each.get_observations(1)) for each in sample]
    assert all(first[0] == last[0] for first, last in pairs)
    return {(int(first[0]), int(first[1]), int(last[1])) for first, last in pairs}


@both
def test_a_refused_add_takes_back_the_chunks_before_the_bad_one(kind, store):
    buffer, whole = kind(100, store=store, name="replay"), episode(1, 6, terminated=True)
    buffer.add(whole[:2])
    with pytest.raises(stepwell.FieldError, match="obs"):
        buffer.add([whole[2:4], episode(2, 3), episode(3, 3, lambda number, t: np.zeros(5, "f4"))])
    assert (len(buffer), buffer.get_added_timesteps(), spans(buffer)) == (2, 2, {(1, 0, 1), (1, 1, 2)})
    buffer.add(whole[2:])
    for each in buffer, kind(100, store=store, name="replay"):
        assert [contents(stored) for stored in each.episodes] == [contents(whole)]


@both
def test_no_window_crosses_a_missing_chunk(kind):
    buffer, whole = kind(), episode(1, 9)
    buffer.add([whole[:3], whole[6:]])
    assert {span for span in spans(buffer, n_step=3) if span[2] - span[1] == 3} == {(1, 0, 3), (1, 6, 9)}
    assert (len(buffer), buffer.get_num_episodes()) == (6, 1)


def test_no_window_crosses_into_a_chunk_that_starts_with_another_observation():
    buffer, stranger = PrioritizedEpisodeReplayBuffer(), episode(2, 4)[2:]
    stranger.id_ = "e1"
    buffer.add([episode(1, 2), stranger])
    assert spans(buffer, n_step=2) == {(1, 0, 2), (2, 2, 4)}


def test_a_slice_never_starts_where_the_state_before_it_is_gone():
    buffer = EpisodeReplayBuffer()
    buffer.add(episode(1, 9)[5:])
    sample = buffer.sample(100, batch_length_T=2, lookback=1, sample_episodes=True)
    assert {each.t_started for each in sample} == {6, 7, 8}


def test_each_module_gets_slices_of_its_own_agents():
    buffer = EpisodeReplayBuffer()
    for chunks in rollouts(20, 2, multi_agent=True):
        buffer.add(chunks)
    sample = buffer.sample(40, batch_length_T=4, lookback=1)
    assert {each.module_id for each in sample} == {"walkers", "swimmers"} and max(map(len, sample)) == 4
    for each in sample:
        assert each.observations.data[:, 1].tolist() == list(range(max(0, each.t_started - 1), each.t + 1))


def test_an_end_that_comes_in_an_empty_chunk_is_kept(store):
    buffer = EpisodeReplayBuffer(store=store, name="replay")
    buffer.add(
        [episode(1, 2), SingleAgentEpisode("e1", observations=[observation(1, 2)], t_started=2, terminated=True)]
    )
    assert EpisodeReplayBuffer(store=store, name="replay").episodes[0].is_terminated


def test_episodes_may_differ_in_their_model_outputs():
    def with_outputs(number, keys):
        columns = {key: [outputs(number, t)[key] for t in range(3)] for key in keys}
        return episode(number, 3, extra_model_outputs=columns).to_numpy()

    added = [
        with_outputs(1, ["logp"]),
        episode(2, 3),
        with_outputs(3, ["state_out", "logp"]),
        with_outputs(4, ["logp"]),
    ]
    (buffer := EpisodeReplayBuffer()).add(added)
    assert [*map(contents, buffer.episodes)] == [*map(contents, added)]


@pytest.mark.parametrize("values", [[[1.0], [1.0, 2.0], []], [None, {"depth": 1}, 2]], ids=["shapes", "nesting"])
def test_the_steps_of_one_chunk_may_differ_in_their_model_outputs(values):
    (buffer := EpisodeReplayBuffer()).add(episode(1, 3, extra_model_outputs={"search": values}))
    for each in buffer.sample(30, sample_episodes=True, include_extra_model_outputs=True):
        assert each.get_extra_model_outputs("search", 0) == values[each.t_started]


@pytest.mark.parametrize("options", [{"requires_grad": True}, {"dtype": torch.bfloat16}], ids=["grad", "bfloat16"])
def test_a_chunk_may_hold_any_tensors(options):
    whole = episode(1, 4, lambda number, t: torch.tensor([float(number), t], **options))
    (buffer := EpisodeReplayBuffer()).add([whole[:2], whole[2:]])
    assert spans(buffer, n_step=4) == {(1, t, 4) for t in range(4)}


@pytest.mark.parametrize("to_numpy", [False, True])
def test_empty_parts_of_a_nested_value_come_back(to_numpy):
    def observe(number, t):
        return {"t": t, "dict": {}, "tuple": (), "list": [], "inside": ({}, t, ()), "{}": t}

    whole = episode(1, 4, observe, extra_model_outputs={"state_out": [{"h": t, "c": {}} for t in range(4)]})
    (buffer := EpisodeReplayBuffer()).add([each.to_numpy() if to_numpy else each for each in (whole[:2], whole[2:])])
    for each in buffer.sample(20, n_step=4, sample_episodes=True, include_extra_model_outputs=True):
        assert each.get_observations() == [observe(1, each.t_started), observe(1, 4)]
        assert each.get_extra_model_outputs("state_out", 0) == {"h": each.t_started, "c": {}}
    assert buffer.episodes[0].get_observations(3) == observe(1, 3)
    assert buffer.sample(2, batch_length_T=3)["obs"]["tuple"] == ()


@pytest.mark.parametrize("later", [np.array([0.5, 1.0]), np.zeros(3, int)], ids=["dtype", "shape"])
def test_an_observation_unlike_the_first_gets_advice_that_an_rllib_user_can_follow(later):
    (buffer := EpisodeReplayBuffer()).add(episode(1, 2, lambda number, t: np.array([number, t])))
    with pytest.raises(stepwell.FieldError, match=r"obs': expected int64 .*\. The first chunk") as caught:
        buffer.add(episode(2, 2, lambda number, t: later))
    assert "Declare" not in str(caught.value) and "copy_table" not in str(caught.value)


def test_an_info_need_not_be_a_dict():
    infos = [{}, 0, 7, None, [], np.arange(2)]
    (buffer := EpisodeReplayBuffer()).add(episode(1, 5, infos=infos))
    for each in buffer.sample(50, sample_episodes=True):
        np.testing.assert_equal(each.get_infos(1), {} if each.t_started == 2 else infos[each.t_started + 1])


def test_n_step_may_be_drawn_from_a_range():
    (buffer := PrioritizedEpisodeReplayBuffer()).add(episode(1, 4))
    expected = {(1, 0, 2), (1, 1, 3), (1, 2, 4), (1, 0, 3), (1, 1, 4)}
    assert spans(buffer, n_step=(2, 4)) == spans(buffer, n_step=[2, 4]) == expected


def test_the_only_steps_that_fit_are_found_however_low_their_priority():
    buffer = PrioritizedEpisodeReplayBuffer()
    buffer.add(episode(1, 2), weight=1e9)
    with pytest.raises(stepwell.NotEnoughData, match="3 in a row"):
        buffer.sample(4, n_step=3)
    buffer.add(episode(2, 4), weight=1e-9)
    assert spans(buffer, n_step=3) == {(2, 0, 3), (2, 1, 4)}


def test_a_priority_that_comes_after_the_eviction_brings_nothing_back():
    buffer, one, other = PrioritizedEpisodeReplayBuffer(8), episode(1, 4), episode(2, 6)
    buffer.add([one[:2], other[:2], one[2:]])
    buffer.sample(50)
    buffer.add(other[2:])
    buffer.update_priorities(np.full(50, 1e-3))
    assert {number for number, _, _ in spans(buffer)} == {2}
    assert buffer._episodes.tables.main.table.priorities([4, 5]).tolist() == [0, 0]


def test_two_buffers_of_one_name_see_each_others_steps_and_modules(store):
    one, other = (PrioritizedEpisodeReplayBuffer(40, store=store, name="replay") for _ in range(2))
    for at, chunks in enumerate(rollouts(30, multi_agent=True)):
        (one, other)[at % 2].add(chunks)
        assert len(one) == len(other) and one.get_num_timesteps("swimmers") == len(other)
    assert set(store.tables) == {"replay", "replay/walkers", "replay/swimmers"}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda b: b.add({"obs": 1}), TypeError, "got dict"),
        (lambda b: b.add(rollouts(1, multi_agent=True)[0]), TypeError, "both"),
        (lambda b: b.add(episode(2, 2), weight=np.nan), ValueError, "nan"),
        (lambda b: b.add(episode(2, 2), weight=[1, 2]), ValueError, "weight: expected one number"),
        (lambda b: b.set_state(None), TypeError, "get_state"),
        (lambda b: b.sample(4, batch_size_B=4), ValueError, "both"),
        (lambda b: b.sample(4, n_step=(3, 3)), ValueError, "n_step"),
        (lambda b: b.sample(4, batch_length_T=20, lookback=1), NotImplementedError, "stateful"),
        (lambda b: b.sample(4, replay_mode="synchronized"), NotImplementedError, "synchronized"),
        (lambda b: b.update_priorities([1.0]), ValueError, "expected 0 priorities"),
        (lambda b: b.sample(1) and b.update_priorities([np.nan]), ValueError, "NaN"),
        (lambda b: b.set_state(stock.EpisodeReplayBuffer().get_state()), NotImplementedError, "RLlib's own"),
        (lambda b: b.set_state(EpisodeReplayBuffer().get_state()), ValueError, "alpha None"),
        (lambda b: type(b)().sample(1), stepwell.NotEnoughData, "no steps"),
    ],
)
def test_what_is_refused_is_named_and_changes_nothing(call, error, words):
    (buffer := PrioritizedEpisodeReplayBuffer()).add(episode(1, 2))
    with pytest.raises(error, match=words) as caught:
        call(buffer)
    assert isinstance(caught.value, stepwell.StepwellError) and spans(buffer, 40) == {(1, 0, 1), (1, 1, 2)}


def test_pickles_name_no_private_module():
    (buffer := PrioritizedEpisodeReplayBuffer()).add(rollouts(1, multi_agent=True)[0])
    for saved in buffer, buffer.get_state(), GuardCallback():
        assert b"stepwell.integrations.rllib._" not in pickle.dumps(saved)
