"""Where episodes end and which rows are steps, in the ways that people save them."""

import numpy as np
import pytest
from support.commands import command
from support.trajectories import LENGTHS, check, episode_arrays, flat, last_rows, observations, save_npz

import stepwell

pytestmark = pytest.mark.filterwarnings("error")

ENDS, LAST = np.cumsum(LENGTHS), last_rows()
FIRST, NUMBERS = np.roll(LAST, 1), np.repeat([7, 3, 9, 4], LENGTHS)
NO_NEXT = ("obs", "action", "reward")


@pytest.fixture
def load(store, tmp_path):
    def load(arrays, **options):
        name = f"table {len(store.tables)}"
        return stepwell.import_table(save_npz(tmp_path / "file", arrays), store, name, **options)

    return load


def labels_of(table):
    return [episode.labels for episode in table.episodes()]


@pytest.mark.parametrize(
    ("key", "marker", "is_stored"),
    [
        ("dones", LAST, True),
        ("Done", LAST[:, None].astype("f4"), True),
        ("not_done", 1.0 - LAST, True),
        ("is_last", LAST, True),
        ("episode_ends", LAST, True),
        ("is_first", FIRST, True),
        ("episode_starts", FIRST, True),
        ("episode_starts", FIRST.astype(int), True),
        ("episode_id", NUMBERS, True),
        ("traj_idx", NUMBERS.astype(str), True),
        ("episode_starts", ENDS - LENGTHS, False),
        ("episode_ends", ENDS, False),
        ("episode_ends", ENDS - 1, False),
        ("indices", ENDS[:-1], False),
        ("index", [0, *ENDS], False),
        ("ep_lens", np.float64(LENGTHS), False),
    ],
)
def test_episodes_come_from_whatever_the_file_has(key, marker, is_stored, load):
    table = load(flat(*NO_NEXT) | {key: marker})
    check(table, next_obs=None)
    assert all(episode.finished for episode in table.episodes())
    assert {*table.fields, *labels_of(table)[0]} == {*NO_NEXT, *[key] * is_stored}


