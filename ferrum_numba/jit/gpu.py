"""Compiling `@cuda.jit` kernels to PTX and cubins. No GPU is needed."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest import mock

import numpy as np
from numba import cuda
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda.compiler import _compile_pyfunc_with_fixup
from numba.cuda.cudadrv.nvvm import NVVM
from numba.cuda.extending import intrinsic

from ferrum_numba.jit.unrolling import Unroller, numba_type

F = TypeVar("F", bound=Callable[..., Any])

_TRIPLE = "nvptx64-nvidia-cuda"
_unroller = Unroller(intrinsic, _TRIPLE)
unrolled, step = _unroller.unrolled, _unroller.step
_HOPPER_ONLY = ("wgmma.", "setmaxnreg.")
_SIGNED_MAXIMUM = re.compile(r"^\s*max\.s32\s+([^,]+),([^,]+),([^;]+);", re.MULTILINE)
_BY_UNSIGNED_MAXIMUM = (
    r"{.reg .b32 biased<2>; xor.b32 biased0, \2, 0x80000000; xor.b32 biased1, \3, 0x80000000; "
    r"max.u32 biased0, biased0, biased1; xor.b32 \1, biased0, 0x80000000;}"
)

__all__ = [
    "assemble",
    "cuda",
    "cuda_jit",
    "linker_of",
    "ptx_of",
    "start_ptx",
    "step",
    "unrolled",
    "with_first_parameter",
]


def cuda_jit(function: F) -> F:
    """`numba.cuda.jit`, keeping the function's type for mypy."""
    return cuda.jit(function)


def _lowered(
    kernel: Any, types: tuple[Any, ...], architecture: int, name: str, **options: Any
) -> Callable[[], str]:
    """`cuda.compile_ptx` in two halves. The second is NVVM's, and needs neither lock nor GIL."""
    capability = divmod(architecture, 10)
    # A call to a device function asks for the current GPU, even under compile_ptx.
    target = SimpleNamespace(compute_capability=capability)
    with (
        global_compiler_lock,
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=target),
    ):
        library, _ = _compile_pyfunc_with_fixup(
            kernel, types, device=False, abi="numba", cc=capability, **options
        )
        _ = library.llvm_strs  # printed now, since other kernels share some of its modules

    def finish() -> str:
        (text,) = library.get_asm_strs(cc=capability)
        (mangled,) = re.findall(r"\.entry\s+([^\s(]+)", text)
        return str(text).replace(mangled, name)

    return finish


def ptx_of(
    kernel: Any, types: tuple[Any, ...], architecture: int, name: str, **options: Any
) -> str:
    """For Numba's `types` and with its options. `name` replaces the mangled one."""
    return _lowered(kernel, types, architecture, name, **options)()


def start_ptx(
    kernel: Any, signature: tuple[Any, ...], architecture: int, threads: int, blocks_per_sm: int
) -> Callable[[], str]:
    """Any thread may finish it. `signature` has a dtype, or a tuple of them, for each parameter."""
    types, bounds = tuple(map(numba_type, signature)), (threads, blocks_per_sm)
    translate = _lowered(kernel, types, architecture, kernel.__name__, launch_bounds=bounds)

    def finish() -> str:
        ptx = translate()
        if architecture < 90:  # no launch starts early there
            return re.sub(r"griddepcontrol\.\w+;", "", ptx)
        if any(opcode in ptx for opcode in _HOPPER_ONLY):
            return re.sub(r"\.target sm_90\b", ".target sm_90a", ptx)
        return ptx

    return finish


def with_first_parameter(ptx: str, name: str, nbytes: int) -> str:
    """Add bytes passed by value: CUDA C's `__grid_constant__`, which Numba lacks."""
    return re.sub(r"\.entry\s+[^\s(]+\(", rf"\g<0>.param .align 64 .b8 {name}[{nbytes}],", ptx)


def _as_nvvm_module(ptx: str) -> str:
    """A module with nothing in it but this assembly."""
    _, _, body = ptx.partition(".address_size 64")
    quoted = body.replace("\\", "\\5C").replace('"', "\\22").replace("\n", "\\0A")
    return (
        f'target triple = "{_TRIPLE}"\ntarget datalayout = "{NVVM().data_layout}"\n'
        f'module asm "{quoted}"\n!nvvmir.version = !{{!0}}\n!0 = !{{i32 2, i32 0}}\n'
    )


def linker_of(ptx: str, capability: int, **options: Any) -> Any:
    """The cuda-core `Linker` that assembles a kernel.

    It takes PTX for one part of a program, in which ptxas ignores `setmaxnreg`. Only link-time
    optimisation assembles a whole program, so such a kernel goes in as NVVM IR.
    """
    from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions

    options["arch"] = f"sm_{capability}{'a' * (f'.target sm_{capability}a' in ptx)}"
    if "setmaxnreg." not in ptx:
        return Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(**options))
    whole = ProgramOptions(arch=options["arch"], link_time_optimization=True)
    code = Program(_as_nvvm_module(ptx), "nvvm", whole).compile("ltoir")
    return Linker(code, options=LinkerOptions(link_time_optimization=True, **options))


def compares_in_a_clamp(cubin: bytes) -> bool:
    """Whether there is a `VIMNMX.RELU` that also sets a predicate, which is a fault of ptxas.

    For sm_90 and sm_100, CUDA 13 makes one of `max(min(a, b), 0)` and a test of whether that
    equals `a` or `b`. But its predicate is `a <= b`.
    """
    low, high = np.frombuffer(cubin, np.uint64, len(cubin) // 16 * 2).reshape(-1, 2).T
    opcode, is_relu, predicates = low & 0x1FF, high >> 12 & 1, high >> 17 & 0x3F
    return bool(np.any((opcode == 0x48) & (is_relu == 1) & (predicates != 0x3F)))


def assemble(ptx: str, capability: int, **options: Any) -> bytes:
    """A cubin, which a driver older than the compiler can load although it cannot read the PTX."""
    cubin = bytes(linker_of(ptx, capability, **options).link("cubin").code)
    if compares_in_a_clamp(cubin):
        unsigned = _SIGNED_MAXIMUM.sub(_BY_UNSIGNED_MAXIMUM, ptx)
        cubin = bytes(linker_of(unsigned, capability, **options).link("cubin").code)
    return cubin
