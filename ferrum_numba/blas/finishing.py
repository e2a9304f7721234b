"""What happens to a sum of products on its way to memory, on either back end."""

from __future__ import annotations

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
    "silu": lambda x: x / (1 + np.exp(-x)),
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
    """`epilogue(sum * scale_a * scale_b * alpha + beta * c + bias)`, computed in `dtype`."""

    dtype: DType
    epilogue: Graph | None = None

    def __call__(self, total: Any, terms: Mapping[str, Any]) -> Any:
        """Over staged scalars or vectors. `terms` has the elements of those that the call has."""
        values = {name: converted(term, self.dtype) for name, term in terms.items()}
        result = converted(total, self.dtype)
        for name in filter(values.__contains__, FACTORS):
            result = result * values[name]
        if "c" in values:
            result = result + (values["c"] * values["beta"] if "beta" in values else values["c"])
        if "bias" in values:
            result = result + values["bias"]
        if self.epilogue is None:
            return result
        result = self.epilogue.replay(result)
        if self.dtype.kind == "c" and not isinstance(result, Complex):
            from ferrum_numba.jit.values import constant

            part = real_dtype(self.dtype)
            return Complex(result.astype(part), constant(0, part, result.lanes))
        return result
