"""How the processes of a job ended."""

import re
from typing import NamedTuple

from stepwell._doctor.record.process import Process

_PATTERNS = {
    "descriptors": r"Too many open files|\[Errno 24\]|items of ancdata",
    "tasks": r"can't start new thread|^BlockingIOError.*Resource temporarily unavailable",
    "space": r"No space left on device|Disk quota exceeded",
    "gpu": r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|RESOURCE_EXHAUSTED.*GPU",
    "memory": r"(?<!Of)MemoryError|[Cc]an(no|')t allocate memory|bad_alloc|running low on memory|RayOutOfMemory",
    "peer": r"BrokenPipeError|EOFError|ConnectionResetError|BrokenProcessPool|exited unexpectedly|is killed by signal",
}


class Death(NamedTuple):
    victim: Process
    error: str

    def __str__(self) -> str:
        return f"{self.victim} died of {self.error}"


def showing(symptom: str, processes: list[Process]) -> list[Death]:
    """Who died of such an error, the earliest first."""
    deaths = []
    for process in sorted(processes, key=lambda each: each.last_words.get("time", 0)):
        for error in process.last_words.get("errors", []):
            if match := re.search(_PATTERNS[symptom], f"{' '.join(error['kinds'])}: {error['text']}"):
                line = next((line.strip() for line in error["text"].splitlines() if match[0] in line), "")
                deaths.append(Death(process, error["kinds"][0] + (f" ({line[:120]})" if line else "")))
                break
    return deaths


def last_site(process: Process) -> str | None:
    return next((error["site"] for error in process.last_words.get("errors", []) if error["site"]), None)
