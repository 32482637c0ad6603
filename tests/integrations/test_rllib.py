"""RLlib's buffers and ours, given the same chunks and the same generator."""

import collections
import copy
import itertools

import numpy as np
import pytest
from integrations.rllib_chunks import contents, episode, nested, observation, plain, rollouts
from ray.rllib.utils import replay_buffers as stock

from stepwell.integrations.rllib import EpisodeReplayBuffer, PrioritizedEpisodeReplayBuffer

PAIRS = {
    "uniform": (EpisodeReplayBuffer, stock.EpisodeReplayBuffer),
    "prioritized": (PrioritizedEpisodeReplayBuffer, stock.PrioritizedEpisodeReplayBuffer),
    "multi-agent": (EpisodeReplayBuffer, stock.MultiAgentEpisodeReplayBuffer),
    "multi-agent prioritized": (PrioritizedEpisodeReplayBuffer, stock.MultiAgentPrioritizedEpisodeReplayBuffer),
}
AS_DQN_DOES = {"batch_length_T": 0, "gamma": 0.9, "beta": 0.4, "sample_episodes": True}


def filled(kind, capacity=1000, adds=25, envs=3, **options):
    buffers = [each(capacity, alpha=0.6) for each in PAIRS[kind]]
    for chunks in rollouts(adds, envs, multi_agent="multi" in kind, **options):
        for buffer in buffers:
            buffer.add(list(chunks))
    return buffers


def sample_both(buffers, *arguments, **options):
    for buffer in buffers:
        buffer.rng = np.random.default_rng(1)
    return [buffer.sample(*arguments, **options) for buffer in buffers]


def in_any_order(episodes):
    return sorted(map(contents, episodes), key=lambda each: repr((each["observations"], each["agent_id"])))


def step_of(transition):
    return transition.agent_id, *transition.get_observations(0).tolist()


def weight_of(transition):
    return transition.get_extra_model_outputs("weights", 0)


def by_step(transitions):
    return {step_of(each): each for each in transitions}


def counts(buffer):
    names = ("get_num_timesteps", "get_num_episodes", "get_num_episodes_evicted")
    modules = getattr(buffer, "get_module_ids", list)()
    return len(buffer), {module: [getattr(buffer, name)(module) for name in names] for module in [None, *modules]}


@pytest.mark.parametrize("kind", PAIRS)
def test_it_evicts_the_same_episodes(kind):
    ours, theirs = (each(70) for each in PAIRS[kind])
    for chunks in rollouts(40, 2, multi_agent="multi" in kind):
        for buffer in ours, theirs:
            buffer.add(list(chunks))
        assert counts(ours) == counts(theirs) and ours.episode_id_to_index == theirs.episode_id_to_index
    assert ours.get_num_episodes_evicted() > 5 and ours.get_added_timesteps() == theirs.get_added_timesteps()
    drawn = {f"e{each.get_observations(0)[0]:.0f}" for each in ours.sample(400, **AS_DQN_DOES)}
    assert drawn == theirs.episode_id_to_index.keys()


@pytest.mark.parametrize("to_numpy", [True, False])
@pytest.mark.parametrize("observe", [observation, nested])
def test_uniform_transitions_are_the_same(observe, to_numpy):
    ours, theirs = sample_both(filled("uniform", observe=observe, to_numpy=to_numpy), 60, n_step=1, **AS_DQN_DOES)
    assert [*map(contents, ours)] == [*map(contents, theirs)]
    assert [each.id_ for each in ours] == [each.id_ for each in theirs]


def test_an_n_step_window_that_its_episode_cuts_short_has_its_true_length_and_flags():
    buffer = EpisodeReplayBuffer()
    buffer.add(episode(1, 4, terminated=True))
    found = {
        (each.t_started, each.get_extra_model_outputs("n_step", 0), each.get_rewards(0), each.is_terminated)
        for each in buffer.sample(100, n_step=3, gamma=0.5, sample_episodes=True)
    }
    assert found == {(0, 3, 2.75, False), (1, 3, 4.5, True), (2, 2, 5, True), (3, 1, 4, True)}


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("kind", list(PAIRS)[1:])
def test_the_other_buffers_give_the_same_transitions(kind, n_step):
    options = {"n_step": n_step, "include_infos": True, "include_extra_model_outputs": True}
    ours, theirs = sample_both(filled(kind, adds=3, envs=2), 150, **options, **AS_DQN_DOES)
    assert len(ours) == len(theirs) and in_any_order(by_step(ours).values()) == in_any_order(by_step(theirs).values())


