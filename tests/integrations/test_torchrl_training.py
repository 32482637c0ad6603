import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("runs"), Path(__file__).with_name("torchrl_runs.py")
    job = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=900)
    assert job.returncode == 0, job.stderr
    assert "Traceback" not in job.stderr
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("sampler", ["uniform", "slices", "prioritized", "prioritized slices"])
def test_training_and_resuming_give_torchrls_weights_bit_for_bit(results, sampler):
    got, wanted = results["runs"][sampler]
    assert got == wanted
    assert len(set(got)) == 2


def test_the_samplers_lead_to_different_weights(results):
    assert len({got[-1] for got, _ in results["runs"].values()}) == 4


def test_steps_resumed_by_name_get_priorities(results):
    assert results["resumed by name"] == list(range(6))
