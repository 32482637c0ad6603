"""Runs a script as its user would, in a process of its own with few descriptors."""

import json
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
DESCRIPTORS = 64


def command(script, *args):
    limited = ["sh", "-c", f'ulimit -n {DESCRIPTORS} && exec "$@"', "sh"]
    return [*limited, sys.executable, str(EXAMPLES / script), *map(str, args)]


def run(script, *args):
    """The timeout is only for a hang."""
    result = subprocess.run(command(script, *args), capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    # An error in a destructor is printed, and leaves the exit code alone.
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


def summary(output):
    return json.loads(output.splitlines()[-1])
