"""`record` on the real EnvPool and ale-py, against each of their envs run alone."""

import functools
import sys
import zlib

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

import stepwell

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")
POOLS = {
    "CartPole-v1": {"max_episode_steps": 15},
    "FrozenLake-v1": {},
    "Hopper-v4": {"max_episode_steps": 15},
    "MiniGrid-Empty-Random-5x5-v0": {"max_episode_steps": 9},
    "Breakout-v5": {"episodic_life": True, "frame_skip": 8, "noop_max": 3},
}


@pytest.fixture(scope="module")
def make_pool():
    # It would import JAX for its XLA calls, which takes longer than these tests.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "envpool.python.lax", None)
        import envpool
    return lambda name, count, seed=0, **options: envpool.make_gymnasium(
        name, num_envs=count, seed=seed, num_threads=1, **POOLS.get(name, {}) | options
    )


def digest(obs, row):
    parts = [obs[key] for key in sorted(obs)] if isinstance(obs, dict) else [obs]
    return zlib.crc32(b"".join(part[row].tobytes() for part in parts))


def act(space, obs, rows):
    """An action depends on the observation alone, so an env does the same wherever it is in a batch."""
    numbers = np.array([digest(obs, row) for row in range(rows)])
    if isinstance(space, gymnasium.spaces.Discrete):
        return (numbers % space.n).astype(np.int32)
    return np.sin(numbers[:, None] * np.arange(1, space.shape[0] + 1))


def alone(env, steps, is_step, **arguments):
    """The episodes of a batch of one. `is_step(obs, info, next_obs, next_info)` tells a step from a reset."""
    (obs, info), episodes = env.reset(**arguments), [[]]
    while sum(map(len, episodes)) < steps:
        action = act(env.single_action_space, obs, 1)
        next_obs, reward, terminated, truncated, next_info = env.step(action)
        if is_step(obs, info, next_obs, next_info):
            flags = terminated.item(), truncated.item()
            episodes[-1].append(
                (digest(obs, 0), action[0].tolist(), np.float32(reward[0]), digest(next_obs, 0), *flags)
            )
            episodes += [[]] * any(flags)
        obs, info = next_obs, next_info
    return episodes


def play(envs, steps, step, **arguments):
    """Until every env has had so many results."""
    (obs, info), counts = envs.reset(**arguments), np.zeros(envs.num_envs, int)
    while counts.min() < steps:
        ids = info["env_id"]
        envs.attach(sent_to=ids)
        obs, *_, info = step(act(envs.single_action_space, obs, len(ids)), ids)
        counts[info["env_id"]] += 1


def assert_stored(table, truths):
    """Each env's first steps are those that it takes alone, in the same episodes."""
    found = [[] for _ in truths]
    for episode in table.episodes():
        steps = episode.read()
        (env,) = {*steps["env_id"], *steps["sent_to"]}
        obs, next_obs = ([digest(steps[name], row) for row in range(len(episode))] for name in ("obs", "next_obs"))
        rest = steps["terminated"].tolist(), steps["truncated"].tolist()
        found[env].append(list(zip(obs, steps["action"].tolist(), steps["reward"], next_obs, *rest, strict=True)))
    for episodes, (*finished, running) in zip(found, truths, strict=True):
        assert finished and episodes[: len(finished)] == finished
        assert not running or episodes[len(finished)][: len(running)] == running


def counts_on(_, info, __, next_info):
    return next_info["elapsed_step"] == info["elapsed_step"] + 1


@pytest.mark.parametrize("name", POOLS)
def test_envpool_stores_what_its_envs_do_alone_however_it_is_called(store, make_pool, name):
    truths = [alone(make_pool(name, 1, seed), 25, counts_on) for seed in range(2)]
    envs = stepwell.record(make_pool(name, 2), store.table("together"), info="env_id")
    play(envs, 51, lambda actions, _: envs.step(actions))
    envs = stepwell.record(make_pool(name, 2, batch_size=1), store.table("asynchronous"), info="env_id")
    play(envs, 51, envs.step)
    for table in store.tables.values():
        assert_stored(table, truths)


