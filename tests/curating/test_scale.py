"""The indexes keep to `ram`. At full length there are a million labelled episodes and 50 million steps."""

import subprocess
import sys
from pathlib import Path

from support import STRESS


def test_many_labelled_episodes_of_many_streams_stay_inside_ram(path):
    turns, ram = (5000, 128_000_000) if STRESS else (60, 48_000_000)
    rise = int(
        subprocess.check_output([sys.executable, Path(__file__).with_name("crowd.py"), path, str(turns), str(ram)])
    )
    print(f"ram={ram:,}: {rise:,}")
    assert rise <= ram
