import re
import subprocess

import pytest
from scenarios.running import command, summary


@pytest.fixture(scope="module")
def finished():
    result = subprocess.run(command("agent_in_info.py"), capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return result


def test_it_runs_to_the_end_with_flat_descriptors(finished):
    result = summary(finished.stdout)
    assert result["steps"] == 5_000
    assert len(result["descriptors"]) > 20 and len(set(result["descriptors"])) == 1


def test_tensors_and_small_agents_arrive_and_large_agents_are_described(finished):
    result = summary(finished.stdout)
    assert result["wrong"] == 0 and result["whole"] > 400
    assert result["last"] == "<Agent over info_limit (64 kB)>"


def test_one_warning_names_the_env_the_key_the_type_and_the_size(finished):
    (warning,) = re.findall(r"Warning: .*", finished.stderr)
    assert re.search(r"env \d: info\['agent'\] is a value of type Agent of 6\d\.?\d? kB", warning)
