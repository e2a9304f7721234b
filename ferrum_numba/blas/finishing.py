"""What happens to a sum of products on its way to memory, on either back end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.complex import Complex

if TYPE_CHECKING:
    from ferrum_numba.jit.tracing import Graph

FACTORS = ("scale_a", "scale_b", "alpha")

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: 0.5 * x * math.erfc(-math.sqrt(0.5) * x),  # 1 + erf would cancel below zero
    "gelu_tanh": lambda x: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def converted(number: Any, dtype: DType) -> Any:
    """A staged Value or Complex in the precision of `dtype`, and a Complex if that is complex."""
    if not isinstance(number, Complex):
        real = number.astype(real_dtype(dtype))
        return Complex(real) if dtype.kind == "c" else real
    parts = number.real, number.imag
    return Complex(*(x if isinstance(x, float) else x.astype(real_dtype(dtype)) for x in parts))


@dataclass(frozen=True)
class Finish:
    """`epilogue(sum * scale_a * scale_b * alpha + beta * c + bias)`, computed in `dtype`.

    A factor that is `maybe_zero` was not seen on the host. If it is zero it still hides a NaN.
    """

    dtype: DType
    epilogue: Graph | None = None
    maybe_zero: tuple[str, ...] = ()

    def __call__(self, total: Any, terms: Mapping[str, Any]) -> Any:
        """Over staged scalars or vectors. `terms` has the elements of those that the call has."""
        values = {name: converted(term, self.dtype) for name, term in terms.items()}

        def times(number: Any, name: str) -> Any:
            if name not in values:
                return number
            product = number * values[name]
            return _unless_zero(values[name], product) if name in self.maybe_zero else product

        result = functools.reduce(times, FACTORS, converted(total, self.dtype))
        if "c" in values:
            result = result + times(values["c"], "beta")
        if "bias" in values:
            result = result + values["bias"]
        if self.epilogue is not None:
            result = converted(self.epilogue.replay(result), self.dtype)
        if isinstance(result, Complex) and isinstance(result.imag, float):
            from ferrum_numba.jit.values import constant

            return Complex(result.real, constant(0, result.real.dtype, result.real.lanes))
        return result


def _unless_zero(factor: Any, product: Any) -> Any:
    from ferrum_numba.jit.control import either, where

    if isinstance(factor, Complex):
        return where(either(factor.real != 0, factor.imag != 0), product, Complex(0.0))
    return where(factor != 0, product, 0)
