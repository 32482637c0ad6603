import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from integrations.sheeprl_runs import RUNS
from integrations.sheeprl_steps import assert_equal, sample, steps
from lightning import Fabric
from sheeprl import data as stock
from sheeprl.utils.callback import CheckpointCallback
from support import STRESS

import stepwell
from stepwell.integrations import sheeprl as ours

pytestmark = pytest.mark.filterwarnings("ignore:Skipping the episodes")
TRAINED = list(RUNS) if STRESS else ["sac", "dreamer_v2", "dreamer_v3"]


def make(module, name, /, folder=None, **options):
    options |= {"memmap": folder is not None, "memmap_dir": folder}
    return (
        module.EpisodeBuffer(90, 3, 2, **options)
        if name == "EpisodeBuffer"
        else getattr(module, name)(30, 2, seed=1, **options)
    )


def checkpoint(buffer, folder, mode="reference"):
    """Returns the path of the buffer's file."""
    state = {}
    callback = CheckpointCallback(memmap_buffer=mode)
    callback.on_checkpoint_coupled(Fabric(accelerator="cpu"), f"{folder}/checkpoint/ckpt_1_0.ckpt", state, buffer)
    return Path(next(iter(state["rb"])))


def load(path):
    return torch.load(path, weights_only=False)


def assert_same_draws(buffer, model):
    for _ in range(20):
        assert_equal(sample(buffer), sample(model))


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize("mode", ["reference", "copy", "temporary"])
def test_a_checkpoint_resumes_as_sheeprls_does(tmp_path, name, mode):
    rng, folder = np.random.default_rng(0), None if mode == "temporary" else tmp_path / "memmap"
    model, buffer, first, later = make(stock, name), make(ours, name, folder), steps(rng, 70, 2), steps(rng, 9, 2)
    model.add(first), buffer.add(first)
    wanted, path = (
        checkpoint(model, tmp_path / "stock"),
        checkpoint(buffer, tmp_path, "copy" if mode == "copy" else "reference"),
    )
    assert_same_draws(buffer, model)
    assert (path.stat().st_size < 5_000) == (mode == "reference")
    del buffer
    if mode == "copy":
        shutil.rmtree(folder)
    fresh, resumed, model = make(ours, name, folder), load(path), load(wanted)
    resumed.add(later), model.add(later)
    assert_same_draws(resumed, model)
    assert len(resumed) == len(model)
    with pytest.raises(stepwell.StepwellError, match="has been added"):
        fresh.sample(1)


def test_a_reference_has_the_steps_added_since_and_ends_the_episode_there(tmp_path):
    buffer, data = make(ours, "SequentialReplayBuffer", tmp_path), steps(np.random.default_rng(0), 12, 2, ends=0)
    buffer.add({key: array[:7] for key, array in data.items()})
    path = checkpoint(buffer, tmp_path)
    buffer.add({key: array[7:] for key, array in data.items()})
    del buffer
    data["truncated"][-1] = True
    assert_equal({key: array[:12] for key, array in load(path).to_tensor().items()}, data)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("runs"), Path(__file__).with_name("sheeprl_runs.py")
    job = subprocess.run([sys.executable, script, *TRAINED], cwd=folder, capture_output=True, text=True, timeout=1800)
    assert job.returncode == 0, job.stderr
    assert "Traceback" not in job.stderr
    return folder, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("name", TRAINED)
def test_training_and_resuming_give_sheeprls_models_bit_for_bit(runs, name):
    result = runs[1][name]
    for got, wanted in zip(result["ours"], result["stock"], strict=True):
        assert got["class"] == wanted["class"].replace("sheeprl.data.buffers", "stepwell.integrations.sheeprl")
        assert (got["models"], got["added"]) == (wanted["models"], wanted["added"])
    assert result["ours"][0]["models"] != result["ours"][1]["models"]


def test_a_resumed_run_leaves_only_the_table_that_its_checkpoints_name(runs):
    for run, count in [("ours_sac", 1), ("ours_sac_resumed", 0)]:
        (path,) = runs[0].glob(f"**/{run}/**/buffers.stepwell")
        with stepwell.open(path, readonly=True) as store:
            assert (len(store.tables), store.check()) == (count, [])
