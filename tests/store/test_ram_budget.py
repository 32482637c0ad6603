"""A store raises its process's RSS by at most `ram`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from store.ram_loads import LOADS
from support import STRESS
from support.films import FILMS
from support.steps import atari

import stepwell


def measure(tmp_path, steps, ram, alpha=None, batch=32):
    np.savez(tmp_path / "steps.npz", **steps)
    arguments = (Path(__file__).with_name("ram_user.py"), tmp_path / "store", tmp_path / "steps.npz", ram, batch)
    result = json.loads(subprocess.check_output([sys.executable, *map(str, arguments), json.dumps(alpha)]))
    for file in (tmp_path / "store").iterdir():
        file.unlink()
    print(f"ram={ram:,}: {result}")
    assert 0 < result["claimed"] <= ram
    return result


@pytest.mark.parametrize(
    ("source", "ram"), [("noise", 5_000_000), ("noise", 40_000_000), ("atari", 12_000_000), ("vectors", 16_000_000)]
)
def test_twenty_times_ram_is_written_and_sampled_inside_it(tmp_path, source, ram):
    random = np.random.default_rng(0)
    steps = {
        "noise": lambda: {"obs": random.integers(0, 256, (500, 84, 84), np.uint8)},
        "atari": lambda: atari("Enduro", 600),
        "vectors": lambda: {"obs": random.random((20_000, 17), np.float32)},
    }[source]()
    assert 0 < measure(tmp_path, steps, ram)["rise"] <= ram


@pytest.mark.parametrize(
    ("film", "side", "ram"), [("camera", 400, 16_000_000), ("palette", 100, 8_000_000), ("tiles", 200, 8_000_000)]
)
def test_each_codec_works_inside_ram(tmp_path, film, side, ram):
    frames = FILMS[film](50, side, side)
    # Beside `ram`, there are the two batches that the script holds.
    assert 0 < measure(tmp_path, {"obs": frames}, ram, batch=2)["rise"] <= ram + 4 * frames[0].nbytes


def test_priorities_stay_inside_ram_at_any_length(tmp_path):
    """The long form has 100 million steps."""
    result = measure(tmp_path, {"obs": np.arange(100_000, dtype=np.uint8)}, 220_000_000 if STRESS else 10_000_000, 0.6)
    assert result["steps"] > (100_000_000 if STRESS else 4_000_000)
    assert 0 < result["rise"] <= (220_000_000 if STRESS else 10_000_000)


def test_a_step_too_large_for_ram_is_refused_with_the_minimum(path):
    step = {"obs": np.zeros(2_000_000, np.uint8)}
    with stepwell.open(path, ram="4MB") as store, pytest.raises(ValueError, match="The minimum is ram=") as caught:
        store.table("replay").add(step)
    with stepwell.open(path, ram=str(caught.value).split("'")[-2]) as store:
        assert store.table("replay").add(step) == 0


@pytest.mark.parametrize("load", [load.__name__ for load in LOADS])
def test_threads_streams_inputs_and_churn_stay_inside_ram(load):
    ram = 40_000_000 if "large_frames" in load else 20_000_000
    rise = int(subprocess.check_output([sys.executable, Path(__file__).with_name("ram_loads.py"), load, str(ram)]))
    print(f"ram={ram:,}: {rise:,}")
    assert rise <= ram
