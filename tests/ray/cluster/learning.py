"""The Ape-X example. The long form runs it to its goal, and also without a cluster."""

import os
import subprocess
import sys

from scenarios.running import EXAMPLES, summary
from support import STRESS

SHORT = ("--updates", 1500, "--eval-every", 250, "--goal", 150, "--final-episodes", 10)


def run(address, path):
    command = [sys.executable, EXAMPLES / "apex_ray.py", "--path", path, *map(str, () if STRESS else SHORT)]
    result = subprocess.run(command, env=os.environ | {"RAY_ADDRESS": address}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return summary(result.stdout)


def test_apex_learns_cartpole(nodes, tmp_path):
    for address in (nodes.cluster.address, "local")[: 1 + STRESS]:
        result = run(address, tmp_path / address[:5])
        assert result["stored"] == result["added"]
        assert (len(set(result["actors_shards"])) > 1) == (address != "local")
        assert result["return"] > (450 if STRESS else 60)  # random play scores about 22
