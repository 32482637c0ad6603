"""Whole episodes, labels and deletions."""

import json
import multiprocessing
import tracemalloc

import numpy as np
import pytest
from curating.takes import described, fill, retake, take
from support.commands import command
from support.steps import allocated

import stepwell


def test_labels_hold_what_json_does_in_any_spelling(path, store):
    given = {
        "ok": np.True_,
        "n": np.int8(3),
        "pose": np.float32([0.5, 1]),
        "é</script>": ("a", {"b": None}),
        "no": None,
    }
    episode = store.table("demos").add_episode(take(0), labels=given)
    store.table("demos").label(episode.id, {"n": None, "new": 1.5})
    store.close()
    with stepwell.open(path, readonly=True) as again:
        assert again.tables["demos"].episode(0).labels == {
            "ok": True,
            "pose": [0.5, 1],
            "é</script>": ["a", {"b": None}],
            "new": 1.5,
        }


def nested(depth):
    return [nested(depth - 1)] * 2 if depth else 0


@pytest.mark.parametrize(
    "labels",
    [
        {"a": float("nan")},
        {"a": b"x"},
        {"a": {1, 2}},
        {1: 2},
        {"a": 1j},
        {"a": "x" * 70_000},
        {"a": nested(40)},
        {"a": np.zeros(10**7)},
        {"a": np.datetime64(0, "ns")},
    ],
)
def test_a_label_that_json_cant_hold_changes_nothing(store, labels):
    table = fill(store.table("demos"), 2)
    before = described(table)
    for call in (
        lambda: table.label(0, labels),
        lambda: table.add_episode(take(9), labels=labels),
        lambda: table.select_episodes(labels),
    ):
        with pytest.raises(stepwell.StepwellError, match="label"):
            call()
    assert described(table) == before


def test_wrong_episodes_are_refused_with_no_change(store):
    table, other = fill(store.table("demos"), 3), fill(store.table("other"), 3)
    for wrong, error in (
        ([0, other.episode(1)], "another"),
        ([True, False], "bools"),
        ([0, True], "bools"),
        ([0, 3], "never had"),
        ("0", "whole"),
    ):
        for call in table.delete_episodes, table.select_episodes:
            with pytest.raises(stepwell.StepwellError, match=error):
                call(wrong)
    for wrong in other.episode(1), True, 3, -1, [0, 1]:
        with pytest.raises(stepwell.StepwellError):
            table.label(wrong, {"a": 1})
    assert described(table) == described(other)


def test_an_episode_with_an_end_inside_or_no_room_is_refused_whole(path):
    with stepwell.open(path, disk="1MB", on_full="evict") as store:
        table = store.table("demos", capacity=5000)
        noise = {"obs": np.random.default_rng(0).bytes(2_000_000), "terminated": np.zeros(2000, bool)}
        noise["obs"] = np.frombuffer(noise["obs"], np.uint8).reshape(2000, -1)
        with pytest.raises(stepwell.FieldError, match="at step 1 of 2000"):
            table.add_episode(noise | {"terminated": np.arange(2000) == 1})
        with pytest.raises(stepwell.StoreFull):
            table.add_episode(noise, labels={"a": 1})
        assert (table.ids, dict(table.fields)) == (range(0), {})
        assert table.add_episode(take(0)).labels == {}


@pytest.mark.parametrize("same_store", [True, False])
def test_an_episode_is_copied_with_its_labels_priorities_and_cut(store, same_store):
    source = store.table("ring", capacity=3000, alpha=1, fields={"points": stepwell.Field((None, 2), "int16")})
    for t in range(2000):
        step = {"obs": np.full((2, 600), t), "points": [np.zeros((t % 3, 2), "int16")] * 2}
        source.add_batch(step, priorities=[t, 1])
    source.label(0, {"task": "stack", "old": 1})
    with stepwell.open(ram="8MB") as other:
        target = (store if same_store else other).table("kept", alpha=1)
        copy = target.add_episode(source.episode(0), labels={"old": None})
        assert (len(copy), copy.finished, copy.whole, copy.labels) == (1500, False, False, {"task": "stack"})
        steps = copy.read()
        assert (
            steps.t.tolist()
            == steps["obs"][:, 0].tolist()
            == target.priorities(steps).tolist()
            == list(range(500, 2000))
        )
        assert target.fields == source.fields


def test_another_process_starts_anew_when_its_running_episode_is_deleted(store):
    table, (ours, theirs) = store.table("demos"), multiprocessing.Pipe()
    writer = multiprocessing.get_context("spawn").Process(target=retake, args=(table, theirs))
    writer.start()
    assert ours.poll(120)
    table.delete_episodes(0)
    with pytest.raises(stepwell.NotEnoughData, match="deleted"):
        table.sample(1)
    ours.send("deleted")
    writer.join()
    assert (described(table), table.ids, table.episode(1).whole) == ([([1] * 5, False, {})], range(10), True)


def test_labels_of_a_ring_and_of_endless_relabelling_take_bounded_space(path, store):
    ring, kept = store.table("ring", capacity=50), fill(store.table("kept"), 3)
    view = kept.select_episodes({"success": True})
    for number in range(1500):
        ring.add_episode(take(number), labels={"number": number, "note": "x" * 1000})
        kept.label(1, {"note": str(number) * 300, "success": number % 3 == 0})
        if number % 100 == 0:
            assert len(view.episodes()) == 2 + (number % 3 == 0)
    assert [episode.labels["number"] for episode in ring.episodes()] == list(range(1490, 1500))
    assert [episode.labels["success"] for episode in kept.episodes()] == [True, False, True]
    assert ring.usage().disk_bytes + kept.usage().disk_bytes < 300_000
    assert allocated(path) < 2_500_000
    assert store.check() == []


