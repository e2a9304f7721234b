"""What a new process waits for."""

from __future__ import annotations

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.rows import Group

STARTUP = Group("startup", "Starting up")
_WARM_PROCESSES = 3


@functools.cache
def _processes(device: str) -> list[dict[str, float]]:
    """The timings of one process with an empty cache, then of several that reuse its cache."""
    command = [sys.executable, "-m", "benchmarks.first_calls", device]
    with tempfile.TemporaryDirectory() as cache:
        options = {
            "env": os.environ | {"FERRUM_CACHE_DIR": cache},
            "cwd": Path(__file__).parents[1],
        }
        return [
            json.loads(subprocess.check_output(command, **options))
            for _ in range(1 + _WARM_PROCESSES)
        ]


class Wait(NamedTuple):
    """A first FFT counts all that follows the import, the start of CUDA included."""

    case: str
    device: str
    stage: str
    warm: bool
    must_seconds: float
    group: Group = STARTUP

    @property
    def name(self) -> str:
        return f"{self.group.name}/{self.case}"

    def measure(self) -> dict[str, Any]:
        cold, *warm = _processes(self.device)
        runs = warm if self.warm else [cold]
        record = {"seconds": statistics.median(run[self.stage] for run in runs)}
        if (self.device, self.stage) == ("cuda", "first"):
            record["cuda_start_seconds"] = statistics.median(run["first_upload"] for run in runs)
        return record | {"must_seconds": self.must_seconds}


WAITS = (
    Wait("cpu/import", "cpu", "import", True, 0.6),
    Wait("cpu/first-fft-empty-cache", "cpu", "first", False, 4.0),
    Wait("cpu/first-fft-warm-cache", "cpu", "first", True, 1.0),
    Wait("gpu/first-fft-empty-cache", "cuda", "first", False, 4.0),
    Wait("gpu/first-fft-warm-cache", "cuda", "first", True, 1.0),
    Wait("gpu/one-more-length", "cuda", "another", False, 1.0),
)
