"""These tests need DreamerV3's requirements, and its repository in the folder that DREAMERV3 names."""

import importlib
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def repository():
    folder = Path(os.environ.get("DREAMERV3", "")).resolve()
    assert (folder / "dreamerv3" / "main.py").is_file(), "set DREAMERV3 to the folder of DreamerV3's repository"
    return folder


@pytest.fixture
def embodied(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository)
    return importlib.import_module("embodied")
