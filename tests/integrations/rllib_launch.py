"""Starts the runs of `rllib_runs` in one confined process, since starting Ray is slow."""

import subprocess
import sys
from pathlib import Path


def launch(local_ray, folder, names):
    """Returns the names of those that passed, and what the process wrote to stderr."""
    command = [*local_ray.prefix, sys.executable, "-m", "integrations.rllib_runs", *names]
    env = local_ray.env | {"PYTHONPATH": str(Path(__file__).parents[1])}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return [name for name in names if f"passed {name}\n" in result.stdout], result.stderr