@pytest.mark.parametrize(
    ("how", "marker"),
    [
        ("ends", LAST),
        ("ends", ENDS),
        ("starts", FIRST),
        ("starts", ENDS - LENGTHS),
        ("lengths", LENGTHS),
        ("number", NUMBERS),
    ],
)
def test_the_option_outranks_what_the_file_has(how, marker, load):
    arrays = flat() | {"mine": marker, "terminals": np.arange(17) == 2, "episode": np.arange(17) // 6}
    check(load(arrays, episodes=f"{how}:mine"))


@pytest.mark.parametrize("marker", [LENGTHS, ENDS])
def test_integers_of_any_name_that_fit_are_a_guess(marker, load):
    with pytest.warns(UserWarning, match="'sizes' is taken for the episodes'.*--skip sizes"):
        check(load(flat(*NO_NEXT) | {"sizes": marker}), next_obs=None)


@pytest.mark.parametrize(("how", "shift"), [("ends", 0), ("starts", 1)])
def test_each_env_of_a_rollout_has_its_own_episodes(how, shift, load):
    obs = np.array([[10, 20], [11, 21], [30, 22], [31, 40], [32, 41]])
    dones = np.roll(np.isin(obs, [11, 22]), shift, axis=0)
    arrays = {"obs": obs[..., None], "actions": -obs, "rewards": obs / 2, "dones": dones}
    with pytest.warns(UserWarning) as caught:
        assert len(load(arrays)) == 5
    assert "--episodes ends:dones" in str(caught[0].message)
    episodes = load(arrays, episodes=f"{how}:dones").episodes()
    found = [((-episode.read()["action"]).tolist(), episode.finished) for episode in episodes]
    assert found == [([10, 11], True), ([20, 21, 22], True), ([30, 31, 32], False), ([40, 41], False)]


def test_names_that_sampling_would_misread_get_a_warning(load):
    with pytest.warns(UserWarning, match="--rename obs_next=next_obs"):
        check(load(flat(*NO_NEXT) | {"obs_next": flat()["next_obs"], "dones": LAST}), next_obs="obs_next")
    states = flat("action") | {"states": flat()["obs"], "next_states": flat()["next_obs"], "dones": LAST}
    with pytest.warns(UserWarning, match="--rename next_states=next_obs"):
        load(states, rename={"states": "obs"})
    with pytest.warns(UserWarning, match="gives a timeout a discount of 0"):
        load(flat() | {"dones": LAST, "timeouts": np.arange(17) == 3}, rename={"dones": "terminated"})


def test_offsets_outrank_flags_and_the_user_is_told(load):
    with pytest.warns(UserWarning, match="--episodes ends:dones"):
        check(load(flat() | {"episode_ends": ENDS, "dones": np.arange(17) == 1}))


def test_an_array_with_a_row_for_each_step_is_never_offsets(load):
    arrays = flat() | {"index": np.arange(17), "lengths": np.ones(17, int), "dones": LAST}
    check(table := load(arrays))
    assert table.get(table.ids)["index"].tolist() == list(range(17))
    with pytest.raises(ValueError, match="'index' has a row for each step, so it isn't offsets"):
        load(arrays, episodes="ends:index")


def test_a_done_becomes_terminated_only_by_rename(load):
    assert "terminated" not in load(flat() | {"dones": LAST}).fields
    table = load(flat() | {"dones": LAST}, rename={"dones": "terminated"})
    assert (table.get(table.ids)["terminated"] == LAST).all()
    check(table := load(flat() | {"dones": LAST}, skip="dones"))
    assert "dones" not in table.fields


def test_steps_after_the_last_flag_are_an_episode_that_was_cut(load):
    table = load(flat() | {"dones": LAST & (np.arange(17) < 16), "returns": [1.5, 2.5, 3.5]})
    assert [episode.finished for episode in table.episodes()] == [True, True, True, False]
    assert labels_of(table) == [{"returns": 1.5}, {"returns": 2.5}, {"returns": 3.5}, {}]


def test_d3rlpys_episode_terminals_outrank_its_terminals(load):
    check(load(flat() | {"episode_terminals": LAST, "terminals": LAST | np.roll(LAST, -1)}))


def test_imitations_rollouts_have_one_more_observation_in_each_episode(load):
    obs = np.concatenate([observations(*each) for each in enumerate(LENGTHS)])
    steps = flat()
    arrays = {"obs": obs, "acts": steps["action"], "rews": steps["reward"], "indices": ENDS[:-1]}
    with pytest.warns(UserWarning, match="left out 'infos', which holds pickled"):
        table = load(arrays | {"terminal": [True, False, True, True], "infos": np.array([{}] * 17)})
    check(table, action="acts", reward="rews")
    assert [labels["terminal"] for labels in labels_of(table)] == [True, False, True, True]


def test_one_more_observation_in_all_is_taken_with_a_warning(load):
    arrays = flat("action") | {"observations": np.arange(18), "dones": LAST}
    with pytest.warns(UserWarning, match="`next_obs` is the next episode's first"):
        batch = load(arrays).get(range(17))
    assert (batch["obs"].tolist(), batch["next_obs"].tolist()) == (list(range(17)), list(range(1, 18)))


def test_arrays_with_a_row_for_each_episode_become_labels(load):
    arrays = {"task": np.array(list("abcd")), "goal": np.eye(4)[:, :2], "score": [1, np.nan, 3, 4]}
    with pytest.warns(UserWarning, match="left out 'score'"):
        table = load(flat() | arrays | {"episode_starts": FIRST})
    assert labels_of(table)[:2] == [{"task": "a", "goal": [1, 0], "score": 1}, {"task": "b", "goal": [0, 1]}]


def test_episodes_that_interleave_are_told_apart_by_their_numbers(load):
    t = np.concatenate([np.arange(length) for length in LENGTHS])
    order = np.argsort(t, kind="stable")
    with pytest.warns(UserWarning, match="come back after others"):
        check(load({key: array[order] for key, array in (flat() | {"episode": NUMBERS}).items()}))


def test_an_envs_number_and_flags_give_its_episodes(load):
    arrays = {"obs": [10, 20, 11, 21, 30, 22, 31], "env": [0, 1] * 3 + [0], "dones": [0, 0, 1, 0, 0, 1, 0]}
    with pytest.warns(UserWarning, match="come back after others"):
        episodes = load(arrays, episodes="number:env").episodes()
    found = [(episode.read()["obs"].tolist(), episode.finished) for episode in episodes]
    assert found == [([10, 11], True), ([20, 21, 22], True), ([30, 31], False)]


def test_shuffled_rows_are_not_split_at_their_jumps(load):
    with pytest.warns(UserWarning, match="If the rows are shuffled"):
        table = load({key: array[::-1] for key, array in flat().items()} | {"dones": np.zeros(17)})
    assert len(table.episodes()) == 1


def stacked(lengths, width):
    episodes = [episode_arrays(*each) for each in enumerate(lengths)]
    pad = lambda array: np.concatenate([array, np.full((width - len(array), *array.shape[1:]), 9, array.dtype)])  # noqa: E731
    return {key: np.stack([pad(episode[key]) for episode in episodes]) for key in episodes[0]}


@pytest.mark.parametrize("spell", [np.asarray, np.asfortranarray])
def test_episodes_along_an_axis(spell, load):
    arrays = {key: spell(array) for key, array in stacked([3] * 4, 3).items()}
    check(load(arrays, episodes="axis"), [3] * 4)
    check(load(arrays | {"dones": np.tile([False, False, True], (4, 1))}), [3] * 4)
    longer = np.stack([observations(episode, 3) for episode in range(4)])
    check(load({"obs": spell(longer), "action": arrays["action"], "reward": arrays["reward"]}), [3] * 4)


def test_padding_along_an_axis_is_left_out(load):
    arrays, t = stacked(LENGTHS, 8), np.arange(8)
    check(table := load(arrays | {"lengths": LENGTHS, "seed": [5, 6, 7, 8]}))
    assert labels_of(table) == [{"seed": seed} for seed in (5, 6, 7, 8)]
    for marker in (LENGTHS, t < np.c_[LENGTHS], t == np.c_[LENGTHS] - 1):
        check(load(arrays | {"mine": marker}, episodes="axis:mine"))
    for name, marker in (("dones", t >= np.c_[LENGTHS] - 1), ("is_pad", t >= np.c_[LENGTHS])):
        check(load(arrays | {"mine": marker}, episodes="axis:mine", rename={"mine": name}))
        with pytest.raises(ValueError, match="--rename mine=is_pad"):
            load(arrays | {"mine": marker}, episodes="axis:mine")
    with pytest.warns(UserWarning, match="--episodes axis:dones"):
        assert len(load(arrays | {"dones": t >= np.c_[LENGTHS] - 1}, episodes="axis")) == 32


def test_where_shapes_can_be_read_in_two_ways_the_warning_names_the_option(load):
    with pytest.warns(UserWarning, match="taken for 3 episodes of 20 steps.*--episodes flat"):
        check(load(stacked([20] * 3, 20)), [20] * 3)
    with pytest.warns(UserWarning, match="is one episode"):
        assert len(load(stacked([20] * 3, 20), episodes="flat", rename={"next_obs": "other"})) == 3
    with pytest.warns(UserWarning) as caught:
        assert len(load(stacked([3] * 20, 3))) == 20
    assert "--episodes axis" in str(caught[0].message)


def test_flat_steps_with_a_shared_second_axis_stay_flat(load):
    arrays = {"obs": np.ones((4, 9, 2)), "action": np.ones((4, 9)), "reward": np.ones(4), "dones": [0, 0, 0, 1]}
    assert load(arrays).fields["obs"].shape == (9, 2)


def with_filler(episode, length):
    arrays, last = episode_arrays(episode, length), np.arange(length + 1) == length
    led_to = {key: np.insert(arrays[key], 0, 0, axis=0) for key in ("action", "reward")}
    return {
        "image": observations(episode, length),
        **led_to,
        "is_first": last[::-1],
        "is_last": last,
        "is_terminal": last,
    }


@pytest.mark.parametrize("version", [2, 3])
def test_dreamers_filler_is_left_out(version, load):
    episodes = [with_filler(*each) for each in enumerate(LENGTHS)]
    for episode in episodes if version == 3 else ():
        episode["action"] = np.roll(episode["action"], -1, axis=0)
    with pytest.warns(UserWarning, match="are filler"):
        table = load({key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]})
    check(table, obs="image", next_obs="next_image")
    batch = table.get(table.ids)
    assert [batch[key].tolist() for key in ("is_first", "is_last", "terminated")] == [
        FIRST.tolist(),
        *[LAST.tolist()] * 2,
    ]
    drawn = table.sample(200)
    assert ((drawn.discount == 0) == LAST[drawn.ids]).all()


