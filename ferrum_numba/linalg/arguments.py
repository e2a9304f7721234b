"""What the functions of `linalg` ask of their arguments, and how each becomes a composite."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ferrum_numba.blas.reuse import sharing_kernels
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import kind_of_dtype
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import broadcast_to, expand_dims

_INEXACT = ("float32", "float64", "complex64", "complex128")


def routine(check: Callable[..., Composite], *inputs: str) -> Operation:
    """`check(*layouts, *options)` returns what `planned` does."""
    return Operation("composite", check, inputs)


def planned(steps: Callable[..., None], first: Layout, *others: Layout) -> Composite:
    """`steps(*inputs, *results)` gets Placeholders."""
    steps = partial(sharing_kernels, steps)
    return Composite(first.shape, first.dtype, steps, other_results=others)


def require_matrices(a: Layout, name: str = "a") -> None:
    if a.ndim < 2:
        raise LinAlgError(
            f"{name} has {a.ndim} dimension(s); it must be at least two-dimensional, "
            "a matrix or a stack of them"
        )


def require_square(a: Layout, name: str = "a") -> None:
    require_matrices(a, name)
    if a.shape[-2] != a.shape[-1]:
        raise LinAlgError(f"{name} has shape {a.shape}; its last two dimensions must be square")


def _common(operands: tuple[Layout, ...], stand_in: Callable[[DType], str | None]) -> DType:
    names = [x.dtype.name if x.dtype.name in _INEXACT else stand_in(x.dtype) for x in operands]
    for x, name in zip(operands, names, strict=True):
        if name is None:
            raise TypeError(
                f"dtype {x.dtype} is unsupported in linalg; "
                f"convert it to one of {', '.join(_INEXACT)}"
            )
    return np.result_type(*names)


def numpy_dtype(*operands: Layout) -> DType:
    """Of `numpy.linalg`'s results: integers count as float64, and half precision is refused."""
    return _common(operands, lambda dtype: "float64" if kind_of_dtype(dtype) in "bi" else None)


def scipy_dtype(*operands: Layout) -> DType:
    """Of `scipy.linalg`'s: whatever float32 holds exactly counts as float32."""

    def stand_in(dtype: DType) -> str | None:
        if dtype.itemsize <= 2:
            return "float32"
        return "float64" if dtype.kind in "iu" else None

    return _common(operands, stand_in)


def double(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float64)


def batch_of(**batches: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of the operands, by name, broadcast together."""
    try:
        return np.broadcast_shapes(*batches.values())
    except ValueError:
        said = " and ".join(f"{name} has batch axes {shape}" for name, shape in batches.items())
        raise ValueError(f"{said}; they must broadcast") from None


def copied(x: Any, dtype: DType) -> Any:
    """In a contiguous temporary."""
    copy = x.temporary(x.shape, dtype)
    copyto(copy, x, "unsafe")
    return copy


def converted(x: Any, dtype: DType) -> Any:
    return x if x.dtype == dtype else copied(x, dtype)


def in_batch(x: Any, batch: tuple[int, ...]) -> Any:
    """Matrices, broadcast along their leading axes."""
    return broadcast_to(x, (*batch, *x.shape[-2:]))


def as_column(x: Any) -> Any:
    return expand_dims(x, -1)


def as_row(x: Any) -> Any:
    return expand_dims(x, -2)


def as_element(x: Any) -> Any:
    """A number for each matrix of a batch, as matrices of one element."""
    return expand_dims(x, (-2, -1))
