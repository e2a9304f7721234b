"""What a transform inside `@njit` compiles to: a native lookup, with Python behind it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numba import objmode, types
from numba.core.errors import TypingError
from numba.np.numpy_support import as_dtype
from numpy.exceptions import AxisError

from ferrum_numba.backends.cpu.linking import ProgramRunner
from ferrum_numba.backends.cpu.native_cache import native_cache
from ferrum_numba.backends.cpu.native_lookup import (
    Key,
    acquire,
    hash_of,
    remember_table,
    run_and_release,
)
from ferrum_numba.core.dispatch import Operand, make_task
from ferrum_numba.core.reusable import Request
from ferrum_numba.fft.cpu.njit import TRANSFORMS
from ferrum_numba.fft.cpu.planner import plan_on_cpu
from ferrum_numba.fft.problem import TRANSFORM, complex_dtype, working_precision
from ferrum_numba.fft.real_transforms import irfft
from ferrum_numba.jit.host import jitable

_ERRORS = (AxisError, ValueError, TypeError)


def find_plan(hashed: int, key: Key, x: Any, arguments: tuple[Any, ...]) -> tuple[int, int, str]:
    """The table's address and a record; or 0, the number of an error in `_ERRORS`, and its text.

    Errors are handed back so that compiled code raises them itself, and can catch them.
    """
    try:
        request = Request.made_by(TRANSFORMS[key[0]], x, *arguments)
        task = make_task(TRANSFORM, request.options, [Operand.of(x)])
    except _ERRORS as error:
        return 0, [isinstance(error, kind) for kind in _ERRORS].index(True), str(error)
    program, scratch_bytes = None, 0
    if task.result.size:
        plan = plan_on_cpu(replace(task, problem=replace(task.problem, workers=1)))
        runner, scratch_bytes = plan.load(), plan.scratch_bytes
        assert isinstance(runner, ProgramRunner)
        program = runner.program
    record = native_cache.add(hashed, key, task.result.shape, program, scratch_bytes)
    return native_cache.address, record, ""


@jitable
def _ask_python(key: Key, x: Any, arguments: tuple[Any, ...]) -> int:
    hashed = hash_of(key)
    with objmode(table="int64", answer="int64", message="unicode_type"):
        table, answer, message = find_plan(hashed, key, x, arguments)
    if table:
        remember_table(table)
        return answer
    if answer == 0:
        raise AxisError(message)
    if answer == 1:
        raise ValueError(message)
    raise TypeError(message)


@jitable
def _optional_words(number: int | None) -> tuple[Any, Any]:
    if number is None:
        return np.int64(0), np.int64(0)
    return np.int64(1), np.int64(number)


@jitable
def _norm_word(norm: str | None) -> int:
    if norm is None:
        return 0
    return 0 if norm == "backward" else 1 if norm == "ortho" else 2 if norm == "forward" else 3


def _require(name: str, given: Any, wanted: type, text: str, optional: bool = True) -> None:
    """An argument that was left out arrives as its default or as `Omitted`."""
    if not isinstance(given, types.Type) or isinstance(given, types.Omitted):
        return
    if optional and isinstance(given, types.NoneType | types.Optional):
        given = getattr(given, "type", None)
    if given is not None and not isinstance(types.unliteral(given), wanted):
        raise TypingError(f"{name} must be {text} inside @njit, got {given}")


def implementation(
    number: int, x: Any, n: Any, axis: Any, norm: Any, workers: Any
) -> Callable[..., Any]:
    """The function that Numba compiles for `TRANSFORMS[number]` and these argument types."""
    if not (isinstance(x, types.Array) and isinstance(x.dtype, types.Number | types.Boolean)):
        raise TypingError(f"x must be a NumPy array of numbers inside @njit, got {x}")
    _require("n", n, types.Integer, "an integer or None")
    _require("axis", axis, types.Integer, "an integer", optional=False)
    _require("norm", norm, types.UnicodeType, "a string or None")
    _require("workers", workers, types.Integer, "an integer or None")
    dtype = as_dtype(x.dtype)
    precision, dtype_number = working_precision(dtype), dtype.num
    result = (precision if TRANSFORMS[number] is irfft else complex_dtype(precision)).type
    norm_word: Callable[[Any], int] = _norm_word
    if isinstance(norm, types.StringLiteral):  # comparing strings takes seconds to compile
        known = _norm_word(norm.literal_value)
        norm_word = jitable(lambda norm: known)

    def transform(
        x: Any, n: Any = None, axis: Any = -1, norm: Any = None, overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:  # fmt: skip
        options = (
            np.int64(number),
            np.int64(dtype_number),
            np.int64(axis),
            np.int64(norm_word(norm)),
        )
        key = options + _optional_words(n) + _optional_words(workers) + x.shape + x.strides
        record = acquire(key)
        if not record:
            record = _ask_python(key, x, (n, axis, norm, False, workers))
        return run_and_release(record, x, result)

    return transform
