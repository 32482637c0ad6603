"""Hypothesis drives two tables of one store beside their plain models."""

import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from model.plain import PlainTable, same
from model.worlds import STACKS, World, columns, nested
from support.machines import seeded

import stepwell
from stepwell._read.batch import anchors as anchors_of

STREAMS = st.sampled_from([0, 0, 1, 2, "agent", (1, "agent")])
ENDINGS = st.sampled_from([0, 0.02, 0.3, 1])
TABLES = st.sampled_from(["main", "main", "main", "other"])
PRIORITIES = (0.0, 1.0, 2.0)
LABELS = st.dictionaries(st.sampled_from(["good", "task"]), st.sampled_from([None, True, "x" * 3000]), max_size=2)
VIEWS = st.none() | LABELS | st.sampled_from([1, 10, "even"])
SHAPES = st.fixed_dictionaries(
    {
        "length": st.sampled_from([1, 3, 8]),
        "burn_in": st.sampled_from([0, 0, 2]),
        "stride": st.sampled_from([1, 1, 3]),
        "pad": st.sampled_from([True, False, "edge"]),
        "across_episodes": st.booleans(),
    }
)


class Machine(RuleBasedStateMachine):
    ram = disk = None

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.path, self.store = self.folder / "0", None

    def teardown(self):
        if self.store:
            with self.store:
                assert self.store.check() == []
        shutil.rmtree(self.folder)

    @initialize(
        stack=st.sampled_from(list(STACKS)),
        extras=st.booleans(),
        capacity=st.sampled_from([1, 7, 30, 200, 5000]),
        alpha=st.sampled_from([None, 0.5]),
        seed=st.integers(0, 99),
    )
    def start(self, stack, extras, capacity, alpha, seed):
        self.world, self.alpha = World(stack, extras, seed), alpha
        self.random = self.world.random
        self.models = {"main": PlainTable(capacity), "other": PlainTable(20)}
        self.open()
        for name, model in self.models.items():
            self.store.table(name, capacity=model.capacity, alpha=alpha, fields=self.world.fields)

    def open(self):
        self.store = stepwell.open(self.path, ram=self.ram, disk=self.disk, seed=0)

    def pair(self, name):
        return self.store.tables[name], self.models[name]

    def priorities(self, count):
        return self.random.choice(PRIORITIES, count) if self.alpha and self.random.random() < 0.7 else None

    def expect_ids(self, ids, model, steps, streams, priorities, mask=None):
        for row, (step, stream) in enumerate(zip(steps, streams, strict=True)):
            priority = None if priorities is None else priorities[row]
            assert ids[row] == (model.add(step, stream, priority) if mask is None or mask[row] else -1)

    @rule(name=TABLES, stream=STREAMS, ending=ENDINGS, flat=st.booleans())
    def add(self, name, stream, ending, flat):
        table, model = self.pair(name)
        step, priorities = self.world.step((name, stream), ending), self.priorities(1)
        id = table.add(step if flat else nested(step), stream=stream, priority=priorities)
        self.expect_ids([id], model, [step], [stream], priorities)

    @rule(name=TABLES, stream=STREAMS, ending=ENDINGS, count=st.sampled_from([2, 9, 40, 400]))
    def extend(self, name, stream, ending, count):
        table, model = self.pair(name)
        steps, priorities = [self.world.step((name, stream), ending) for _ in range(count)], self.priorities(count)
        ids = table.extend(columns(steps), stream=stream, priorities=priorities)
        self.expect_ids(ids, model, steps, [stream] * count, priorities)

    @rule(
        name=TABLES,
        streams=st.none() | st.lists(STREAMS, min_size=1, unique=True),
        ending=ENDINGS,
        calls=st.sampled_from([1, 5, 30]),
    )
    def add_batch(self, name, streams, ending, calls):
        table, model = self.pair(name)
        keys = streams or range(5)
        for _ in range(calls):
            steps, priorities = [self.world.step((name, key), ending) for key in keys], self.priorities(len(keys))
            mask = self.random.random(len(keys)) < 0.6 if self.random.random() < 0.2 else None
            ids = table.add_batch(columns(steps), streams=streams, mask=mask, priorities=priorities)
            self.expect_ids(ids, model, steps, keys, priorities, mask)

    @rule(name=TABLES, stream=STREAMS)
    def end_episode(self, name, stream):
        for table in self.pair(name):
            table.end_episode(stream)

    @rule(name=TABLES, stream=STREAMS)
    def cut(self, name, stream):
        for table in self.pair(name):
            table.cut(stream)

    @rule(name=TABLES, keep=st.sampled_from([0, 1, 5, 50]))
    def discard(self, name, keep):
        table, model = self.pair(name)
        table.discard(before=len(model.steps) - keep if keep else None)
        model.discard(len(model.steps) - keep)

    @rule(name=TABLES)
    def grow(self, name):
        self.models[name].capacity += 11
        self.store.table(name, capacity=self.models[name].capacity)

    @rule(how=st.sampled_from(["flush", "reopen", "move", "snapshot"]))
    def save(self, how):
        if how == "flush":
            return self.store.flush()
        elsewhere = self.path.with_name(self.path.name + "0")
        if how == "snapshot":
            self.store.snapshot(elsewhere)
        self.store.close()
        if how == "move":
            self.path.rename(elsewhere)
        self.path = self.path if how == "reopen" else elsewhere
        self.open()
        for model in self.models.values():
            model.cut_all()

    @rule(name=TABLES)
    def write_back(self, name):
        table, model = self.pair(name)
        ids = self.random.integers(max(-1, model.first - 3), len(model.steps), 12)
        live = np.flatnonzero([model.is_readable(id) for id in ids])
        if self.alpha:
            priorities = self.random.choice(PRIORITIES, 12)
            assert table.set_priorities(ids, priorities) == 12 - len(live)
            for row in live:
                model.set_priority(ids[row], priorities[row])
        if self.world.fields:
            states = self.random.random((12, 3), np.float32)
            assert table.update(ids, {"state": states}) == 12 - len(live)
            for row in live:
                model.steps[ids[row]].fields["state"] = states[row]

    @rule(name=TABLES, count=st.sampled_from([1, 5, 40]), labels=LABELS)
    def add_episode(self, name, count, labels):
        table, model = self.pair(name)
        stream = f"whole {len(model.steps)}"
        steps, priorities = [self.world.step((name, stream), 0) for _ in range(count)], self.priorities(count)
        if count > model.capacity:
            with pytest.raises(ValueError, match="capacity"):
                table.add_episode(columns(steps))
            return
        episode = table.add_episode(columns(steps), labels=labels, priorities=priorities)
        self.expect_ids(episode.read(fields=()).ids, model, steps, [stream] * count, priorities)
        model.end_episode(stream)
        model.label(model.steps[-1].episode, labels)

    def some_episodes(self, model, count):
        listed = list(model.episodes())
        return self.random.choice([*listed, *listed[-2:] * 3], count).tolist() if listed else []

    @rule(name=TABLES, labels=LABELS, count=st.sampled_from([1, 12]))
    def label(self, name, labels, count):
        table, model = self.pair(name)
        for episode in self.some_episodes(model, count):
            # Making room for one label can evict another's episode.
            self.holds_the_newest_steps()
            if episode in model.episodes():
                table.label(episode, labels)
                model.label(episode, labels)

    @rule(name=TABLES, count=st.sampled_from([1, 3]))
    def delete(self, name, count):
        table, model = self.pair(name)
        episodes = self.some_episodes(model, count)
        assert table.delete_episodes(episodes) == len(set(episodes))
        model.deleted.update(episodes)

    def view(self, name, which):
        """And its steps."""
        table, model = self.pair(name)
        if which is None:
            return table, model.live
        if isinstance(which, int):
            return table.newest(which), model.live[-which:]
        if which == "even":
            steps = [step for step in model.live if step.episode % 2 == 0]
            return table.select_episodes(lambda episode: episode.id % 2 == 0), steps
        return table.select_episodes(which), model.matching(which)

    @rule(name=TABLES, which=VIEWS)
    def list_a_view(self, name, which):
        view, steps = self.view(name, which)
        assert len(view) == len(steps)
        assert [episode.id for episode in view.episodes()] == sorted({step.episode for step in steps})
        if steps:
            assert sorted(id for batch in view.epoch(7, fields=()) for id in batch.ids) == [step.id for step in steps]

    @rule(name=TABLES, which=VIEWS, distances=st.sampled_from([[0], [-2, 0], [3, -1, 1]]))
    def sample_with_offsets(self, name, which, distances):
        (view, steps), model = self.view(name, which), self.models[name]
        ready = [step for step in steps if model.can_anchor(step, max(distances) + 1, 0, 1, True, False)]
        batch, rows = self.draw(lambda size: view.sample(size, offsets={"obs": distances, "reward": distances}), ready)
        for id, row in rows:
            step = model.steps[id]
            assert batch["action"][row] == step.fields["action"]
            for column, by in enumerate(distances):
                is_pad = (other := model.shift(step, by)).t != step.t + by
                assert (batch.is_pad["obs"][row, column], batch["reward"][row, column]) == (
                    is_pad,
                    other.fields["reward"] * (not is_pad),
                )
                assert all(
                    same(batch[key][row][column], value) for key, value in other.fields.items() if key[:3] == "obs"
                )

    @rule(name=TABLES)
    def shift(self, name):
        table, model = self.pair(name)
        steps = model.live[:20] + model.live[-20:]
        ids, by = [step.id for step in steps], self.random.choice([-500, -7, -1, 0, 1, 7, 500], len(steps))
        assert table.shift(ids, by).tolist() == [
            model.shift(step, each).id for step, each in zip(steps, by, strict=True)
        ]
        assert table.remaining(ids).tolist() == [len(model.onward(step, 10**6)) - 1 for step in steps]

    @rule(name=TABLES, which=VIEWS, transform=st.sampled_from([None, dict]))
    def copy(self, name, which, transform):
        (view, steps), model = self.view(name, which), self.models[name]
        if not steps:
            return
        with stepwell.open(ram=self.ram) as other:
            copy = other.copy_table(view, "copy", transform=transform)
            assert copy.fields == view.fields
            check_steps(batch := copy.get(copy.ids), steps, ids=copy.ids)
            assert batch.t.tolist() == [step.t for step in steps]
            assert not self.alpha or copy.priorities(copy.ids).tolist() == [step.priority for step in steps]
            lasts = {step.episode: step for step in steps}
            found = [(episode.finished, episode.labels) for episode in copy.episodes()]
            assert found == [(last.finished, model.labels.get(id, {})) for id, last in lasts.items()]

    def draw(self, sample, steps):
        """A batch that holds all of `steps` that can be drawn and no others, and a row for each."""
        possible = {step.id for step in steps if step.priority}
        if not possible:
            with pytest.raises(stepwell.NotEnoughData):
                sample(1)
            return None, []
        # With masses within a factor of 1.5, the chance of missing a step is below 1e-9.
        batch = sample(40 * len(possible) if len(possible) <= 60 else 100)
        ids, rows = np.unique(anchors_of(batch), return_index=True)
        assert set(ids) == possible if len(possible) <= 60 else set(ids) <= possible
        return batch, list(zip(ids, rows, strict=True))

    def check_weights(self, batch, model):
        masses = np.array([model.steps[id].priority for id in anchors_of(batch)]) ** (self.alpha or 0)
        np.testing.assert_allclose(batch.weights, (masses.min() / masses) ** 0.4, rtol=1e-6)

    @rule(name=TABLES, n_step=st.sampled_from([1, 2, 5]), which=VIEWS)
    def sample(self, name, n_step, which):
        (table, steps), model = self.view(name, which), self.models[name]
        batch, rows = self.draw(lambda size: table.sample(size, n_step=n_step, gamma=0.5), steps)
        for id, row in rows:
            step = model.steps[id]
            fields, discount = model.transition(step, n_step, 0.5)
            assert [name for name, value in fields.items() if not same(batch[name][row], value)] == []
            assert (batch.episode[row], batch.t[row], batch.discount[row]) == (step.episode, step.t, discount)
        if rows:
            self.check_weights(batch, model)

    @rule(name=TABLES, shape=SHAPES, which=VIEWS)
    def sample_sequences(self, name, shape, which):
        (table, steps), model = self.view(name, which), self.models[name]
        anchors = [step for step in steps if model.can_anchor(step, **shape)]
        batch, rows = self.draw(lambda size: table.sample_sequences(size, first_only="action", **shape), anchors)
        for id, row in rows:
            window = model.window(model.steps[id], shape["length"], shape["burn_in"], shape["across_episodes"])
            check_window(batch, row, window, "action", edge=shape["pad"] == "edge")
        if rows:
            self.check_weights(batch, model)

    @rule(name=TABLES, length=st.sampled_from([1, 6]))
    def get_windows(self, name, length):
        table, model = self.pair(name)
        if steps := model.live[:8] + model.live[-8:]:
            batch = table.get([step.id for step in steps], length=length)
            for row, step in enumerate(steps):
                check_window(batch, row, model.window(step, length))

    @rule(name=TABLES)
    def read_everything(self, name):
        table, model = self.pair(name)
        with pytest.raises(KeyError):
            table.get(model.first - 1)
        for id in [id for id in table.ids if not model.is_readable(id)][:3]:
            with pytest.raises(KeyError, match="deleted"):
                table.get(id)
        if model.live:
            check_steps(table.get(table.ids, missing="skip"), model.live)
        if self.alpha:
            assert table.priorities([step.id for step in model.live]).tolist() == [step.priority for step in model.live]

    @rule(name=TABLES)
    def episodes(self, name):
        table, model = self.pair(name)
        episodes, expected = list(table.episodes()), model.episodes()
        assert [(episode.id, len(episode), episode.finished, episode.whole) for episode in episodes] == [
            (id, len(steps), steps[-1].finished, steps[0].t == 0) for id, steps in expected.items()
        ]
        assert (table.usage().steps, table.usage().episodes) == (len(model.live), len(expected))
        for episode in episodes[:3] + episodes[-3:]:
            assert episode.labels == model.labels.get(episode.id, {})
            check_steps(episode.read(), expected[episode.id])
            check_steps(episode.read(1, -1), expected[episode.id][1:-1])

    @invariant()
    def holds_the_newest_steps(self):
        for name, model in self.models.items() if self.store else ():
            ids = self.store.tables[name].ids
            if self.disk and model.capacity >= 200:
                model.discard(min(ids.start, len(model.steps) - 10))
            assert (ids.start, ids.stop) == (model.first, len(model.steps))
            # Labels and deletions go with their episode's last step, even if its stream is running.
            for stream, step in list(model.newest.items()):
                is_marked = step.episode in model.labels or step.episode in model.deleted
                if is_marked and step.id < model.first and not step.finished:
                    self.cut(name, stream)
        assert not self.disk or sum(file.stat().st_blocks for file in self.path.iterdir()) * 512 <= self.disk


