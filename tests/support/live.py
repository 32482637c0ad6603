"""A store whose ring another process keeps turning."""

import subprocess
import sys

import pytest

_WRITER = """
import itertools, sys, time, stepwell
table = stepwell.open(sys.argv[1]).table("replay", capacity=2000, alpha=1)
for n in itertools.count():
    table.add({"obs": [float(n)] * 4, "reward": float(n), "terminated": n % 20 == 19})
    if n == 2000:
        print(flush=True)
    if n % 20 == 0:
        time.sleep(0.002)
"""


@pytest.fixture
def live_store(tmp_path):
    with subprocess.Popen([sys.executable, "-c", _WRITER, tmp_path / "live"], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        yield tmp_path / "live"
        assert writer.poll() is None
        writer.kill()
