"""The manual's code, and the Ape-X example. The long form runs that to its goal, and also without a cluster."""

import os
import re
import subprocess
import sys

from scenarios.running import EXAMPLES, summary
from support import STRESS

SHORT = ("--updates", 100, "--eval-every", 50, "--final-episodes", 2)


def run(address, path):
    command = [sys.executable, EXAMPLES / "apex_ray.py", "--path", path, *map(str, () if STRESS else SHORT)]
    result = subprocess.run(command, env=os.environ | {"RAY_ADDRESS": address}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return summary(result.stdout)


def test_the_manuals_code_runs(nodes, tmp_path):
    (code,) = re.findall(r"^```python\n(.*?)^```", (EXAMPLES.parent / "docs/ray.md").read_text(), re.S | re.M)
    env = os.environ | {"RAY_ADDRESS": nodes.cluster.address}
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1000 (256, 4)\n" in result.stdout, result.stderr


def test_apex_trains_on_cartpole(nodes, tmp_path):
    for address in (nodes.cluster.address, "local")[: 1 + STRESS]:
        result = run(address, tmp_path / address[:5])
        assert result["stored"] == result["added"] > 0
        assert (len(set(result["actors_shards"])) > 1) == (address != "local")
        assert result["return"] > 450 or not STRESS  # random play scores about 22
