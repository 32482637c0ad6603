"""`stepwell record`."""

import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import stepwell
from stepwell._cli import app


@pytest.fixture
def record(path, monkeypatch):
    """Runs the command in this process, and returns all steps."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(env_id, *arguments):
        CliRunner().invoke(app, ["record", env_id, str(path), *map(str, arguments)], catch_exceptions=False)
        with stepwell.open(path, readonly=True) as store:
            table = store.tables["replay"]
            return table.get(table.ids)

    return run


def test_it_adds_exactly_the_steps_asked_for_also_to_an_existing_store(record):
    assert len(record("CartPole-v1", "--steps", 100)["obs"]) == 100
    steps = record("CartPole-v1", "--steps", 200, "--envs", 3, "--ram", "64 mb")
    assert len(steps["obs"]) == 300 and (steps["reward"] == 1).all()
    assert len(set(steps.episode[100:103])) == 3
    fallen = (abs(steps["next_obs"][:, 2]) > np.radians(12)) | (abs(steps["next_obs"][:, 0]) > 2.4)
    assert fallen.any() and (fallen == steps["terminated"]).all()


@pytest.mark.parametrize("envs", [1, 2])
def test_a_policy_in_the_current_folder_gets_one_observation_at_a_time(tmp_path, path, envs):
    (tmp_path / "mine.py").write_text("def lean(obs):\n    return int(obs[2] > 0)")
    script = "import sys; sys.path.remove(''); from stepwell._cli import main; main()"
    arguments = "record", "CartPole-v1", path, "--steps", "90", "--envs", str(envs), "--policy", "mine:lean"
    output = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert output.stdout.startswith("Added 90 steps"), output.stderr
    with stepwell.open(path) as store:
        steps = store.tables["replay"].get(range(90))
    assert (steps["action"] == (steps["obs"][:, 2] > 0)).all() and len(set(steps["action"])) == 2


@pytest.mark.parametrize(
    ("env_id", "options", "shape"),
    [("CartPole-v1", ["--pixels", "--envs", 2], (400, 600, 3)), ("ALE/Pong-v5", [], (4, 84, 84))],
)
def test_pixels(record, env_id, options, shape):
    steps = record(env_id, "--steps", 16, *options)
    assert steps["obs"].shape == (16, *shape) and steps["obs"].dtype == np.uint8
    assert (steps["obs"] != steps["next_obs"]).any()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Nothing-v0", "--envs", 2], "can't make env 'Nothing-v0'"),
        (["CartPole-v1", "--policy", "math:nothing"], "can't load 'math:nothing'"),
        (["CartPole-v1", "--policy", "math"], "is a module"),
        (["collect.envs:Counting-v0", "--pixels"], "needs the render mode"),
    ],
)
def test_a_bad_argument_is_named_and_makes_no_store(record, path, arguments, words):
    with pytest.raises(stepwell.StepwellError, match=words):
        record(*arguments, "--steps", 1)
    assert not path.exists()
