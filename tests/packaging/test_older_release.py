"""Stores that the last release of format 1 writes, beside that release itself, built from the repository's history."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.films import FILMS, transitions
from support.installs import ROOT, run
from support.steps import assert_same, atari, row

import stepwell

FORMAT_1 = "9489474"
WRITER = """
import sys, numpy, stepwell
with stepwell.open(sys.argv[1], disk="3MB") as store:
    steps = dict(numpy.load(sys.argv[2]))
    table = store.table("replay", capacity=10**6)
    while table.ids.start < 1000:
        table.extend({name: column[table.ids.stop % 600 :][:20] for name, column in steps.items()})
"""
USER = """
import sys, stepwell
with stepwell.open(sys.argv[1], readonly=sys.argv[2] == "True") as store:
    print(len(store.tables["replay"].sample(8).ids), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """Starts a script on the older release."""
    folder = tmp_path_factory.mktemp("older")
    run("git", "archive", "-o", folder / "source.tar", "--prefix=stepwell/", FORMAT_1, cwd=ROOT)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder / "site", folder / "source.tar")
    # Without `site`, the editable install's hook is left out.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), *filter(None, sys.path)])}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return lambda *words: subprocess.Popen(
        [sys.executable, "-S", "-c", *map(str, words)], env=environment, text=True, **pipes
    )


@pytest.mark.filterwarnings("ignore:.* has reached disk=")
@pytest.mark.parametrize("source", ["atari", "camera"])
def test_a_full_store_is_upgraded_only_once_the_older_release_has_closed_it(older, tmp_path, path, source):
    steps = atari("MsPacman", 600) if source == "atari" else transitions(FILMS["camera"](601, 32, 32), "last axis")
    np.savez(tmp_path / "steps.npz", **steps)
    with older(WRITER, path, tmp_path / "steps.npz") as writer:
        assert writer.wait() == 0, writer.stderr.read()
    for readonly in (False, True):
        with older(USER, path, readonly) as user, stepwell.open(path) as store:
            assert user.stdout.readline() == "8\n", user.stderr.read()
            table = store.tables["replay"]
            assert_same(table.get(table.ids[::5]), row(steps, np.array(table.ids[::5]) % 600))
            with pytest.raises(stepwell.StepwellError, match="an older release of Stepwell has it open"):
                table.add(row(steps, 0))
            user.communicate()

    with stepwell.open(path) as store, pytest.warns(UserWarning, match="upgraded from format 1"):
        table = store.tables["replay"]
        for _ in range(3000):
            table.add(row(steps, table.ids.stop % 600))
        assert_same(table.get(table.ids[::5]), row(steps, np.array(table.ids[::5]) % 600))
        assert store.check() == [] and store.usage().disk_bytes <= 3_000_000
    assert "format version 2" in older(USER, path, True).communicate()[1]
