"""Compiling `@cuda.jit` kernels to PTX and cubins. No GPU is needed."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest import mock

from numba import cuda
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda.extending import intrinsic

from ferrum_numba.jit.unrolling import Unroller, numba_type

F = TypeVar("F", bound=Callable[..., Any])

_unroller = Unroller(intrinsic, "nvptx64-nvidia-cuda")
unrolled, step = _unroller.unrolled, _unroller.step

__all__ = ["assemble", "compile_ptx", "cuda", "cuda_jit", "step", "unrolled"]


def cuda_jit(function: F) -> F:
    """`numba.cuda.jit`, keeping the function's type for mypy."""
    return cuda.jit(function)


def compile_ptx(
    kernel: Any, signature: tuple[Any, ...], architecture: int, threads: int, blocks_per_sm: int
) -> str:
    """`signature` holds a dtype, or a (named) tuple of them, for each parameter."""
    capability = divmod(architecture, 10)
    # A call to a device function asks for the current GPU, even under compile_ptx.
    target = SimpleNamespace(compute_capability=capability)
    with (
        global_compiler_lock,
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=target),
    ):
        text, _ = cuda.compile_ptx(
            kernel,
            tuple(map(numba_type, signature)),
            cc=capability,
            launch_bounds=(threads, blocks_per_sm),
        )
    (mangled,) = re.findall(r"\.entry\s+([^\s(]+)", text)
    return str(text).replace(mangled, kernel.__name__)  # the name that profilers show


def assemble(ptx: str, capability: int) -> bytes:
    """A cubin, which a driver older than the compiler can load although it cannot read the PTX."""
    from cuda.core import Program, ProgramOptions

    return bytes(Program(ptx, "ptx", ProgramOptions(arch=f"sm_{capability}")).compile("cubin").code)
