"""`record` on vector envs: ours and Gymnasium's."""

import contextlib
import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from collect.envs import MODES, Counting, Echo, Faulty, Telling, TwoGoals, counting, play
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import stepwell

LENGTHS = (1, 3, 7)


def keep(step, _):
    return step


def episodes_of(table):
    return [(episode.read(), episode.finished) for episode in table.episodes()]


@pytest.mark.parametrize("options", [{}, {"info": "t"}], ids=["plain", "with info"])
@pytest.mark.parametrize("kind", ["ours", SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_same_transitions(start, table, mode, kind, options):
    # In same-step mode, Gymnasium's vector envs let a reset overwrite a final observation in a reused array.
    env_fns = counting(*LENGTHS, reuse=kind == "ours" or mode is not AutoresetMode.SAME_STEP)
    plain = (start if kind == "ours" else kind)(env_fns, autoreset_mode=mode)
    with stepwell.record(plain, table, **options) as envs:
        list(play(envs, 24))
    seen = {name: [] for name in range(3)}
    for steps, finished in episodes_of(table):
        name, number, _ = steps["obs"][0].tolist()
        ts = np.arange(len(steps["obs"]))
        assert steps["obs"].tolist() == [[name, number, t] for t in ts]
        assert steps["next_obs"].tolist() == [[name, number, t + 1] for t in ts]
        assert steps["reward"].dtype == np.float32 and (steps["reward"] == ts + 1 + steps["action"] / 1024).all()
        last = ts + 1 == LENGTHS[name]
        assert (steps["terminated"] == last & (number % 2 == 0)).all()
        assert (steps["truncated"] == last & (number % 2 == 1)).all()
        assert finished == last.any() and (not options or (steps["t"] == ts + 1).all())
        seen[name] += [number] * finished
    extra = mode is AutoresetMode.NEXT_STEP
    assert seen == {name: list(range(24 // (length + extra))) for name, length in enumerate(LENGTHS)}


@pytest.mark.parametrize("transform", [None, keep])
@pytest.mark.parametrize("mode", MODES[:2])
def test_nested_spaces_are_stored_as_for_one_env(start, store, mode, transform):
    space = spaces.Dict(a=spaces.Tuple((spaces.Discrete(4), spaces.Box(0, 1, (2,)))), b=spaces.MultiBinary(3))
    many, one = store.table("many"), store.table("one")
    list(play(stepwell.record(start([partial(Echo, space)], autoreset_mode=mode), many, transform=transform), 30))
    env = stepwell.record(Echo(copy.deepcopy(space)), one)
    env.reset(seed=0)
    for id in many.ids:
        action = many.get(id)["action"]
        if any(env.step({"a": tuple(action["a"].values()), "b": action["b"]})[2:4]):
            env.reset()
    assert dict(many.fields) == dict(one.fields) and len(many.episodes()) > 3
    np.testing.assert_equal(dict(many.get(many.ids)), dict(one.get(one.ids)))


def test_text_observations_are_stored(start, table):
    envs = stepwell.record(start([partial(Echo, spaces.Text(9))] * 2, autoreset_mode="SameStep"), table)
    envs.reset(seed=0)
    for word in "abcdefgh":
        envs.step((word, word * 2))
    assert table.get(table.ids)["next_obs"] == [word * times for word in "abcdefgh" for times in (1, 2)]


@pytest.mark.parametrize("transform", [None, keep])
def test_attached_rows_go_to_their_envs_and_a_declared_reward_keeps_its_precision(store, transform):
    table = store.table("replay", fields={"reward": stepwell.Field((), np.float64)})
    thirds = gymnasium.wrappers.vector.TransformReward(SyncVectorEnv(counting(1, 9)), lambda rewards: rewards / 3)
    envs = stepwell.record(thirds, table, transform=transform)
    envs.reset()
    for turn in range(3):
        envs.attach(value=torch.tensor([turn, turn + 0.5]), note=["left", "right"])
        envs.step([0, 0])
    steps = table.get(table.ids)
    assert steps["value"].tolist() == [0, 0.5, 1.5, 2, 2.5]
    assert steps["note"] == ["left", "right", "right", "left", "right"]
    assert steps["reward"][0] == 1 / 3
    with pytest.raises(stepwell.FieldError, match="a row for each of 2 envs, got 3 rows"):
        envs.attach(value=np.zeros(3))


def test_a_transform_sees_the_final_step_and_none_cuts_only_its_env(start, table):
    seen = []

    def transform(step, info):
        seen.append((step["next_obs"][2], info["t"]))
        return None if step["obs"].tolist() == [0, 0, 1] else step

    list(play(stepwell.record(start(counting(4, 4), autoreset_mode="SameStep"), table, transform=transform), 4))
    assert seen == [(t, t) for t in (1, 1, 2, 2, 3, 3, 4, 4)]
    assert [(len(episode), episode.finished) for episode in table.episodes()] == [(1, False), (4, True), (2, True)]


def test_a_masked_reset_cuts_only_its_envs(table):
    envs = stepwell.record(SyncVectorEnv(counting(9, 9)), table)
    list(play(envs, 2))
    envs.reset(options={"reset_mask": np.array([True, False])})
    envs.step([0, 0])
    assert [steps["obs"][:, 2].tolist() for steps, _ in episodes_of(table)] == [[0, 1], [0, 1, 2], [0]]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_reset_on_top_of_a_pending_autoreset_stores_no_false_step(table, shared_memory):
    with stepwell.record(AsyncVectorEnv(counting(2), shared_memory=shared_memory), table) as envs:
        list(play(envs, 2))
        list(play(envs, 2))
    steps = table.get(table.ids)
    assert (steps["next_obs"] - steps["obs"] == [0, 0, 1]).all() and len(table) == 3 + shared_memory


def test_the_split_step_is_recorded_and_a_refused_call_loses_nothing(start, table):
    envs = stepwell.record(start(counting(9)), table)
    envs.reset()
    with pytest.raises(stepwell.StepwellError):
        envs.step([1, 1])
    envs.step_async(actions := np.array([5]))
    actions[0] = 6
    with pytest.raises(stepwell.StepwellError):
        envs.step([7])
    envs.step_wait()
    envs.step([8])
    assert table.episodes()[0].read()["action"].tolist() == [5, 8]
    assert envs.get_attr("t") == (2,)


def test_after_an_error_halfway_through_the_envs_nothing_is_spliced(table, tmp_path):
    envs = stepwell.record(SyncVectorEnv([Counting, partial(Faulty, 1, how="raise", once=tmp_path / "once")]), table)
    envs.reset()
    for _ in range(5):
        with contextlib.suppress(ZeroDivisionError):
            envs.step([0, 0])
    assert [steps["obs"][:, 2].tolist() for steps, _ in episodes_of(table)] == [[0, 1], [0, 1], [4], [3]]


def test_infos_as_a_list_and_a_native_vector_env(store):
    listed = gymnasium.wrappers.vector.DictInfoToList(
        SyncVectorEnv(counting(2, 3, reuse=False), autoreset_mode="SameStep")
    )
    list(play(stepwell.record(listed, table := store.table("listed"), info="t"), 3))
    steps = table.get(table.ids)
    assert steps["t"].tolist() == steps["next_obs"][:, 2].tolist() == [1, 1, 2, 2, 1, 3]

    list(play(stepwell.record(gymnasium.make_vec("CartPole-v1", 4), table := store.table("native")), 100))
    assert len(table.episodes()) > 10 and (table.get(table.ids)["reward"] == 1).all()


def test_an_unknown_autoreset_mode_is_refused(table):
    with pytest.raises(stepwell.StepwellError, match="autoreset_mode"):
        stepwell.record(gymnasium.vector.VectorEnv(), table)


@pytest.mark.parametrize(("mode", "spell"), list(zip(MODES, [np.array, list, torch.tensor], strict=True)))
def test_vector_rewards_cross_from_the_workers_and_are_stored(start, table, mode, spell):
    envs = start([partial(TwoGoals, make, spell) for make in counting(2, 2, 5)], autoreset_mode=mode)
    assert {result[1].shape for result in play(stepwell.record(envs, table), 9) if len(result) == 5} == {(3, 2)}
    steps = table.get(table.ids)
    assert (steps["reward"] == (steps["next_obs"][:, 2] + steps["action"] / 1024)[:, None] * [1, -2]).all()


@pytest.mark.filterwarnings("ignore:restarting env")
def test_vector_rewards_are_zeros_in_a_step_that_only_resets_or_restarts(start, tmp_path):
    faulty = partial(Faulty, length=1, how="raise", at=2, once=tmp_path / "once")
    envs = start([partial(TwoGoals, faulty)], on_failure="restart")
    envs.reset()
    assert [envs.step([0])[1].tolist() for _ in range(5)] == [[[1, -2]], [[0, 0]], [[0, 0]], [[0, 0]], [[1, -2]]]


def test_rewards_of_two_shapes_are_refused(start):
    envs = start([partial(TwoGoals, Counting), partial(TwoGoals, Counting, lambda rewards: rewards * 2)])
    envs.reset()
    with pytest.raises(stepwell.FieldError, match=r"env 1 gave a reward of shape \(4,\)"):
        envs.step([0, 0])


def test_an_env_id_in_the_single_envs_own_infos_moves_no_row(table):
    envs = SyncVectorEnv([partial(Telling, lambda _, id=id: {"env_id": id}, 9 - id) for id in (1, 0)])
    list(play(stepwell.record(envs, table, info="env_id"), 9))
    assert [episode.read()["env_id"].tolist() for episode in table.episodes()] == [[1] * 8, [0] * 9]


@pytest.mark.parametrize("reuse", [False, True])
def test_a_final_observation_that_gymnasium_let_a_reset_overwrite_is_warned_of_once(table, reuse, recwarn):
    plain = SyncVectorEnv(counting(*LENGTHS, reuse=reuse), autoreset_mode=AutoresetMode.SAME_STEP)
    with stepwell.record(plain, table) as envs:
        list(play(envs, 8))
    assert sum("the same array from `step` and `reset`" in str(each.message) for each in recwarn) == reuse