@pytest.mark.parametrize("kind", ["prioritized", "multi-agent prioritized"])
def test_priorities_give_the_same_weights_and_frequencies(kind):
    buffers, module = [each(100, alpha=0.6) for each in PAIRS[kind]], "swimmers" if "multi" in kind else None
    *earlier, later = rollouts(4, 2, multi_agent="multi" in kind)
    for buffer, chunks in itertools.product(buffers, earlier):
        buffer.add(list(chunks))
    options = {"modules_to_sample": [module], **AS_DQN_DOES}
    for buffer, sample in zip(buffers, sample_both(buffers, 200, **options), strict=True):
        buffer.update_priorities(np.array([9 * each.get_rewards(0) ** 2 for each in sample]), module)
        buffer.add(list(later))
    samples = sample_both(buffers, 2000, **options)
    ours, theirs = ({step: weight_of(each) for step, each in by_step(sample).items()} for sample in samples)
    common = ours.keys() & theirs.keys()
    assert len(common) > 12 and all(ours[step] == pytest.approx(theirs[step]) for step in common)
    assert max(ours.values()) > 2 * min(ours.values())
    ours, theirs = (collections.Counter(map(step_of, sample)) for sample in samples)
    assert all(abs(ours[step] - theirs[step]) <= 4 * (ours[step] + theirs[step]) ** 0.5 for step in ours | theirs)


@pytest.mark.parametrize(("lookback", "burn_in"), [(0, 0), (1, 0), (1, 2)])
def test_a_stateful_modules_slices_are_the_same(lookback, burn_in):
    options = AS_DQN_DOES | {"batch_length_T": 5, "lookback": lookback, "min_batch_length_T": burn_in}
    ours, theirs = sample_both(filled("uniform", observe=nested), 120, n_step=1, **options)
    assert [*map(contents, ours)] == [*map(contents, theirs)]
    for one, other in zip(ours, theirs, strict=True):
        if lookback and one.t_started:
            states = [
                each.get_extra_model_outputs("state_out", -1, neg_index_as_lookback=True) for each in (one, other)
            ]
            assert plain(states[0]) == plain(states[1])


def test_batches_of_arrays_are_the_same():
    ours, theirs = sample_both(filled("uniform"), batch_size_B=12, batch_length_T=9)
    assert plain(ours) == plain(theirs) and ours["is_terminated"].any()


@pytest.mark.parametrize("kind", ["uniform", "multi-agent"])
def test_the_metrics_are_the_same(kind):
    buffers = filled(kind)
    sample_both(buffers, 20, n_step=1, modules_to_sample=["swimmers"], **AS_DQN_DOES)
    ours, theirs = (buffer.metrics.peek() for buffer in buffers)
    assert ours.keys() >= theirs.keys()
    # RLlib's multi-agent buffer logs an agent's steps only in the adds that begin an episode.
    same = [
        key for key in theirs if kind == "uniform" or not key.startswith(("num_agent_steps_a", "num_module_steps_a"))
    ]
    assert {key: ours[key] for key in same} == {key: theirs[key] for key in same}
    assert sum(ours["num_agent_steps_added"].values()) == buffers[0].get_added_agent_timesteps()
    assert buffers[0].get_metrics().keys() == ours.keys()


def test_the_stored_episodes_are_the_same():
    ours, theirs = filled("uniform", 60, envs=1, observe=nested)
    assert [*map(contents, ours.episodes)] == [*map(contents, theirs.episodes)]


@pytest.mark.parametrize("kind", PAIRS)
def test_a_state_is_a_snapshot_whose_episodes_and_priorities_go_on(kind):
    everything = rollouts(30, 3, multi_agent="multi" in kind)
    buffer, loaded = (PAIRS[kind][0](90) for _ in range(2))
    for chunks in everything[:25]:
        buffer.add(chunks)
    drawn = buffer.sample(8, modules_to_sample=["walkers"], **AS_DQN_DOES)
    state, twin = buffer.get_state(), copy.deepcopy(buffer)
    buffer.add(everything[25])
    loaded.add(everything[0])
    loaded.set_state(state)
    for each in buffer, loaded, twin:
        if "prioritized" in kind:
            each.update_priorities(np.linspace(0.1, 0.9, len(drawn)), "walkers")
        for chunks in everything[26 if each is buffer else 25 :]:
            each.add(chunks)
    samples = sample_both([buffer, loaded, twin], 50, n_step=3, **AS_DQN_DOES)
    assert in_any_order(samples[0]) == in_any_order(samples[1]) == in_any_order(samples[2])
    assert counts(buffer) == counts(loaded) == counts(twin)