def check_steps(batch, steps, ids=None):
    assert batch.ids.tolist() == list(ids or [step.id for step in steps])
    for row, step in enumerate(steps):
        assert [name for name, value in step.fields.items() if not same(batch[name][row], value)] == []


def check_window(batch, row, window, first_only=None, edge=False):
    first, last = next(filter(None, window)), next(filter(None, window[::-1]))
    for place, step in enumerate(window):
        got = [getattr(batch, name)[row, place] for name in ("ids", "episode", "t", "mask", "is_first", "is_last")]
        real = step and [step.id, step.episode, step.t, True, step.t == 0, step.finished or step.final]
        assert got == (real or [-1, -1, -1, False, False, False])
        nearest = step or (last if any(window[:place]) else first)
        for name in first.fields.keys() - {first_only}:
            value = batch[name][row][place]
            if step or (edge and name != "reward"):
                assert same(value, nearest.fields[name]), name
            else:
                assert not (value if name == "note" else value.any()), name
    assert not first_only or batch[first_only][row] == first.fields[first_only]


@pytest.mark.parametrize("disk", [None, 300_000], ids=["roomy", "evicting"])
def test_the_store_behaves_as_the_plain_model(ram, disk):
    options = seeded(short=15, long=400, steps=50)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has reached disk=")
        warnings.filterwarnings("ignore", ".* runs across a jump")
        warnings.filterwarnings("ignore", ".* `n_step` stops after one step")
        run_state_machine_as_test(type("Machine", (Machine,), {"ram": ram, "disk": disk}), settings=options)
