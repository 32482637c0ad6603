"""Nothing is left behind: processes, descriptors, threads or shared memory."""

import gc
import json
import os
import resource
import signal
import subprocess
import sys
import textwrap
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from collect.envs import Counting, Echo, Faulty, counting, is_running, play, wait_until
from gymnasium import spaces
from support import STRESS

import stepwell

HERE = Path(__file__).parent


def holdings():
    process = psutil.Process()
    return {
        "descriptors": process.num_fds(),
        "children": len(process.children(recursive=True)),
        "threads": threading.active_count(),
        "mappings": Path("/proc/self/maps").read_text().count("memfd:stepwell"),
    }


def python(*arguments, **options):
    variables = os.environ | {"PYTHONPATH": str(HERE.parent)}
    return subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, env=variables, **options)


def output_of(tmp_path, code):
    (tmp_path / "script.py").write_text(textwrap.dedent(code))
    with python(tmp_path / "script.py", text=True, stderr=subprocess.STDOUT) as process:
        output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.parametrize(("context", "times"), [("fork", 200), (None, 200 if STRESS else 2)])
def test_opening_and_closing_without_the_collector_returns_to_baseline(tmp_path, context, times):
    code = f"""
        import gc, os, psutil, stepwell
        from collect.envs import counting, play
        import stepwell._collect.workers.serving

        def holdings():
            me, mappings = psutil.Process(), open("/proc/self/maps").read().count("memfd:")
            return me.num_fds(), len(me.children(recursive=True)), me.num_threads(), mappings

        gc.disable()
        baseline, closed = holdings(), []
        for _ in range({times}):
            closed.append(envs := stepwell.VectorEnv(counting(2, 3), workers=1, context={context!r}))
            list(play(envs, 3))
            assert holdings() > baseline
            envs.close()
            assert all(now <= then for now, then in zip(holdings(), baseline)), (holdings(), baseline)
        print(len(closed))
    """
    assert output_of(tmp_path, code) == f"{times}\n"


def test_a_dropped_env_and_a_failed_constructor_leave_nothing():
    gc.collect()
    baseline = holdings()
    stepwell.VectorEnv(counting(1, 1), context="fork").reset()
    assert holdings() == baseline
    with pytest.raises(ZeroDivisionError):
        stepwell.VectorEnv([Counting, partial(Faulty, how="raise", where="constructor")], context="fork")
    assert holdings() == baseline


@pytest.mark.parametrize(
    ("limit", "words"),
    [(resource.RLIMIT_FSIZE, "can't reserve 268 MB of shared"), (resource.RLIMIT_NOFILE, "can't start")],
)
def test_a_limit_is_an_exception_up_front(limit, words):
    gc.collect()
    baseline, before = holdings(), resource.getrlimit(limit)

    def make():
        env = Counting()
        env.observation_space = spaces.MultiBinary(2**25 if limit == resource.RLIMIT_FSIZE else 1)
        return env

    free = sorted(set(range(10_000)) - set(map(int, os.listdir("/proc/self/fd"))))
    resource.setrlimit(limit, (64_000_000 if limit == resource.RLIMIT_FSIZE else free[12], before[1]))
    try:
        with pytest.raises(OSError, match=words) as caught:
            stepwell.VectorEnv([make] * 8, workers=1 if limit == resource.RLIMIT_FSIZE else 8, context="fork")
    finally:
        resource.setrlimit(limit, before)
    assert isinstance(caught.value, stepwell.StepwellError)
    assert holdings() == baseline


def test_shared_memory_is_reserved_up_front_and_outside_dev_shm(start):
    space = spaces.MultiBinary(2**24)
    start([partial(Echo, space)] * 8)
    files = [path for path in Path("/proc/self/fd").iterdir() if path.exists() and "stepwell-envs" in os.readlink(path)]
    assert files[0].stat().st_blocks * 512 >= 2**28
    assert files[0].stat().st_dev != os.stat("/dev/shm").st_dev


