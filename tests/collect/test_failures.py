"""A worker raises, aborts, is killed or hangs."""

import os
import pickle
import re
import signal
from functools import partial

import psutil
import pytest
from collect.envs import Counting, Faulty, Parenting, Telling, counting, is_running, play, wait_until

import stepwell

WORDS = {
    "raise": r"raised an exception",
    "abort": r"was killed by SIGABRT",
    "kill": r"was killed by SIGKILL",
    "exit": r"exited with code 3",
    "hang": r"timed out after 1 s",
}
PLACES = {"constructor": "in its constructor", "step": "in step 3", "reset": "in step 6", "close": "in `close`"}


def three_envs(start, how, where):
    env_fns = [Counting, partial(Faulty, how=how, where=where), Counting]
    return start(env_fns, timeout=1 if how == "hang" else None)


def assert_tells_all(message, how, where):
    assert re.match(rf"env 1 {WORDS[how]} {PLACES[where]}\. ", message), message
    assert re.search(r"memory reading of its worker \(pid \d+, envs 0, 1\) was [\d.]+ [MG]B", message), message
    if how in ("raise", "abort", "hang"):
        assert re.search(r'envs.py", line \d+,? in strike', message), message
    assert ("ZeroDivisionError: the simulator diverged" in message) == (how == "raise")
    return int(re.search(r"pid (\d+)", message)[1])


@pytest.mark.parametrize("how", WORDS)
@pytest.mark.parametrize("where", ["constructor", "step", "reset"])
def test_the_error_names_the_env_the_step_the_cause_and_the_memory(start, how, where):
    envs = None
    with pytest.raises(stepwell.StepwellError) as caught:
        list(play(envs := three_envs(start, how, where), 10))
    pid = assert_tells_all(str(caught.value), how, where)
    assert isinstance(caught.value, {"raise": ZeroDivisionError, "hang": TimeoutError}.get(how, RuntimeError))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    if envs:
        envs.close()
    assert not is_running(pid)


@pytest.mark.parametrize("how", ["abort", "kill", "hang"])
def test_close_returns_and_warns(start, how):
    envs = three_envs(start, how, "close")
    pids = envs.call("pid")
    with pytest.warns(UserWarning, match="in `close`") as caught:
        envs.close()
    assert_tells_all(str(caught[0].message), how, "close")
    assert envs.closed and not any(map(is_running, pids))


def test_an_env_that_raises_in_close_doesnt_keep_the_next_open(start, tmp_path):
    closing = partial(Faulty, where="close")
    envs = start([partial(closing, how="raise"), partial(closing, once=tmp_path / "closed")], workers=1)
    with pytest.warns(UserWarning, match=r"(?s)env 0 raised an exception in `close`.*the simulator diverged"):
        envs.close()
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize("kind", [FileNotFoundError, KeyError, UnicodeDecodeError, StopIteration])
def test_the_envs_own_kind_of_exception_is_caught(start, kind):
    def tell(_):
        raise kind("utf-8", b"", 0, 1, "why")

    envs = start([partial(Telling, tell)])
    envs.reset()
    with pytest.raises(kind, match=r"^env 0 raised") as caught:
        envs.step([0])
    assert isinstance(caught.value, stepwell.StepwellError)


def test_a_worker_that_balloons_and_is_killed_shows_its_peak(start):
    def balloon(_):
        held = b"x" * 300_000_000
        os.kill(os.getpid(), signal.SIGKILL if held else 0)

    with pytest.raises(stepwell.StepwellError, match="out-of-memory") as caught:
        list(play(start([partial(Telling, balloon)], context=None), 1))
    assert 300 < float(re.search(r"its peak ([\d.]+) MB", str(caught.value))[1]) < 900


@pytest.mark.parametrize("victim", ["worker", "keeper"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_between_steps_is_reported_and_reset_goes_on(start, victim, number):
    envs = start(counting(9, 9, 9))
    list(play(envs, 2))
    pid = envs.call("pid")[0]
    os.kill(pid if victim == "worker" else psutil.Process(pid).ppid(), number)
    wait_until(lambda: not is_running(pid))
    with pytest.raises(stepwell.StepwellError, match=f"the worker of envs 0, 1 was killed by {number.name} in step 3"):
        envs.step([0, 0, 0])
    with pytest.raises(stepwell.StepwellError, match="Call `reset`"):
        envs.step([0, 0, 0])
    envs.reset()
    assert envs.step([0, 0, 0])[0].tolist() == [[0, 0, 1], [1, 0, 1], [2, 1, 1]]


def test_a_death_is_reported_while_another_worker_hangs(start):
    envs = start([partial(Faulty, how="hang"), partial(Faulty, how="kill")])
    with pytest.raises(stepwell.StepwellError, match="env 1 was killed"):
        list(play(envs, 3))
    envs.close(terminate=True)


def test_a_stopped_worker_times_out(start):
    envs = start(counting(9), timeout=1)
    envs.reset()
    os.kill(pid := envs.call("pid")[0], signal.SIGSTOP)
    with pytest.raises(TimeoutError, match="the worker of env 0 timed out"):
        envs.step([0])
    assert not is_running(pid)


def test_a_killed_workers_children_end_with_it(start):
    envs = start([partial(Parenting, how="kill")])
    (child,) = envs.call("child_pid")
    assert is_running(child)
    with pytest.raises(stepwell.StepwellError, match="SIGKILL"):
        list(play(envs, 3))
    wait_until(lambda: not is_running(child))


def test_after_an_interrupt_no_stale_reply_is_taken_for_a_new_one(start, tmp_path):
    trainer = os.getpid()

    def interrupt(env):
        if env.steps == 2:
            # An interrupt in the middle of a message would have the worker replaced.
            wait_until(lambda: psutil.Process(trainer).status() == psutil.STATUS_SLEEPING)
            os.kill(trainer, signal.SIGINT)
            wait_until((tmp_path / "seen").exists)
        return {"steps": env.steps}

    envs = start([partial(Telling, interrupt)])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(play(envs, 2))
    finally:
        signal.signal(signal.SIGINT, previous)
    (tmp_path / "seen").touch()
    assert envs.reset()[0].tolist() == [[0, 1, 0]]
    assert envs.step([0])[4]["steps"].tolist() == [3]
