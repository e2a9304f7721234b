"""The analytic signal, following `scipy.signal`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Table, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.fft.problem import FILTER, complex_dtype, working_precision
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.steps import apply
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Placeholder, plan_steps
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.views import narrow

_GAIN = np.dtype(np.int8)  # keeps the table of a long line small


@dataclass(frozen=True)
class _Analytic:
    shape: Shape
    dtype: DType
    batch_axes: tuple[int, ...]
    axis: int


def _check(x: Layout, n: int | None, axis: int) -> _Analytic:
    if x.dtype.kind == "c":
        raise ValueError(f"x must be real, got dtype {x.dtype}; pass x.real")
    axis = normalize_axis_index(axis, x.ndim)
    n = x.shape[axis] if n is None else n
    if n <= 0:
        raise ValueError(f"N must be positive, got {n}")
    others = tuple(a for a in range(x.ndim) if a != axis)
    return _Analytic(
        replaced(x.shape, axis, n), complex_dtype(working_precision(x.dtype)), others, axis
    )


def _gains(n: int) -> np.ndarray[Any, Any]:
    gains = np.zeros(n, _GAIN)
    gains[: n // 2 + 1] = 1
    gains[1 : (n + 1) // 2] = 2
    return gains


def _quarter_turns(n: int, dtype: DType) -> np.ndarray[Any, Any]:
    return (_gains(n)[: n // 2 + 1] - 1) * dtype.type(-1j)


def _as_one_filter(axis: int, x: Placeholder, out: Placeholder) -> None:
    n = out.shape[axis]
    gains = x.constant(Table(_gains, (n,)), replaced((1,) * x.ndim, axis, n), _GAIN)
    call(FILTER, ((axis,), False, None, (n,)), x, out, gains)


@dataclass(frozen=True)
class _Paired:
    cost = 2

    def __call__(self, real: Value, imag: Value) -> Sequence[Complex]:
        return [Complex(real.astype(imag.dtype), imag)]


def _by_real_transforms(axis: int, x: Placeholder, out: Placeholder) -> None:
    """Half the arithmetic for one more pass, which pays on the CPU."""
    n, imag = out.shape[axis], out.temporary(out.shape, real_dtype(out.dtype))
    bins = replaced((1,) * x.ndim, axis, n // 2 + 1)
    turns = x.constant(Table(_quarter_turns, (n, out.dtype)), bins, out.dtype)
    call(FILTER, ((axis,), True, None, (n,)), x, imag, turns)
    known = min(n, x.shape[axis])
    apply(_Paired(), *(narrow(each, axis, 0, known) for each in (out, x, imag)))
    if known < n:
        xp.multiply(
            narrow(imag, axis, known, n - known), 1j, out=narrow(out, axis, known, n - known)
        )


def _plan(task: Task[_Analytic]) -> Plan:
    steps = _by_real_transforms if task.device.type == "cpu" else _as_one_filter
    return plan_steps(task, partial(steps, task.problem.axis))


_HILBERT = Operation("hilbert", _check)
registry.implement(_HILBERT, cpu=_plan, cuda=_plan)


def hilbert(x: Any, N: int | None = None, axis: int = -1, *, out: Any = None) -> Any:
    """The analytic signal: real `x`, cropped or padded to `N`, plus i times its Hilbert transform.

    >>> hilbert(np.array([1.0, 0.0, -1.0, 0.0]))
    array([ 1.+0.j,  0.+1.j, -1.+0.j,  0.-1.j])
    """
    return call(_HILBERT, (None if N is None else index(N), index(axis)), x, out)
