"""DreamerV3's own `main.py` under the launcher, at toy size."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
from support.ray import _only_loopback

import stepwell
from stepwell.integrations.dreamerv3 import Replay

TOY = """--configs debug --logger.outputs jsonl --run.usage.nvsmi False --run.envs 2 --run.eval_envs 1
--batch_size 4 --run.log_every 1 --run.report_every 1e9 --agent.imag_length 2 --replay.size 1000
--agent.dyn.rssm.stoch 8 --agent.dyn.rssm.classes 8"""
SERIAL = ("--run.save_every", 1, "--agent.dyn.rssm.deter", 1024)
# It saves only at the start, since a kill in the middle of a save can leave DreamerV3's own checkpoint broken.
PARALLEL = ("--script", "parallel", "--run.save_every", 1e9, "--agent.dyn.rssm.deter", 64)
LENGTH, PATIENCE = 11, 900


@contextlib.contextmanager
def launched(logdir, *arguments, cwd=None):
    """DreamerV3's servers listen on every address, so it gets a network that has only loopback."""
    assert _only_loopback(), "this needs a kernel that allows network namespaces"
    launcher = [sys.executable, "-m", "stepwell.integrations.dreamerv3"]
    command = [*_only_loopback(), *launcher, *map(str, arguments), "--logdir", str(logdir), *TOY.split()]
    with subprocess.Popen(command, cwd=cwd, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def logged(logdir, name):
    lines = (logdir / "metrics.jsonl").read_text().split("\n")[:-1] if (logdir / "metrics.jsonl").exists() else []
    return [row[name] for row in map(json.loads, lines) if name in row]


def stored(logdir):
    """The one table's ids, and the dtypes of its mutable fields."""
    with stepwell.open(logdir / "replay" / "buffers.stepwell", readonly=True) as store:
        (table,) = store.tables.values()
        assert store.check() == []
        return table.ids, {name: field.dtype.name for name, field in table.fields.items() if field.mutable}


def assert_windows_are_whole(logdir):
    replay = Replay(LENGTH, 1000)
    replay.load(directory=logdir / "replay")
    batch = replay.sample(200)
    assert ((np.diff(batch["count"]) == 1) | batch["is_first"][:, 1:]).all()
    assert (batch["dyn/stoch"].sum(-1) == 1).all() and batch["dyn/deter"].any()


def test_training_resumes_from_its_checkpoint(repository, tmp_path):
    with launched(tmp_path, *SERIAL, "--run.steps", 700, cwd=repository) as process:
        assert process.wait(PATIENCE) == 0
    (before, _), logs = stored(tmp_path), len(logged(tmp_path, "replay/items"))
    with launched(tmp_path, repository / "dreamerv3" / "main.py", *SERIAL, "--run.steps", 1600) as process:
        assert process.wait(PATIENCE) == 0
    after, mutable = stored(tmp_path)
    assert before == range(700) and after.start > 0 and after.stop >= 1600
    assert mutable == {"step/dyn/deter": "bfloat16", "step/dyn/stoch": "uint8"}
    items, losses = logged(tmp_path, "replay/items"), logged(tmp_path, "train/loss/dyn")
    assert items[logs] >= 700 - 2 * (LENGTH - 1) and items[-1] == 1000
    assert losses and np.isfinite(losses).all()
    assert_windows_are_whole(tmp_path)


def test_the_parallel_runner_resumes_after_a_kill(repository, tmp_path):
    stops = []
    for _ in range(2):
        earlier, deadline = sum(logged(tmp_path, "replay/updates")), time.monotonic() + PATIENCE
        with launched(tmp_path, *PARALLEL, cwd=repository) as process:
            while sum(logged(tmp_path, "replay/updates")) == earlier:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.5)
        ids, mutable = stored(tmp_path)
        stops.append(ids.stop)
        assert mutable == {"step/dyn/deter": "bfloat16", "step/dyn/stoch": "uint8"}
    assert 0 < stops[0] < stops[1]
    assert_windows_are_whole(tmp_path)
