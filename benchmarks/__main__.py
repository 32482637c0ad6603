"""Runs the benchmarks, or those named, and prints a Markdown table."""

import argparse
import logging
import subprocess
import sys

import psutil

from benchmarks import (
    adding,
    checkpoints,
    cold,
    curating,
    doctor,
    doctor_bursts,
    hindsight,
    million,
    pixels,
    recording,
    rllib_pong,
    sampling,
    sb3_pong,
    sharded,
    sizes,
    tianshou_pong,
    vector_env,
    windows,
)
from benchmarks.measure import keep_freed_pages

SECTIONS = {
    "sizes": sizes.run,
    "scene-sizes": sizes.all_scenes,
    "games": pixels.games,
    "past-ram": pixels.games_past_ram,
    "scenes": pixels.all_scenes,
    "million": million.run,
    "cold": cold.run,
    "vectors": sampling.vectors,
    "tables": sampling.tables,
    "priorities": windows.priorities,
    "sequences": windows.sequences,
    "goals": curating.goals,
    "views": curating.views,
    "epochs": curating.epochs,
    "adding": adding.single,
    "camera": adding.camera,
    "spellings": adding.spellings,
    "batches": adding.batched,
    "widths": adding.wide_batches,
    "processes": adding.processes,
    "checkpoints": checkpoints.flushes,
    "reopening": checkpoints.reopening,
    "cartpoles": vector_env.cartpoles,
    "pongs": vector_env.pongs,
    "recording": recording.run,
    "sb3": sb3_pong.run,
    "hindsight": hindsight.run,
    "tianshou": tianshou_pong.run,
    "rllib": rllib_pong.run,
    "doctor": doctor.run,
    "doctor-bursts": doctor_bursts.run,
    "sharded": sharded.run,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
names = parser.parse_args().sections or list(SECTIONS)
if unknown := set(names) - SECTIONS.keys():
    parser.error(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
logging.getLogger("torchrl").setLevel(logging.WARNING)

if len(names) == 1:
    keep_freed_pages()
    before = psutil.cpu_times()
    rows = list(SECTIONS[names[0]]())
    after = psutil.cpu_times()
    print(f"  the hypervisor took {(after.steal - before.steal) / (sum(after) - sum(before)):.1%} of the cores' time")
    print(*rows, sep="\n")
else:
    # Each section gets a fresh process, so that none inherits another's heap.
    table = ["| Work | Stepwell | Against | Result | Target | Met |", "|---|---|---|---|---|---|"]
    for name in names:
        print(name, flush=True)
        output = subprocess.run(
            [sys.executable, "-m", "benchmarks", name], stdout=subprocess.PIPE, text=True, check=True
        )
        table += [line for line in output.stdout.splitlines() if line.startswith("|")]
        print(output.stdout, end="", flush=True)
    print(*table, sep="\n")
