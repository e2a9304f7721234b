"""What the composites of every part share: temporaries, conversions, and formulas as steps."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cuda.limits import CACHE_LINE
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Operation
from ferrum_numba.fft.problem import complex_dtype, working_precision
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Placeholder
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.views import narrow


def aligned_rows(like: Placeholder, shape: Shape, dtype: DType) -> Placeholder:
    """A temporary whose long rows start on cache lines, as a half spectrum's would not."""
    each = CACHE_LINE // dtype.itemsize
    spare = -shape[-1] % each if shape[-1] > 4 * each else 0
    return narrow(
        like.temporary((*shape[:-1], shape[-1] + spare), dtype), len(shape) - 1, 0, shape[-1]
    )


def converted(x: Placeholder, dtype: DType) -> Placeholder:
    """`x`, or a temporary copy of it, in this dtype."""
    if x.dtype == dtype:
        return x
    assign(copy := x.temporary(x.shape, dtype), x)
    return copy


def in_precision(x: Placeholder, precision: DType) -> Placeholder:
    """`x`, or a copy of it, that the FFT transforms in this precision."""
    if working_precision(x.dtype) == precision:
        return x
    return converted(x, complex_dtype(precision) if x.dtype.kind == "c" else precision)


@functools.cache
def _operation(count: int) -> Operation:
    return mapping(lambda *arguments: arguments[-1], *["x"] * count, pointwise=False)


def apply(formula: Any, out: Placeholder, first: Any, *others: Any, **given: Any) -> None:
    """`formula` at each element of `out`. `given` has any further fields of `Mapped`."""
    step = Mapped(out.shape, out.dtype, formula, **given)
    call(_operation(1 + len(others)), (step,), first, out, *others)


@dataclass(frozen=True)
class _Reflected:
    dtype: DType
    cost = 2

    def __call__(self, x: Any, end: Any) -> Sequence[Any]:
        return [cast(end, self.dtype) * 2.0 - cast(x, self.dtype)]


def continue_past(end: Any, inside: Any, kind: str | None, out: Any) -> None:
    """The samples beyond an `end`, from those `inside` it: "odd", "even", or else all the same."""
    if kind == "odd":
        return apply(_Reflected(out.dtype), out, inside, end)
    assign(out, inside if kind == "even" else end)
