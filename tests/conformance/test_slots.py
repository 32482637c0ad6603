"""Hypothesis drives each drop-in that is one ring of rows beside a plain model, comparing values and episodes."""

import collections
import contextlib
import copy
import pickle
import shutil
import tempfile

import numpy as np
import pytest
from conformance.driver import frames
from conformance.drivers import cpprb, sb3, sheeprl, torchrl, torchrl_batched
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from model.plain import PlainTable
from support.machines import seeded

import stepwell

ROWS = 8
DRIVERS = {
    name: framework.DRIVERS[name]
    for framework, name in [
        (sb3, "sb3"),
        (cpprb, "cpprb-prioritized"),
        (sheeprl, "sheeprl"),
        (sheeprl, "sheeprl-independent"),
        (torchrl, "torchrl"),
        (torchrl_batched, "torchrl-batched"),
    ]
}
SOMETIMES = st.sampled_from([False, False, True])


class Machine(RuleBasedStateMachine):
    driver = refusals = None

    def __init__(self):
        super().__init__()
        self.path, self.model = tempfile.mkdtemp(), PlainTable(ROWS * self.driver.envs)
        self.base = self.count = 0  # the id in slot 0, and the numbers used so far
        self.open()

    def open(self):
        self.store = stepwell.open(self.path, ram="32MB", disk="4MB", on_full="error")
        self.buffer, self.is_named = self.driver.make(self.model.capacity, store=self.store, name="replay"), True

    def teardown(self):
        with self.store:
            assert self.store.check() == []
        shutil.rmtree(self.path)

    @contextlib.contextmanager
    def unless_refused(self, disk_is_full):
        """The model is changed at the block's end, which a refusal skips."""
        if not disk_is_full:
            yield
            return
        ballast = self.store.table("ballast")
        for count in (64, 8, 1):
            with contextlib.suppress(stepwell.StoreFull):
                while True:
                    ballast.extend({"noise": np.random.default_rng(len(ballast)).random((count, 200))})
        try:
            yield
        except stepwell.StoreFull:
            self.refusals["full"] += 1
        self.store.drop("ballast")

    def new_numbers(self, rows):
        start, self.count = self.count + 1, self.count + rows * self.driver.envs
        return np.arange(start, self.count + 1).reshape(rows, -1)

    @rule(rows=st.sampled_from([1, 3, 3, ROWS + 3]), ending=st.integers(0, 3), disk_is_full=SOMETIMES)
    def add(self, rows, ending, disk_is_full):
        """The bits of `ending` say which envs' episodes end in the last row."""
        x = self.new_numbers(rows)
        ends = np.zeros(x.shape, bool)
        ends[-1] = [self.driver.ends_episodes and ending >> env & 1 for env in range(x.shape[1])]
        with self.unless_refused(disk_is_full):
            for part in np.arange(rows)[:, None] if self.driver.row_by_row else [np.arange(rows)]:
                self.driver.add_rows(self.buffer, x[part], frames(x[part]), ends[part])
                for (row, env), number in np.ndenumerate(x[part]):
                    self.model.add({"x": number, "y": 0, "terminated": ends[part][row, env], "truncated": False}, env)

    @precondition(lambda self: self.model.live)
    @rule()
    def add_a_wrong_shape(self):
        x = self.new_numbers(1)
        with pytest.raises(stepwell.StepwellError):
            self.driver.add_rows(self.buffer, x, frames(x)[..., :7], x > 0)

    @precondition(lambda self: self.driver.can_edit and self.model.live)
    @rule(place=st.integers(0, 99), y=st.integers(1, 9), disk_is_full=SOMETIMES)
    def edit(self, place, y, disk_is_full):
        step = self.model.live[place % len(self.model.live)]
        with self.unless_refused(disk_is_full):
            self.driver.edit_slot(self.buffer, *divmod(self.slot(step), self.driver.envs), y)
            step.fields["y"] = y

    @precondition(lambda self: self.driver.can_clear)
    @rule(really=SOMETIMES)
    def clear(self, really):
        if really:
            self.driver.clear(self.buffer)
            self.base = len(self.model.steps)
            self.model.discard(self.base)
            self.model.cut_all()

    @rule(how=st.sampled_from(["pickle", "deepcopy", "resume", "resume"]))
    def save(self, how):
        if how == "resume" and self.is_named:
            self.buffer = None
            self.store.close()
            self.open()
        else:
            self.buffer = pickle.loads(pickle.dumps(self.buffer)) if how == "pickle" else copy.deepcopy(self.buffer)
            self.is_named = False
        self.model.cut_all()

    def slot(self, step):
        return (step.id - self.base) % self.model.capacity

    @invariant()
    def holds_the_models_steps(self):
        if steps := sorted(self.model.live, key=self.slot):
            x, y, frame = self.driver.read(self.buffer)
            assert x.ravel().tolist() == [step.fields["x"] for step in steps]
            assert y.ravel().tolist() == [step.fields["y"] for step in steps]
            assert np.array_equal(frame, frames(x.astype(int)))

    @invariant()
    def holds_the_models_episodes(self):
        episodes = [episode for table in self.driver.tables(self.buffer) for episode in table.episodes()]
        assert sorted((self.driver.numbers(each.read()), each.finished, each.whole) for each in episodes) == sorted(
            ([step.fields["x"] for step in steps], steps[-1].finished, steps[0].t == 0)
            for steps in self.model.episodes().values()
        )


@pytest.mark.parametrize("name", DRIVERS)
def test_a_drop_in_behaves_as_the_plain_model(name):
    refusals = collections.Counter()
    machine = type("Machine", (Machine,), {"driver": DRIVERS[name], "refusals": refusals})
    run_state_machine_as_test(machine, settings=seeded(short=12, long=200, steps=20))
    assert refusals["full"]
