"""These need the real LeRobot, which `make lerobot` installs."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile

import pytest

if importlib.util.find_spec("lerobot") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    # Hugging Face's libraries read these when they are imported.
    _home = tempfile.TemporaryDirectory()
    os.environ.update(HF_HOME=_home.name, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture(scope="session")
def train():
    """Runs three steps of a small ACT, and gives their losses."""

    def run(command, root, output, *more):
        policy = "type=act device=cpu push_to_hub=false pretrained_backbone_weights=null chunk_size=5 n_action_steps=5"
        policy += " dim_model=32 n_heads=2 dim_feedforward=32 n_encoder_layers=1 n_vae_encoder_layers=1"
        options = [f"--policy.{option}" for option in policy.split()]
        options += ["--steps=3", "--batch_size=4", "--log_freq=1", "--save_checkpoint=false", "--trackio.enable=false"]
        options += ["--dataset.repo_id=local/demos", f"--dataset.root={root}", f"--output_dir={output}", *more]
        result = subprocess.run([sys.executable, "-m", *command, *options], capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr[-4000:]
        return [float(loss) for loss in re.findall(r" loss:(\S+)", result.stdout + result.stderr)]

    return run
