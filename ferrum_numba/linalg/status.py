"""How a kernel tells of a matrix that it could not factor: a byte for each, read afterwards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ferrum_numba.blas.measures import MEASURE_AXES
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.explain import is_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.windows import in_numpy

STATUS = np.dtype(np.int8)


def status_layout(batch: tuple[int, ...]) -> Layout:
    """Zero stands for success."""
    return Layout.contiguous(batch, STATUS)


def _failures(status: Any) -> np.ndarray[Any, Any] | None:
    """On the host, unless all is well. It waits for a GPU."""
    if is_explaining():
        return None
    flags = status if type(status) is np.ndarray else in_numpy(status)
    return flags if np.count_nonzero(flags) else None


def failure(status: Any, message: str) -> str | None:
    """`message` with the first batch index that failed, if any did."""
    if (flags := _failures(status)) is None:
        return None
    if not flags.ndim:
        return message
    index = tuple(map(int, np.unravel_index(np.argmax(flags != 0), flags.shape)))
    count = np.count_nonzero(flags)
    others = f" and {count - 1} more" if count > 1 else ""
    return f"{message} at batch index {index if len(index) > 1 else index[0]}{others}"


def raise_if_failed(status: Any, message: str) -> None:
    if found := failure(status, message):
        raise LinAlgError(found)


def with_finite_checks(problem: Composite, has_status: bool, *positions: int) -> Composite:
    """SciPy's `check_finite` of these inputs, in a last result that one wait reads.

    It has a byte for each of them, and then the problem's status, which it replaces.
    """

    def steps(*operands: Any) -> None:
        *others, report = operands
        for place, position in enumerate(positions):
            flag = report._view((), (), place)
            call(MEASURE_AXES, ("not finite", None, False), operands[position], flag)
        if status:
            problem.steps(*others, report._view(status.shape, status.strides, len(positions)))
        elif math.prod(problem.shape):
            problem.steps(*others)

    results = list(problem.other_results)
    status = results.pop() if has_status else None
    report = status_layout((len(positions) + (status.size if status else 0),))
    return replace(problem, steps=steps, other_results=(*results, report))


def require_finite(report: Any, names: Sequence[str]) -> Any:
    """The rest of the report, on the host, if a matrix has failed; else None."""
    flags = _failures(report)
    if flags is None:
        return None
    for name in compress(names, flags):
        raise ValueError(f"{name} must not contain infs or NaNs, unless check_finite is False")
    return flags[len(names) :]