def test_rows_whose_first_action_is_real_are_kept_as_they_are(load):
    check(load(flat(*NO_NEXT) | {"is_first": FIRST, "is_last": LAST, "discount": np.ones(17)}), next_obs=None)


def test_drqs_folder_is_read_in_the_order_of_its_numbers(store, tmp_path):
    lengths = [3, 5] * 6
    for number, length in enumerate(lengths):
        arrays = with_filler(number, length)
        saved = {"observation": arrays["image"], "action": arrays["action"], "reward": arrays["reward"]}
        np.savez(tmp_path / f"20260101T000000_{number}_{length}.npz", **saved, discount=np.ones(length + 1))
    (tmp_path / "._hidden.npz").write_bytes(b"junk")
    check(stepwell.import_table(tmp_path, store), lengths, obs="observation", next_obs="next_observation")
    check(stepwell.import_table(tmp_path, store, "renamed", rename={"observation": "obs"}), lengths)


def test_a_first_action_of_0_in_some_episodes_is_no_filler(store, tmp_path):
    for number in range(3):
        np.savez(tmp_path / f"{number}.npz", obs=[1, 2], action=[number, 1], reward=[0, 1], discount=[1, 1])
    assert stepwell.import_table(tmp_path, store).get(range(6))["action"].tolist() == [0, 1, 1, 1, 2, 1]