def test_a_repair_keeps_labels_and_deletions_and_reports_damaged_labels(path, store):
    table = fill(store.table("demos"))
    table.delete_episodes([3, 18])
    table.label(7, {"note": "to be damaged"})
    expected = [
        (takes, finished, {"success": labels["success"]})
        for takes, finished, labels in described(table)
        if takes[0] != 10
    ]
    last_of_ten = table.episode(10).read().ids
    store.close()
    data = bytearray((path / "stepwell.data").read_bytes())
    data[data.index(b"to be damaged")] ^= 1
    for t in range(len(last_of_ten)):
        data[data.index(np.int64(10).tobytes() + np.float32([t, -t]).tobytes())] ^= 1
    (path / "stepwell.data").write_bytes(data)
    with stepwell.open(path) as store:
        with pytest.raises(stepwell.StepwellError, match="damaged"):
            described(store.tables["demos"])
        problems = store.check(repair=True)
        assert any("labels" in problem for problem in problems) and not any(
            "evicted" in problem for problem in problems
        )
        assert (described(store.tables["demos"]), store.check()) == (expected, [])


@pytest.mark.parametrize("target", ["demos.npz", "minari:demos-v0"])
def test_labels_go_through_an_export_of_some_episodes(path, store, tmp_path, monkeypatch, target):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)
    table = store.table("demos")
    for t in range(12):
        flags = {"terminated": [t % 4 == 3] * 3, "truncated": [False] * 3, "take": 3 * (t // 4) + np.arange(3)}
        table.add_batch({"obs": [[t]] * 3, "next_obs": [[t + 1]] * 3, "action": [0] * 3, "reward": [1] * 3} | flags)
    for episode in table.episodes():
        table.label(episode, {"success": episode.id % 2 == 0, "task": f"é{episode.id}"})
    table.delete_episodes(4)
    command("export", path, target, "--where", "success=true")
    command("import", target, tmp_path / "again")
    with stepwell.open(tmp_path / "again") as again:
        assert described(*again.tables.values()) == described(table.select_episodes([0, 2, 6, 8]))


def test_info_and_the_page_show_labels_as_text(path, store, tmp_path):
    table, cameras = store.table("demos"), {"front": np.zeros((5, 32, 40, 3), np.uint8), "wrist": np.ones((5, 20, 20))}
    for number in range(3):
        table.add_episode(take(number) | cameras, labels={"task": f"<script>alert({number})</script>", "n": number})
    table.delete_episodes(0)
    assert json.loads(command("info", path, "--json"))["tables"]["demos"]["labels"] == {"n": 2, "task": 2}
    command("view", path, "-o", tmp_path / "page.html", "--where", "n=1")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>alert" not in page and "alert(2)" not in page
    assert "front, wrist" in page and '"shape": [32, 80, 3]' in page


def test_a_drop_in_takes_labels_and_views_and_refuses_the_rest(path):
    from stepwell.integrations import cpprb

    buffer = cpprb.ReplayBuffer(100, {"obs": {}}, store=path, name="buffer")
    buffer.add(obs=np.arange(10))
    with stepwell.open(path) as store:
        table = store.tables["buffer"]
        table.label(0, {"good": True})
        assert len(table.select_episodes({"good": True})) == 10
        for call in lambda: table.delete_episodes(0), lambda: table.add_episode({"obs": np.zeros((1, 1))}):
            with pytest.raises(stepwell.StepwellError, match="drop-in"):
                call()
        assert store.copy_table(table, "own").delete_episodes(0) == 1


def test_a_deleted_running_episode_does_not_go_on_once_its_steps_are_gone(store):
    table = store.table("replay")
    for stream in (0, "named", 1):
        table.add({"x": 0}, stream=stream)
    table.delete_episodes([0, 1])
    table.discard()
    batch = table.get([table.add({"x": 1}, stream=stream) for stream in (0, "named", 1)])
    assert (batch.episode.tolist(), batch.t.tolist()) == ([3, 4, 2], [0, 0, 1])


def test_a_copy_holds_few_episodes_labels_at_a_time(path):
    with stepwell.open(path, ram="16MB") as store:
        table = store.table("demos")
        for number in range(100):
            table.add_episode({"x": [number] * 2}, labels={"number": number, "note": "x" * 60_000})
        tracemalloc.start()
        try:
            copy = store.copy_table(table, "copy")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 2_000_000
        assert [(len(episode), episode.labels["number"]) for episode in copy.episodes()] == [(2, n) for n in range(100)]


def test_an_episode_too_long_for_ram_is_refused_with_a_ram_that_will_do(path):
    steps = {"x": np.zeros(100_000, np.uint8)}
    with stepwell.open(path, ram="4MB") as store:
        with pytest.raises(ValueError, match=r"episode of 100,000 steps.*minimum is ram='6MB'"):
            store.table("demos").add_episode(steps)
        assert not len(store.table("demos"))
    with stepwell.open(path, ram="6MB") as store:
        episode = store.table("demos").add_episode(steps)
        with pytest.raises(ValueError, match="minimum is ram="):
            store.table("best").add_episode(episode)


def test_a_full_store_says_that_deleted_steps_still_count(path):
    with stepwell.open(path, disk="400kB") as store:
        table, steps = store.table("demos"), {"x": np.zeros((1000, 15))}
        table.delete_episodes([table.add_episode(steps)])
        with pytest.raises(stepwell.StoreFull, match="1,000 steps, counting the deleted ones"):
            table.add_episode(steps)
