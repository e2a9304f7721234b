"""Where and when a run was made."""

from __future__ import annotations

import datetime
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import ferrum_numba as fn
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.core.disk import installed_version
from ferrum_numba.jit.loader import host_cpu

_VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}
_DISTRIBUTIONS = (
    "numpy", "scipy", "numba", "numba-cuda", "torch", "cupy-cuda12x", "cupy-cuda13x", "jax",
    "pyfftw", "librosa", "nvidia-cufft",
)  # fmt: skip


def _commit() -> str | None:
    if shutil.which("git") is None:
        return None
    command = ["git", "-C", Path(__file__).parent, "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else []
    cores = "1 core" if thread_count() == 1 else f"{thread_count()} cores"
    vectors = [name for flag, name in _VECTORS.items() if flag in host_cpu()[1]][:1]
    return ", ".join([(models or [platform.processor()])[0], *vectors, cores])


def describe_run(uses_gpu: bool) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "ferrum-numba": fn.__version__}
    versions |= {name: found for name in _DISTRIBUTIONS if (found := installed_version(name))}
    hardware = {"cpu": _processor()}
    if uses_gpu:
        gpu = fn.cuda.Device(0)
        capped = gpu.limits.architecture < gpu.limits.capability
        hardware["cuda"] = gpu.name + (f" as sm_{gpu.limits.architecture}" if capped else "")
        versions["CUDA driver"] = "{}.{}".format(*gpu.driver.version())
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return {"date": date, "commit": _commit(), "hardware": hardware, "versions": versions}
