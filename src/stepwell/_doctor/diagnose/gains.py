"""Makes the finding that a process gains memory."""

import dataclasses
from typing import Any

from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import Case
from stepwell._doctor.diagnose.findings import Finding, show_time
from stepwell._os.sizes import show_size


def gain(case: Case, kind: str, things: str, rate: float | None = None, **more: Any) -> Finding:
    rate, trend, is_gpu = case.trend.rate if rate is None else rate, case.trend, case.gauge.startswith("gpu")
    amount = f"{show_size(trend.step)} every {show_time(trend.pause)}" if trend.steps > 1 else f"{show_size(rate)}/s"
    what = f"gains {amount} {'on the GPU ' if is_gpu else ''}{things}"
    more.setdefault("remedy", ADVICE.get(kind, ""))
    resource = "gpu_memory" if is_gpu else "memory"
    return Finding(resource, case.process.pid, str(case.process), kind, what, rate=rate, **more)


def filling(case: Case, finding: Finding, remaining: float) -> Finding:
    series = case.process.series
    held = series["gpu_live"] if finding.resource == "gpu_memory" else series["anon"] + series["shmem"] + series["file"]
    level = show_size(held[-3:].max() + remaining)
    outlook = f", and will stop at about {level} in {show_time(remaining / finding.rate)}"
    return dataclasses.replace(finding, outlook=outlook, verdict="filling", remaining=remaining)
