"""Building kernels ahead of time: users' own, and the library's for a recorded program."""

from ferrum_numba.core.recording import record
from ferrum_numba.forge.builder import KernelBuilder
from ferrum_numba.forge.compiling import CompileError
from ferrum_numba.forge.kernels import Kernel, Kernels, load
from ferrum_numba.forge.precompiling import precompile

__all__ = ["CompileError", "Kernel", "KernelBuilder", "Kernels", "load", "precompile", "record"]
