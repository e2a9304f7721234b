"""Whether activations are channels-last, which their results then are too."""

from __future__ import annotations

from ferrum_numba.core.layout import Layout
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import new_like


def is_channels_last(x: Layout) -> bool:
    """As PyTorch decides it for (N, C, H, W) and (N, C, D, H, W): gaps are allowed, and strides
    that could be read either way count as channels-first."""
    if x.ndim not in (4, 5) or x.size == 0 or x.strides[1] == 0:
        return False
    spanned = 0
    for axis in (1, *range(x.ndim - 1, 1, -1), 0):
        stride = abs(x.strides[axis])
        if stride < spanned or (axis == 0 and spanned == abs(x.strides[1])):
            return False
        spanned = stride * x.shape[axis]
    return True


def axis_order_of(x: Layout) -> tuple[int, ...] | None:
    """The `axis_order` of a Problem whose result keeps the format of `x`."""
    return (0, *range(2, x.ndim), 1) if is_channels_last(x) else None


def new_in_format_of(x: Strided) -> Strided:
    if x.ndim < 4 or x.strides[1] > x.strides[-1] > 0 or not is_channels_last(x._layout):
        return new_like(x, x.shape, x.dtype)
    new = new_like(x, (x.shape[0], *x.shape[2:], x.shape[1]), x.dtype)
    return new._view(x.shape, (new.strides[0], new.strides[-1], *new.strides[1:-1]))
