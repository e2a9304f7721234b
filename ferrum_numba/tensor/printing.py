"""Showing an array as NumPy would, from a copy of no more than is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ferrum_numba.tensor.tensor import Tensor


def _is_summarised(x: Tensor) -> bool:
    return x.size > np.get_printoptions()["threshold"]


def _ends(x: Tensor) -> np.ndarray[Any, Any]:
    """Both ends of each long axis, with something between them for NumPy to leave out."""
    kept = np.get_printoptions()["edgeitems"] + 1
    axes: list[tuple[int, int]] = []
    for size, stride in zip(x.shape, x.strides, strict=True):
        axes += (
            [(2, (size - kept) * stride), (kept, stride)] if size > 2 * kept else [(size, stride)]
        )
    shape, strides = zip(*axes, strict=True) if axes else ((), ())
    return x._view(shape, strides).numpy().reshape([min(size, 2 * kept) for size in x.shape])


def _values(x: Tensor, **options: Any) -> str:
    shown = _ends(x) if _is_summarised(x) else x.numpy()
    if shown.dtype.name == "bfloat16":  # which NumPy would neither align nor round as a float
        shown = shown.astype(np.float32)
    return np.array2string(shown, threshold=0 if _is_summarised(x) else None, **options)


def as_str(x: Tensor) -> str:
    return _values(x) if x.ndim else str(x.numpy())


def as_repr(x: Tensor) -> str:
    hides_shape = _is_summarised(x) or (not x.size and x.ndim > 1)
    values = _values(x, separator=", ", prefix="Tensor(", suffix=",")
    shape = f", shape={x.shape}" if hides_shape else ""
    return f"Tensor({values}{shape}, dtype={x.dtype}, device='{x.device}')"