def test_idle_workers_sleep(start):
    envs = start(counting(9, 9))
    list(play(envs, 500))
    workers = [psutil.Process(pid) for pid in envs.call("pid")]
    wait_until(lambda: all(worker.status() == psutil.STATUS_SLEEPING for worker in workers))
    switches = [worker.num_ctx_switches() for worker in workers]
    time.sleep(0.3)
    assert [worker.num_ctx_switches() for worker in workers] == switches


def test_every_process_ends_with_its_trainer():
    """The cases run side by side, since each waits out some grace periods."""
    cases = [
        (None, None, signal.SIGKILL),
        (None, "hang", signal.SIGKILL),
        ("fork", "hang", signal.SIGKILL),
        (None, "hang", signal.SIGINT),
        (None, None, None),
    ]
    trainers, reports = [], []
    try:
        for context, how, number in cases:
            arguments = HERE / "trainer.py", json.dumps([context, how]), "loop" if number else "return"
            trainers.append(python(*arguments, start_new_session=True, stderr=subprocess.DEVNULL))
        for trainer, (_, _, number) in zip(trainers, cases, strict=True):
            reports.append(json.loads(trainer.stdout.readline()))
            if number:
                # A terminal sends Ctrl-C to the whole group.
                (os.killpg if number == signal.SIGINT else os.kill)(trainer.pid, number)
        assert [trainer.wait(60) for trainer in trainers] == [-(number or 0) for *_, number in cases]
        assert all(len(report["family"]) == 6 for report in reports)
        wait_until(lambda: not any(is_running(pid) for report in reports for pid in report["family"]))
    finally:
        for report in reports:
            os.kill(report["forked"], signal.SIGKILL)
        for trainer in trainers:
            trainer.kill()
            trainer.wait()
            trainer.stdout.close()


def test_a_plain_script_with_threads_needs_no_main_guard(tmp_path):
    code = """
        import enum, multiprocessing, multiprocessing.shared_memory, os, threading
        import gymnasium, stepwell
        from collect import envs as helpers

        print("main runs")
        SCALE = 1

        class Mood(enum.Enum):
            GOOD = 1

        class Note:
            def scale(self):
                return SCALE

        class Own(helpers.Counting):
            def __init__(self):
                super().__init__()
                with helpers.LOCK:
                    self.memory = multiprocessing.shared_memory.SharedMemory(create=True, size=1)

            def step(self, action):
                return *super().step(action)[:4], {"mood": Mood.GOOD, "note": Note(), "file": self.memory.name}

        gymnasium.register("Own-v0", "__main__:Own", disable_env_checker=True)
        helpers.LOCK.acquire()  # As another thread might hold it. A forked worker would wait for ever.
        made = []
        thread = threading.Thread(target=lambda: made.append(stepwell.VectorEnv([lambda: gymnasium.make("Own-v0")])))
        thread.start()
        thread.join()
        *_, (*_, info) = helpers.play(made[0], 2)
        SCALE = 2
        made[0].close()
        print(info["mood"][0] is Mood.GOOD, info["note"][0].scale(), os.path.exists("/dev/shm/" + info["file"][0]))
    """
    lines = output_of(tmp_path, code).splitlines()
    assert (lines.count("main runs"), lines[-1]) == (1, "True 2 False")


@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_multiprocessings_other_contexts_work(tmp_path, context):
    code = f"""
        import stepwell
        from collect.envs import Counting, play

        if __name__ == "__main__":
            with stepwell.VectorEnv([lambda: Counting(4)], context={context!r}) as envs:
                print(list(play(envs, 2))[-1][0])
    """
    assert output_of(tmp_path, code) == "[[4 0 2]]\n"


def test_a_forked_child_cant_disturb_its_parents_workers(start):
    envs = start(counting(9))
    envs.reset()
    if not (child := os.fork()):
        try:
            envs.step([0])
        except stepwell.StepwellError as error:
            envs.close()
            os._exit(7 if "belongs to process" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert np.array_equal(envs.step([0])[0], [[0, 0, 1]])