def test_episodes_may_differ_in_dtype_and_in_length_of_state(store, tmp_path):
    np.savez(tmp_path / "a.npz", action=[1, 1], reward=[0, 0], state=np.ones((2, 3)), success=False)
    np.savez(tmp_path / "b.npz", action=[1, 1], reward=[0, 0.9], state=np.ones((2, 5)), success=True)
    np.savez(tmp_path / "c.npz", action=np.zeros(0), reward=np.zeros(0), state=np.zeros(0))
    table = stepwell.import_table(tmp_path, store)
    batch = table.get(table.ids)
    assert (batch["reward"].tolist(), [len(state) for state in batch["state"]]) == ([0, 0, 0, 0.9], [3, 3, 5, 5])
    assert labels_of(table) == [{"success": False}, {"success": True}]


@pytest.mark.parametrize("form", ["episode_{n}/{key}", "data/{n}/{key}", "{key}_{n}", "ep{n}_{key}", "take{n}x/{key}"])
def test_a_group_for_each_episode(form, load):
    episodes = [episode_arrays(*each) for each in enumerate(LENGTHS)]
    check(load({form.format(n=n, key=key): episodes[n][key] for n in (3, 0, 1, 2) for key in episodes[n]}))


@pytest.mark.parametrize("form", ["agent_{n}/{key}", "{key}/{n}", "{key}_{n}"])
def test_agents_side_by_side_are_no_episodes(form, load):
    arrays = {form.format(n=n, key=key): array for n in range(2) for key, array in flat(*NO_NEXT).items()}
    table = load(arrays | {"dones": LAST})
    assert (set(table.fields), len(table)) == ({*arrays, "dones"}, 17)


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"reward": np.ones(18), "dones": LAST}, {}, r"17 steps in 4 episodes.*'reward' \(18,\).*--skip"),
        ({"mean": np.ones(3), "dones": LAST}, {}, r"'mean' \(3,\).*--skip"),
        ({"episode_ends": [4, 99]}, {}, "go up to 99, but there are 17 steps.*--skip episode_ends"),
        ({"episode_ends": [9, 4, 17]}, {}, "don't rise"),
        ({"episode_lengths": [4, 4]}, {}, "add up to 8"),
        ({"episode_lengths": [8, 9], "episode_ends": ENDS}, {}, "lengths:episode_lengths or ends:episode_ends"),
        ({}, {"episodes": "ends:nope"}, "'nope', but its arrays are 'obs'"),
        ({}, {"episodes": "dones"}, "expected ends:KEY"),
        ({"n": [2]}, {"episodes": "axis:n"}, "isn't a length of at most 2 for each of 17"),
        ({"dones": LAST}, {"skip": ["done"]}, "--skip: .* has no 'done'. It has 'obs'"),
        ({"dones": LAST}, {"rename": {"done": "x"}}, "--rename: .* has no 'done'"),
        ({"dones": LAST}, {"rename": {"dones": "reward"}}, "would both be the field 'reward'"),
        ({"dones": LAST}, {"rename": ["dones=x"]}, "expected a dict"),
        ({"dones": LAST}, {"resize": 8}, "holds frames"),
        ({"dones": LAST}, {"resize": "8x0"}, "expected HxW"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_no_table(arrays, options, cause, load, store):
    with pytest.raises(stepwell.StepwellError, match=cause):
        load(flat(*NO_NEXT) | arrays, **options)
    assert not store.tables


def test_an_episode_that_lacks_a_key_is_named(store, tmp_path):
    np.savez(tmp_path / "a.npz", action=[1], depth=[2])
    np.savez(tmp_path / "b.npz", action=[1])
    with pytest.raises(ValueError, match=r"in b\.npz: 'depth' isn't in every episode.*--skip"):
        stepwell.import_table(tmp_path, store)
    assert len(stepwell.import_table(tmp_path, store, skip="depth")) == 2


def test_the_command_takes_the_options_and_says_how_it_read_the_file(tmp_path):
    arrays = flat(*NO_NEXT) | {"n": LENGTHS, "junk": np.ones(2), "infos/x": np.ones(17)}
    flags = ["--episodes", "lengths:n", "--rename", "obs=state/joints", "--skip", "junk", "--no-infos"]
    said = command("import", save_npz(tmp_path / "file", arrays), tmp_path / "s", *flags)
    assert "as .npz" in said and "lengths:n" in said and "17 steps in 4 episodes" in said
    with stepwell.open(tmp_path / "s") as store:
        check(store.tables["replay"], obs="state/joints", next_obs=None)
        assert len(store.tables["replay"].fields) == 3


def test_filler_that_only_zeros_suggest_is_a_guess_that_can_be_refused(load):
    arrays = {"obs": [5, 6, 7], "action": [0, 1, 2], "reward": [0, 0, 1], "discount": [1, 1, 1], "is_last": [0, 0, 1]}
    with pytest.warns(UserWarning, match="are filler.*--episodes flat"):
        assert load(arrays).episode(0).read()["action"].tolist() == [1, 2]
    assert load(arrays, episodes="flat").episode(0).read()["action"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(("key", "marker", "how"), [("is_first", FIRST, "starts"), ("episode_id", NUMBERS, "number")])
def test_episodes_inside_a_folders_files_are_pointed_out(key, marker, how, store, tmp_path):
    np.savez(tmp_path / "shard.npz", **flat(*NO_NEXT), **{key: marker})
    with pytest.warns(UserWarning, match=f"inside some.*--episodes {how}:{key}"):
        assert len(stepwell.import_table(tmp_path, store).episodes()) == 1
    check(stepwell.import_table(tmp_path, store, "told", episodes=f"{how}:{key}"), next_obs=None)


@pytest.mark.parametrize("offsets", [{"meta/episode_ends": ENDS}, {"indices": ENDS[:-1]}, {"traj_lengths": LENGTHS}])
def test_a_folders_file_may_list_its_episodes(offsets, store, tmp_path):
    np.savez(tmp_path / "replay_buffer.npz", **flat(*NO_NEXT), **offsets)
    check(stepwell.import_table(tmp_path, store), next_obs=None)


def test_a_position_in_an_episodes_file_is_no_list_of_episodes(store, tmp_path):
    np.savez(tmp_path / "0.npz", action=np.ones(5), start=[0, 3])
    with pytest.raises(ValueError, match=r"5 steps in 1 episode, but it has 'start' \(2,\)"):
        stepwell.import_table(tmp_path, store)


def test_rlds_keeps_its_flags_under_steps(load):
    table = load({"steps/action": np.ones(17), "steps/is_last": LAST})
    assert [len(episode) for episode in table.episodes()] == list(LENGTHS)


def test_a_rollout_of_one_env_loses_its_env_axis_too(load):
    arrays = flat() | {"dones": LAST}
    check(load({key: array[:, None] for key, array in arrays.items()}, episodes="ends:dones"))
    assert load(arrays | {"dones": LAST[:, None]}, episodes="ends:dones").fields["dones"].shape == (1,)
