"""Runs the tests in `cluster/` in one confined process, which holds one Ray cluster for them all."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

FOLDER = Path(__file__).parent / "cluster"
# Those that take nodes away come last.
FILES = ("drawing.py", "writing.py", "learning.py", "failing.py")
CASES = [
    f"{file}::{name}" for file in FILES for name in re.findall(r"^def (test_\w+)", (FOLDER / file).read_text(), re.M)
]


@pytest.fixture(scope="module")
def outcomes(request, local_ray, tmp_path_factory):
    chosen = [item.callspec.params["case"] for item in request.session.items if item.path == Path(__file__)]
    folder = tmp_path_factory.mktemp("cluster")
    options = ["-q", "-rP", "--tb=short", "--durations=0", "-p", "no:cacheprovider", "--basetemp", folder / "tmp"]
    command = [*local_ray.prefix, sys.executable, "-m", "pytest", *options, "--junitxml", folder / "report.xml"]
    env = {name: value for name, value in local_ray.env.items() if not name.startswith("PYTEST_")}
    env |= {"PYTHONPATH": str(FOLDER.parents[1]), "OMP_NUM_THREADS": "1"}
    # Dozens of processes import Ray, which takes three times as long without bytecode.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    cases = [str(FOLDER / case) for case in chosen]
    result = subprocess.run([*command, *cases], env=env, capture_output=True, text=True, timeout=1800)
    print(result.stdout, result.stderr)
    assert result.returncode in (0, 1)
    return {case.get("name"): case for case in ElementTree.parse(folder / "report.xml").iter("testcase")}


@pytest.mark.parametrize("case", CASES)
def test_on_a_cluster(case, outcomes):
    if faults := [f"{fault.tag}: {fault.text}" for fault in outcomes[case.partition("::")[2]]]:
        pytest.fail("\n".join(faults), pytrace=False)
