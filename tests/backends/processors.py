"""Running a module's checks as on a processor with narrower vectors."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.jit.loader import host_cpu

needs_mprotect = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

_PROCESSORS = {32: ("haswell", "avx avx2 fma"), 16: ("generic", "")}


def check_at_width(module, width):
    """The module prints the bytes of the vectors that it ran with."""
    name, features = _PROCESSORS[width]
    if platform.machine() != "x86_64":
        pytest.skip("names x86 processors")
    if not set(features.split()) <= host_cpu()[1] or vector_bytes() == width:
        pytest.skip("this processor is no wider")
    flags = ",".join(f"+{feature}" for feature in features.split())
    printed = subprocess.check_output(
        [sys.executable, "-m", module],
        env=os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": flags},
        cwd=Path(fn.__file__).parents[1],
    )
    assert int(printed) == width
