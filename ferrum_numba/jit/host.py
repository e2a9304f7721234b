"""Compiling Numba CPU kernels to object files."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import binding
from numba import cfunc, types
from numba.extending import intrinsic, register_jitable

from ferrum_numba.jit.cache import Binary
from ferrum_numba.jit.unrolling import Unroller

F = TypeVar("F", bound=Callable[..., Any])

_unroller = Unroller(intrinsic, binding.get_process_triple())
unrolled, step = _unroller.unrolled, _unroller.step


def jitable(function: F) -> F:
    """`register_jitable`, keeping the function's type for mypy."""
    return register_jitable(function)


def compile_object(kernel: Callable[..., None]) -> Binary:
    """Compile a function of int64 arguments. It must not allocate, raise or touch Python."""
    arguments = [types.int64] * len(inspect.signature(kernel).parameters)
    compiled = cfunc(types.void(*arguments), error_model="numpy")(kernel)
    _, _, (object_code, _) = compiled._library.serialize_using_object_code()
    return Binary(compiled.native_name, object_code)
