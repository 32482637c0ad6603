"""Each way of installing works outside the checkout, on the oldest and newest Python. `make packages` runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ["store", "sampling", "model", "exchange/test_npz.py", "compatibility/test_formats.py"]
NEEDING_TORCH = [
    "store/test_values.py",
    *(f"sampling/test_{name}.py" for name in ("frameworks", "loader", "priorities")),
]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=ROOT)
    return folder


def install(python, requirement, folder):
    run(python, "-m", "venv", "venv", cwd=folder)
    run("venv/bin/pip", "install", "--no-compile", requirement, cwd=folder)
    assert "Added 50 steps" in run("venv/bin/stepwell", "record", "CartPole-v1", "store", "--steps", "50", cwd=folder)
    run("venv/bin/stepwell", "view", "store", cwd=folder)
    assert list(folder.glob("venv/lib/*/site-packages/stepwell/py.typed"))


def run_core_tests(folder):
    run(
        "venv/bin/pip",
        "install",
        "--no-compile",
        "pytest",
        "hypothesis",
        "scipy",
        "psutil",
        "ale-py",
        "opencv-python-headless",
        cwd=folder,
    )
    ignored = (f"--ignore={ROOT / 'tests' / name}" for name in NEEDING_TORCH)
    output = run("venv/bin/pytest", "-q", *(ROOT / "tests" / name for name in CORE), *ignored, cwd=folder)
    print(run("venv/bin/python", "-V", cwd=folder).strip(), output.splitlines()[-1])


def test_the_wheel(dist, tmp_path):
    install(sys.executable, next(dist.glob("*.whl")), tmp_path)


def test_the_sdist_on_the_oldest_python(dist, tmp_path):
    install(os.environ["OLDEST"], next(dist.glob("*.tar.gz")), tmp_path)
    run_core_tests(tmp_path)


def test_a_git_url_on_the_newest_python(tmp_path):
    install(os.environ["NEWEST"], f"git+{ROOT.as_uri()}", tmp_path)
    run_core_tests(tmp_path)
