"""Processes that die or stop at the worst moment, and a second host."""

import errno
import os
import pickle
import signal
import tempfile
import time

import pytest
from crashes import processes, shim

import stepwell
from stepwell._engine import waiting
from stepwell._engine.engine import Engine

pytestmark = pytest.mark.apart


def add_and(action, table):
    """Does `action` at the add's first write, which is under the lock."""
    actions = [action]
    with shim.hooked(lambda *call: actions and actions.pop()()):
        table.add({"x": -1})


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def stopped(job, *arguments):
    pid = processes.fork(job, *arguments)
    assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
    return pid


def table_of_one(path):
    (table := stepwell.open(path, ram="6MB").table("t")).add({"x": 0})
    return table


def test_a_killed_holder_blocks_nobody_even_if_its_child_lives(path):
    table, (reader, writer) = table_of_one(path), os.pipe()

    def holder():
        processes.fork(lambda: [os.close(writer), os.read(reader, 1)])
        add_and(processes.die, table)

    # It stays a zombie, whose pid is still there.
    os.waitid(os.P_PID, processes.fork(holder), os.WEXITED | os.WNOWAIT)
    assert table.add({"x": 1}) == 1 and table.get([0, 1])["x"].tolist() == [0, 1]
    os.close(writer)


@pytest.mark.parametrize("fate", ["SIGCONT", "SIGKILL"])
def test_a_wait_for_a_stopped_holder_ends_in_an_error_that_names_it(path, fate):
    waiting.STOPPED_SECONDS = 0.2
    table = table_of_one(path)
    pid = stopped(add_and, stop, table)
    with pytest.raises(stepwell.StepwellError, match=f"locked by process {pid}, which is stopped") as error:
        table.add({"x": 1})
    assert error.value.errno == errno.ETIMEDOUT and str(path) in str(error.value)
    os.kill(pid, getattr(signal, fate))
    assert processes.wait(pid) == (0 if fate == "SIGCONT" else -signal.SIGKILL)
    table.add({"x": 1})
    assert table.get(table.ids)["x"].tolist() == ([0, -1, 1] if fate == "SIGCONT" else [0, 1])


def test_a_uniform_sampler_does_not_wait_for_a_stopped_holder(path):
    table = table_of_one(path)
    pid = stopped(add_and, stop, table)
    assert table.sample(4)["x"].tolist() == [0] * 4
    os.kill(pid, signal.SIGKILL)


def test_a_slow_holder_that_runs_is_waited_for(path):
    waiting.STOPPED_SECONDS = 0.1
    table, (reader, writer) = table_of_one(path), os.pipe()
    pid = processes.fork(add_and, lambda: [os.write(writer, b"."), time.sleep(0.6)][1], table)
    os.read(reader, 1)
    assert table.add({"x": 1}) == 2 and processes.wait(pid) == 0


def test_a_process_that_stops_while_it_opens_is_named(path):
    waiting.STOPPED_SECONDS = 0.2
    stepwell.open(path).close()

    def opener():
        with shim.hooked(lambda call, *rest: stop() if call == "sync" else None):
            stepwell.open(path)

    pid = stopped(opener)
    with pytest.raises(stepwell.StepwellError, match=f"locked by process {pid}, which is stopped"):
        stepwell.open(path)
    os.kill(pid, signal.SIGKILL)
    with stepwell.open(path) as store:
        assert not store.check()


def test_a_second_host_is_refused_until_the_first_has_died(path):
    pid = stopped(lambda: [table_of_one(path), stop()])
    processes.reboot()
    for readonly in (False, True):
        with pytest.raises(stepwell.StepwellError, match="open on another host") as error:
            stepwell.open(path, readonly=readonly)
        assert error.value.errno == errno.EBUSY
    os.kill(pid, signal.SIGKILL)
    processes.wait(pid)
    with stepwell.open(path) as store:
        assert store.tables["t"].get([0])["x"].tolist() == [0]


def test_a_parent_that_closes_before_its_child_has_run_leaves_the_store_in_use(path):
    after_fork, table = Engine.after_fork, table_of_one(path)
    Engine.after_fork = lambda engine: [stop(), after_fork(engine)]
    pid = stopped(lambda: [table.add({"x": 1}), processes.die()])
    table._store.close()
    os.kill(pid, signal.SIGCONT)
    assert processes.wait(pid) == -signal.SIGKILL
    with stepwell.open(path) as store:
        assert store.tables["t"].ids == range(2)


def test_a_temporary_store_is_gone_once_its_last_user_is_killed(tmp_path):
    tempfile.tempdir = str(tmp_path)
    store = stepwell.open()
    store.table("t").add({"x": 0})
    reader, writer = os.pipe()
    pid = stopped(lambda: [os.write(writer, pickle.dumps(store)), stop()])
    store.close()
    handle = os.read(reader, 4096)
    with pickle.loads(handle) as again:
        assert again.tables["t"].add({"x": 1}) == 1
        files = [f"/proc/self/fd/{fd}" for fd in again._handle._engine.files.fds]
        assert len(files) == 4 and not any(os.stat(file).st_nlink for file in files)
    os.kill(pid, signal.SIGKILL)
    processes.wait(pid)
    assert not os.listdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="can't reach the temporary store"):
        pickle.loads(handle)
