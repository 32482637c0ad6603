"""The manual's code, and the Ape-X example. The long form runs that to its goal, and also without a cluster."""

import os
import re
import subprocess
import sys

from ray import tune
from scenarios.running import EXAMPLES, summary
from support import STRESS

from stepwell.integrations.ray import ShardedTable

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


def test_a_tune_trial_can_make_a_table(nodes, tmp_path):
    """A trial's placement group captures the actors that it starts, unless they say otherwise."""

    def trial(config):
        with ShardedTable("replay", path=config["path"], ram="32MB", disk="100MB", timeout=120) as table:
            table.extend({"x": [1, 2, 3]})
            table.cut()
            window = table.sample_sequences(1, 5, stride=9, pad="edge")["x"]
            tune.report({"shards": table.shards, "sum": int(window.sum())})

    run_config = tune.RunConfig(storage_path=str(tmp_path / "results"), verbose=0)
    (result,) = tune.Tuner(trial, param_space={"path": str(tmp_path / "shards")}, run_config=run_config).fit()
    assert (result.error, result.metrics["shards"], result.metrics["sum"]) == (None, 3, 1 + 2 + 3 * 3)
