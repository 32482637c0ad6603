"""What docs/drop-ins.md promises, for every drop-in."""

import contextlib
import ctypes
import gc
import itertools
import multiprocessing
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from conformance.driver import frames
from conformance.drivers import all_drivers
from support.steps import allocated

import stepwell

DRIVERS = all_drivers()
CAPACITY, EPISODE = 40, 5
FORK = multiprocessing.get_context("fork")

every_drop_in = pytest.mark.parametrize("driver", DRIVERS.values(), ids=DRIVERS)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def add_row(driver, buffer, row):
    x = row * driver.envs + np.arange(1, driver.envs + 1)
    driver.add(buffer, x, frames(x), np.full(driver.envs, row % EPISODE == EPISODE - 1))


def add_rows(driver, buffer, start, stop):
    for row in range(start, stop):
        add_row(driver, buffer, row)


def filled(driver, rows, **options):
    add_rows(driver, buffer := driver.make(CAPACITY, **options), 0, rows)
    return buffer


def checked(steps):
    """Each step's `y` by its `x`, once its frame is seen to be its own."""
    assert np.array_equal(steps.frame, frames(steps.x))
    return dict(zip(steps.x.astype(int).tolist(), steps.y.astype(int).tolist(), strict=True))


def contents(driver, buffer):
    """The same for all that it holds. Samples must come from that."""
    steps = driver.held(buffer)
    held = checked(steps)
    assert len(held) == len(steps.x)
    assert checked(driver.sample(buffer)).items() <= held.items()
    return held


def assert_holds_the_newest(driver, buffer, rows, capacity=CAPACITY):
    held, added = contents(driver, buffer), rows * driver.envs
    least = added if added <= capacity - driver.slack else capacity - driver.slack
    assert set(range(added - least + 1, added + 1)) <= held.keys()
    assert max(held) == added and len(held) <= capacity + driver.slack


@every_drop_in
def test_it_wraps_around(driver, store):
    buffer = driver.make(CAPACITY, store=store)
    for start, stop in itertools.pairwise([0, 10, 20, 25, 40, 45, 110]):
        add_rows(driver, buffer, start, stop)
        assert_holds_the_newest(driver, buffer, stop)
    assert store.check() == []


@every_drop_in
def test_it_keeps_nothing_of_its_input_and_never_changes_its_output(driver, store):
    buffer = driver.make(CAPACITY, store=store)
    x, frame = np.zeros(driver.envs, int), frames(np.zeros(driver.envs))
    for row in range(10):
        x[:] = row * driver.envs + np.arange(1, driver.envs + 1)
        frame[:] = frames(x)
        driver.add(buffer, x, frame, np.full(driver.envs, row % EPISODE == EPISODE - 1))
    batch = driver.sample(buffer)
    drawn = checked(batch)
    assert_holds_the_newest(driver, buffer, 10)
    add_rows(driver, buffer, 10, 60)
    assert_holds_the_newest(driver, buffer, 60)
    assert checked(batch) == drawn


def anonymous_memory():
    ctypes.CDLL(None).malloc_trim(0)
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def report_growth(driver, path, pipe):
    """In a process of its own, where no other test's garbage comes and goes."""
    os.environ["STEPWELL_RAM"] = "4MB"
    buffer, rows = driver.make(100_000, store=path), 2000 // driver.envs
    add_rows(driver, buffer, 0, 10)
    driver.sample(buffer)
    memory, descriptors = anonymous_memory(), len(os.listdir("/proc/self/fd"))
    add_rows(driver, buffer, 10, rows)
    checked(driver.sample(buffer))
    pipe.send((anonymous_memory() - memory, len(os.listdir("/proc/self/fd")) - descriptors, allocated(path)))


@contextlib.contextmanager
def in_a_child(function, *arguments):
    ours, theirs = FORK.Pipe()
    (child := FORK.Process(target=function, args=(*arguments, theirs))).start()
    theirs.close()
    try:
        yield child, ours
    finally:
        child.kill()
        child.join()


@every_drop_in
def test_it_keeps_to_the_budgets_of_ram_and_descriptors(driver, path):
    with in_a_child(report_growth, driver, path) as (_, pipe):
        memory, descriptors, on_disk = pipe.recv()
    assert (memory < 4e6, descriptors, on_disk > 11e6) == (True, 0, True), memory


