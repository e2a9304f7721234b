"""Windows that are on the GPU, and are scaled there, so that no call waits for their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.signal.steps import converted
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Composite, Placeholder, composite
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.views import narrow

_DOUBLE = np.dtype(np.float64)


@fuse
def _energy(w: Any) -> Any:
    return w.real * w.real + w.imag * w.imag


@fuse
def _like_ones(w: Any, total: Any, size: Any, exponent: Any) -> Any:
    return w.conjugate() * (size / abs(total)) ** exponent


def measured(window: Placeholder, scaling: str) -> tuple[Placeholder, Placeholder]:
    """The window in double precision, and its sum; for a "density", that of its squares."""
    dtype = complex_dtype(_DOUBLE) if window.dtype.kind == "c" else _DOUBLE
    terms = wide = converted(window, dtype)
    if scaling == "density":
        terms = _energy(wide, out=window.temporary(window.shape, _DOUBLE))
    return wide, reduce("sum", terms, out=window.temporary((), terms.dtype))


def _check(window: Layout, size: int, precision: DType, scaling: str | None) -> Composite:
    def steps(given: Placeholder, table: Placeholder) -> None:
        if table.size > given.size:
            assign(table, 0)
        middle = narrow(table, 0, (size - given.size) // 2, given.size)
        if scaling is None:
            return assign(middle, given)
        exponent = 0.5 if scaling == "density" else 1.0
        _like_ones(*measured(given, scaling), float(size), exponent, out=middle)

    dtype = complex_dtype(precision) if window.dtype.kind == "c" else precision
    return Composite((size + size % 2,), dtype, steps)


# The table that a kernel reads: the window in the middle of `size` samples. With a `scaling`, it is
# conjugated, and has the sum or the energy of as many ones.
WINDOW_TABLE = composite(_check, ("window",), in_place=False)
