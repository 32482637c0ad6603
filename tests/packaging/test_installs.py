"""Each way of installing works outside the checkout, on the oldest and newest Python. `make packages` runs it."""

import os
import sys

import pytest
from support.installs import CORE_NEEDS, ROOT, run, run_core_tests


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


def check_core(folder):
    run("venv/bin/pip", "install", "--no-compile", *CORE_NEEDS, cwd=folder)
    run_core_tests(folder / "venv/bin/python", folder)


def test_the_wheel(dist, tmp_path):
    install(sys.executable, next(dist.glob("*.whl")), tmp_path)


def test_the_sdist_on_the_oldest_python(dist, tmp_path):
    install(os.environ["OLDEST"], next(dist.glob("*.tar.gz")), tmp_path)
    check_core(tmp_path)


def test_a_git_url_on_the_newest_python(tmp_path):
    install(os.environ["NEWEST"], f"git+{ROOT.as_uri()}", tmp_path)
    check_core(tmp_path)