@pytest.mark.parametrize("transform", [None, lambda step, _: step])
@pytest.mark.parametrize("batch_size", [2, 5])
def test_envpools_send_and_recv_with_the_envs_in_any_order(table, make_pool, batch_size, transform):
    envs = stepwell.record(
        make_pool("CartPole-v1", 5, batch_size=batch_size), table, info="env_id", transform=transform
    )
    envs.async_reset()
    counts = np.zeros(5, int)
    while counts.min() < 60:
        obs, *_, info = envs.recv()
        counts[ids := info["env_id"][::-1].copy()] += 1
        actions = act(envs.action_space, obs[::-1], batch_size)
        for part in (slice(1), slice(1, None)) if batch_size == 2 else (slice(None),):
            envs.attach(sent_to=ids[part])
            envs.send({"action": actions[part], "env_id": ids[part]})
    assert_stored(table, [alone(make_pool("CartPole-v1", 1, seed), 40, counts_on) for seed in range(5)])


@pytest.mark.parametrize("as_mask", [False, True])
def test_envpools_ended_envs_reset_by_hand_lose_no_step_and_obey_the_physics(table, make_pool, as_mask):
    envs = stepwell.record(make_pool("CartPole-v1", 3), table)
    envs.reset()
    for _ in range(40):
        if (over := np.logical_or(*envs.step(np.array([0, 1, 1]))[2:4])).any():
            envs.reset(options={"reset_mask": over}) if as_mask else envs.reset(np.flatnonzero(over))
    steps, cart = table.get(table.ids), gymnasium.make("CartPole-v1").unwrapped
    assert len(table) == 120 and len(table.episodes()) <= steps["terminated"].sum() + 3
    for obs, action, next_obs in zip(steps["obs"], steps["action"], steps["next_obs"], strict=True):
        cart.reset()
        cart.state = obs
        np.testing.assert_allclose(cart.step(int(action))[0], next_obs, atol=1e-5)


def test_what_a_pool_would_mix_up_is_refused(table, make_pool):
    envs = stepwell.record(make_pool("CartPole-v1", 4, batch_size=2), table)
    ids = envs.reset()[1]["env_id"]
    envs.attach(value=np.zeros(2))
    ids = envs.step(np.zeros(2, int), ids)[-1]["env_id"]
    for call, words in [
        (envs.reset, "takes one `reset`"),
        (lambda: envs.step(np.zeros(2, int)), "has a result on its way"),
        (lambda: envs.step(np.zeros(3, int), ids), "a row for each of 2 envs"),
        (lambda: envs.step(np.zeros(2, int), ids), "'value' must come with all steps or none"),
        (lambda: stepwell.record(make_pool("TicTacToe-v1", 1, max_num_players=2), table), "several players"),
        (lambda: stepwell.record(make_pool("CartPole-v1", 1), table, autoreset="same_step"), "is NEXT_STEP"),
    ]:
        with pytest.raises(stepwell.StepwellError, match=words):
            call()


def test_a_pool_that_was_reset_before_it_was_wrapped_stores_no_reset_as_a_step(table, make_pool):
    pool = make_pool("CartPole-v1", 4, batch_size=2)
    pool.reset()
    envs = stepwell.record(pool, table)
    with pytest.raises(stepwell.StepwellError, match="Wrap a pool before its first `reset`"):
        play(envs, 5, envs.step)
    assert (len(envs), len(table)) == (4, 0)


def breakout(count, lives, **options):
    return AtariVectorEnv("breakout", count, num_threads=1, frameskip=12, noop_max=3, **{lives: True}, **options)


@functools.cache
def breakout_alone(lives, seed):
    """A step moves the stack of frames on by one, and a reset clears it."""
    return alone(breakout(1, lives), 90, lambda obs, _, after, __: (obs[0, 1:] == after[0, :-1]).all(), seed=seed)


@pytest.mark.parametrize(
    ("lives", "mode", "batch_size"),
    [("life_loss_info", "NextStep", 1), ("life_loss_info", "SameStep", 2), ("episodic_life", "SameStep", 1)],
)
def test_ale_stores_what_its_envs_do_alone(table, lives, mode, batch_size):
    envs = stepwell.record(breakout(2, lives, autoreset_mode=mode, batch_size=batch_size), table, info="env_id")
    play(envs, 100, lambda actions, _: envs.step(actions), seed=0)
    truths = [breakout_alone(lives, seed) for seed in range(2)]
    assert_stored(table, truths)
    assert len(truths[0]) > 6, "a game must end, as well as its five lives"


def test_ale_in_same_step_mode_has_no_last_info_and_lends_its_mode_to_no_other_env(table):
    with pytest.raises(stepwell.StepwellError, match=r"info\['lives'\].*next-step mode"):
        stepwell.record(AtariVectorEnv("breakout", 1, autoreset_mode="SameStep"), table, info="lives")
    with pytest.raises(stepwell.StepwellError, match="autoreset="):
        stepwell.record(gymnasium.vector.VectorEnv(), table)
