"""Runs the `stepwell` command."""

import subprocess
import sys

from typer.testing import CliRunner

from stepwell._cli import app

# Prints how far the command raised the peak RSS of a process that had already imported all that it needs.
_MEASURED = """
import re, sys
from pathlib import Path
from stepwell._cli import app

def run(arguments):
    app(arguments, standalone_mode=False)

def status(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

run(sys.argv[1 : sys.argv.index("then")])
Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
run(sys.argv[sys.argv.index("then") + 1 :])
print(status("VmHWM") - before)
"""


def command(*arguments):
    """In this process. Returns what it printed, and raises what it raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rss_rise(warm_up, arguments):
    words = map(str, [*warm_up, "then", *arguments])
    result = subprocess.run([sys.executable, "-c", _MEASURED, *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])