@every_drop_in
def test_a_full_disk_budget_refuses_the_add_and_loses_nothing(driver, path):
    with stepwell.open(path, disk="3MB") as store:
        store.table("ballast").extend({"noise": frames(np.arange(200))})
        buffer = driver.make(10_000, store=store)
        with pytest.raises(stepwell.StoreFull):
            for row in range(1000):
                add_row(driver, buffer, row)
        assert allocated(path) <= 3e6
        held = contents(driver, buffer)
        assert set(range(1, row // EPISODE * EPISODE * driver.envs + 1)) <= held.keys()
        assert max(held) <= row * driver.envs
        store.drop("ballast")
        add_rows(driver, buffer, row, stop := (row // EPISODE + 2) * EPISODE)
        assert_holds_the_newest(driver, buffer, stop, 10_000)


@every_drop_in
def test_a_step_of_the_wrong_shape_is_refused_and_changes_nothing(driver, store):
    buffer, x = filled(driver, 10, store=store), np.arange(driver.envs) + 999
    with pytest.raises(stepwell.StepwellError):
        driver.add(buffer, x, frames(x)[:, :7], x > 0)
    assert_holds_the_newest(driver, buffer, 10)
    add_rows(driver, buffer, 10, 15)
    assert_holds_the_newest(driver, buffer, 15)


def edit_some(driver, buffer):
    """Returns what it then holds."""
    expected = contents(driver, buffer)
    for x, y in zip(sorted(expected)[-7::3] if driver.can_edit else (), itertools.count(3)):
        driver.edit(buffer, x, y)
        expected[x] = y
    return expected


@pytest.mark.parametrize("driver", [pytest.param(each, id=name) for name, each in DRIVERS.items() if each.can_edit])
def test_an_edit_changes_one_step_and_goes_when_that_does(driver, store):
    buffer = filled(driver, 50, store=store)
    expected = edit_some(driver, buffer)
    assert contents(driver, buffer) == expected
    add_rows(driver, buffer, 50, 55)
    assert all(y == expected.get(x, 0) for x, y in contents(driver, buffer).items())
    add_rows(driver, buffer, 55, 110)
    assert set(contents(driver, buffer).values()) == {0}


@pytest.mark.parametrize(
    ("driver", "way"),
    [pytest.param(each, way, id=f"{name}-{way}") for name, each in DRIVERS.items() for way in each.ways_of_saving()],
)
@pytest.mark.parametrize("rows", [10, 55])
def test_what_is_saved_comes_back_and_goes_on(driver, way, rows, store, tmp_path):
    buffer = filled(driver, rows, store=store)
    expected = edit_some(driver, buffer)
    loaded = driver.ways_of_saving()[way](buffer, tmp_path, store)
    assert contents(driver, loaded) == expected
    add_rows(driver, loaded, rows, rows + 50)
    assert_holds_the_newest(driver, loaded, rows + 50)
    if way in ("pickle", "deepcopy"):
        assert contents(driver, buffer) == expected


@every_drop_in
def test_a_fresh_table_goes_with_its_buffer_and_a_named_one_stays(driver, path):
    with stepwell.open(path) as store:
        expected = edit_some(driver, filled(driver, 55, store=store, name="replay"))
        gc.collect()
        named, fresh = set(store.tables), filled(driver, 10, store=store)
        assert named and named < set(store.tables)
        del fresh
        gc.collect()
        assert set(store.tables) == named
    with stepwell.open(path) as store:
        assert contents(driver, driver.make(CAPACITY, store=store, name="replay")) == expected
        with pytest.raises(stepwell.StepwellError, match="can't resume"):
            driver.make(2 * CAPACITY, store=store, name="replay")


def add_until_killed(driver, path, added, pipe):
    buffer = driver.make(CAPACITY, store=path, name="replay")
    for row in itertools.count():
        add_row(driver, buffer, row)
        added.value = row + 1
        if row == 52:
            pipe.send("wrapped")


@every_drop_in
def test_a_name_resumes_after_a_kill(driver, path):
    added = FORK.RawValue("q")
    with in_a_child(add_until_killed, driver, path, added) as (child, pipe):
        pipe.recv()
    assert child.exitcode == -signal.SIGKILL
    buffer, rows = driver.make(CAPACITY, store=path, name="replay"), added.value
    held = contents(driver, buffer)
    # The kill may have come after an add and before its count. Some buffers keep only finished episodes.
    newest = (rows // EPISODE * EPISODE if driver.keeps_only_finished else rows) * driver.envs
    assert set(range(newest - CAPACITY + driver.slack + EPISODE * driver.envs + 1, newest + 1)) <= held.keys()
    assert max(held) <= (rows + 1) * driver.envs
    start = (rows // EPISODE + 2) * EPISODE
    add_rows(driver, buffer, start, start + 10)
    assert set(range(start * driver.envs + 1, (start + 10) * driver.envs + 1)) <= contents(driver, buffer).keys()
    add_rows(driver, buffer, start + 10, start + 60)
    assert_holds_the_newest(driver, buffer, start + 60)
