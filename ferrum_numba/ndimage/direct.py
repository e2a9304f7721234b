"""Sums of products over a sliding window, for `signal`'s direct method."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import computed_as, real_dtype
from ferrum_numba.ndimage.stencils.problem import Pass, Rule, Stencil, Window, operation
from ferrum_numba.tensor.strided import Shape


def _check(
    x: Layout,
    weights: Layout,
    shape: Shape,
    before: Shape,
    dtype: DType,
    mode: str,
    cval: Any,
    flip: bool,
    conjugate: bool,
) -> Stencil:
    if not (x.size and weights.size and x.ndim == weights.ndim == len(shape) == len(before)):
        raise ValueError(f"shapes {x.shape} and {weights.shape} need one rank and some elements")
    if "c" in (x.dtype.kind, weights.dtype.kind) and dtype.kind != "c":
        raise TypeError(f"complex products do not fit a result of dtype {dtype}")
    if dtype.kind in "biu":  # whose low bits are the same in any wider integer
        arithmetic = np.dtype(f"i{max(4, dtype.itemsize)}")
        cval = np.asarray(cval).astype(dtype).astype(arithmetic).item()
    else:
        arithmetic = real_dtype(computed_as(dtype))
    window = Window(
        "sum", weights.shape, before, (mode,) * x.ndim, cval, weights,
        flipped=flip, conjugated=conjugate,
    )  # fmt: skip
    sizes = enumerate(zip(x.shape, shape, weights.shape, before, strict=True))
    batch = tuple(axis for axis, (n, m, taps, shift) in sizes if (n, taps, shift) == (m, 1, 0))
    return Stencil(shape, dtype, (Pass(window, Rule.of(window, arithmetic)),), batch)


_SLIDING_SUMS = operation(_check, "x", "weights")


def sliding_sums(
    x: Any,
    weights: Any,
    shape: Shape,
    before: Shape,
    dtype: DType,
    out: Any = None,
    *,
    mode: str = "constant",
    cval: Any = 0,
    flip: bool = False,
    conjugate: bool = False,
) -> Any:
    """`result[i] = sum(weights[k] * x[i + k - before])`, in one launch.

    `mode` is one of `jit.boundaries.MODES`. Both arrays are converted to `dtype` as they are read,
    and integers wrap around. `flip` reverses the weights along every axis.
    """
    return call(_SLIDING_SUMS, (shape, before, dtype, mode, cval, flip, conjugate), x, out, weights)
