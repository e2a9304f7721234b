"""Max, average, adaptive and global pooling."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.room import LARGEST_SIZE
from ferrum_numba.dnn.operands import require_floating
from ferrum_numba.dnn.sizes import Sizes, check_planes, for_each_axis, whole
from ferrum_numba.dnn.taps.axes import Axis, Sliding, adaptive
from ferrum_numba.dnn.taps.problem import Method, Resampling, operation
from ferrum_numba.tensor.composite import Composite, Placeholder, composite
from ferrum_numba.tensor.reductions.functions import reduce

OutputSizes = int | Sequence[int | None]


def _sliding(size: int, window: Sequence[int], ceil_mode: bool) -> Sliding:
    taps, stride, padding, dilation = window
    for name, value in (("kernel_size", taps), ("stride", stride), ("dilation", dilation)):
        if value < 1:
            raise RuntimeError(f"{name} must be positive, got {value}")
        if value > LARGEST_SIZE:
            raise ValueError(f"{name} must fit in an int64, got {value}")
    if not 0 <= padding <= taps // 2:
        raise RuntimeError(f"padding must be from 0 to half of kernel_size {taps}, got {padding}")
    span = dilation * (taps - 1) + 1
    outputs = (size + 2 * padding - span + ceil_mode * (stride - 1)) // stride + 1
    outputs -= ceil_mode and (outputs - 1) * stride >= size + padding  # it must start in the input
    if outputs < 1:
        raise RuntimeError(
            f"a window of {span} elements does not fit an axis of {size} with padding {padding}"
        )
    return Sliding(size, outputs, taps, stride, padding, dilation)


def _check_pool(
    x: Layout, rank: int, method: Method, window: tuple[Any, ...], ceil_mode: bool, divisor: int
) -> Resampling:
    sizes = check_planes(x, rank)
    require_floating("input", x.dtype)
    if not divisor:
        raise RuntimeError("divisor_override must not be zero")
    if abs(divisor) > LARGEST_SIZE:
        raise ValueError(f"divisor_override must fit in an int64, got {divisor}")
    kernel_size, stride, *others = window
    names = "kernel_size", "stride", "padding", "dilation"
    given = kernel_size, kernel_size if stride in (None, ()) else stride, *others
    columns = [for_each_axis(*each, rank) for each in zip(names, given, strict=True)]
    rows = zip(sizes, *columns, strict=True)
    axes: list[Axis] = [_sliding(size, own, ceil_mode) for size, *own in rows]
    return Resampling.of(x, method, axes, divisor)


def _check_adaptive(x: Layout, rank: int, method: Method, output_size: Any) -> Resampling:
    sizes = check_planes(x, rank, least_channels=0)
    require_floating("input", x.dtype)
    wanted = for_each_axis("output_size", output_size, rank)
    outputs = [size if count is None else count for size, count in zip(sizes, wanted, strict=True)]
    if min(outputs) < 0:
        raise RuntimeError(f"output_size must not be negative, got {output_size}")
    return Resampling.of(x, method, list(map(adaptive, sizes, outputs)))


def _check_global(x: Layout, name: str, keepdim: bool) -> Composite:
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise RuntimeError(f"input has shape {x.shape}; it must be (N, C, ...), with pixels")
    require_floating("input", x.dtype)

    def steps(x: Placeholder, out: Placeholder) -> None:
        reduce(name, x, tuple(range(2, x.ndim)), out=out, keepdims=keepdim)

    return Composite((*x.shape[:2], *(1,) * (x.ndim - 2) * keepdim), x.dtype, steps, (0, 1))


_POOL, _ADAPTIVE = operation(_check_pool), operation(_check_adaptive)
_GLOBAL = composite(_check_global, ("input",), in_place=False)


def _window(kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1) -> tuple[Any, ...]:
    return (
        whole("kernel_size", kernel_size),
        None if stride is None else whole("stride", stride),
        whole("padding", padding),
        whole("dilation", dilation),
    )


def _max_pool(rank: int) -> Any:
    def max_pool(
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window, or NaN if it has one. Padding is never chosen.

        With `return_indices`, also the int64 place of each in its flattened plane: the first of
        equal elements, or the last NaN.
        """
        window, method = _window(kernel_size, stride, padding, dilation), _MAX[bool(return_indices)]
        return call(_POOL, (rank, method, window, bool(ceil_mode), 1), input)

    return _named(max_pool, rank)


def _average(
    rank: int, x: Any, window: Any, ceil_mode: bool, count_include_pad: bool, divisor: int | None
) -> Any:
    if divisor is not None:
        return call(_POOL, (rank, "sum", window, bool(ceil_mode), operator.index(divisor)), x)
    method = "padded mean" if count_include_pad else "mean"
    return call(_POOL, (rank, method, window, bool(ceil_mode), 1), x)


def avg_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window. Padding is zeros, which count unless told otherwise.

    >>> avg_pool1d(np.array([[2.0, 4.0, 6.0]]), 2, padding=1, count_include_pad=False)
    array([[2., 5.]])
    """
    window = _window(kernel_size, stride, padding)
    return _average(1, input, window, ceil_mode, count_include_pad, None)


def _avg_pool(rank: int) -> Any:
    def avg_pool(
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        """The mean of each window as in `avg_pool1d`, or its sum over `divisor_override`."""
        window = _window(kernel_size, stride, padding)
        return _average(rank, input, window, ceil_mode, count_include_pad, divisor_override)

    return _named(avg_pool, rank)


def _adaptive_max_pool(rank: int) -> Any:
    def adaptive_max_pool(
        input: Any, output_size: OutputSizes, return_indices: bool = False
    ) -> Any:
        """Max pooling over the windows of adaptive average pooling."""
        sizes = whole("output_size", output_size, blanks=True)
        return call(_ADAPTIVE, (rank, _MAX[bool(return_indices)], sizes), input)

    return _named(adaptive_max_pool, rank)


def _adaptive_avg_pool(rank: int) -> Any:
    def adaptive_avg_pool(input: Any, output_size: OutputSizes) -> Any:
        """Result i of m is the mean from floor(i n / m) up to ceil((i + 1) n / m), on each axis.

        A size of None keeps the input's.
        """
        return call(
            _ADAPTIVE, (rank, "mean", whole("output_size", output_size, blanks=True)), input
        )

    return _named(adaptive_avg_pool, rank)


def _named(function: Any, rank: int) -> Any:
    function.__name__ = function.__qualname__ = f"{function.__name__}{rank}d"
    return function


def global_avg_pool(input: Any, keepdim: bool = False) -> Any:
    """The mean of each channel of (N, C, ...), as (N, C) or with axes of size one.

    >>> global_avg_pool(np.ones((2, 3, 7, 7), np.float32)).shape
    (2, 3)
    """
    return call(_GLOBAL, ("mean", bool(keepdim)), input)


def global_max_pool(input: Any, keepdim: bool = False) -> Any:
    """As `global_avg_pool`, with the largest element."""
    return call(_GLOBAL, ("max", bool(keepdim)), input)


_MAX = "max", "argmax"
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
