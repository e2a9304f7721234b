"""Compiling Numba CPU kernels to object files."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from llvmlite import binding
from numba import cfunc, types
from numba.extending import intrinsic

from ferrum_numba.jit.cache import Binary
from ferrum_numba.jit.unrolling import Unroller

_unroller = Unroller(intrinsic, binding.get_process_triple())
unrolled, step = _unroller.unrolled, _unroller.step


def compile_object(kernel: Callable[..., None]) -> Binary:
    """Compile a function of int64 arguments. It must not allocate, raise or touch Python."""
    arguments = [types.int64] * len(inspect.signature(kernel).parameters)
    compiled = cfunc(types.void(*arguments), error_model="numpy")(kernel)
    _, _, (object_code, _) = compiled._library.serialize_using_object_code()
    return Binary(compiled.native_name, object_code)
