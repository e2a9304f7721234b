"""The least and the greatest in a window: grey morphology."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.ndimage import arguments
from ferrum_numba.ndimage.arguments import for_each, frozen, on_host
from ferrum_numba.ndimage.passes import Filter, filtered
from ferrum_numba.ndimage.rules import as_number, holds, is_whole
from ferrum_numba.ndimage.stencils.problem import Method, Window
from ferrum_numba.tensor.designs import Design

Footprint = Design | Layout | None

# What each step takes, and whether its window is reversed.
_STEPS: dict[str, tuple[Method, bool]] = {
    "minimum": ("min", False),
    "maximum": ("max", False),
    "erosion": ("min", False),
    "dilation": ("max", True),
}


def check_real(x: Any) -> None:
    if x.dtype.kind == "c":
        raise TypeError(f"Complex type not supported: the input has dtype {x.dtype}")


def _cast(numbers: Any, dtype: DType) -> Any:
    """As C casts floats to an integer type, wrapping around."""
    with np.errstate(invalid="ignore"):
        whole = np.asarray(numbers, np.float64).astype(np.int64 if dtype.itemsize > 2 else np.int32)
    return whole.astype(as_number(dtype))


def within(window: Window, footprint: Design | Layout, flips: bool) -> Window:
    """Only the taps that the footprint has."""
    if isinstance(footprint, Layout):
        return window._replace(weights=footprint, skips=True, flipped=flips)
    present = footprint.values.reshape(window.shape).astype(bool)
    return window._replace(footprint=Design(np.flip(present) if flips else present))


def _raised(window: Window, structure: Design, flips: bool, dtype: DType) -> Window:
    assert window.footprint is not None
    heights = structure.values.reshape(window.shape).astype(np.float64)
    heights = (np.flip(heights) if flips else heights) * (-1 if window.method == "min" else 1)
    if not is_whole(dtype):
        return window._replace(weights=Design(heights))
    first = np.argmax(window.footprint.values)
    cast = _cast(heights, np.dtype(f"i{dtype.itemsize}")).astype(np.float64)
    cast.flat[first] = heights.flat[first]  # which SciPy adds in float64
    return window._replace(weights=Design(cast))


def _step(x: Layout, name: str, footprint: Footprint, structure: Any, *options: Any) -> Filter:
    size, mode, cval, origin, axes = options
    (method, flips), given = _STEPS[name], footprint or structure
    if given is None and size is None:
        missing = RuntimeError if name in ("minimum", "maximum") else ValueError
        raise missing("no footprint provided: size, footprint or structure must be specified")
    if isinstance(footprint, Design) and not footprint.values.any():
        raise ValueError("All-zero footprint is not supported")
    check_real(x)
    count = len(arguments.some_axes(axes, x.ndim))
    size = given.shape if given else size
    if flips:
        origins = for_each(origin, count, "origin")
        origin = tuple(map(arguments.turned, origins, for_each(size, count, "the window's shape")))
    is_box = footprint is None or (isinstance(footprint, Design) and footprint.values.all())
    if is_box and structure is None:
        return Filter(arguments.lines_over(x, method, size, origin, mode, cval, axes))
    if structure and structure.shape != size:
        raise RuntimeError(f"structure has shape {structure.shape}; the footprint has {size}")
    shape, origins = arguments.placed(x, size, origin, axes, "footprint")
    window = arguments.window_over(x, method, shape, origins, mode, cval)
    if is_whole(x.dtype) and not holds(as_number(x.dtype), cval):
        fill = _cast(cval, x.dtype)
        if structure and x.dtype == np.uint64:  # near 2**64, float64 would lose its low bits
            fill = fill.astype(np.int64)
        window = window._replace(fill=fill.item())
    window = within(window, footprint or Design(np.ones(shape, bool)), flips)
    return Filter([_raised(window, structure, flips, x.dtype) if structure else window])


def _steps(x: Layout, _: DType, footprint: Footprint, names: Any, *options: Any) -> Filter:
    first, *others = (_step(x, name, footprint, *options) for name in names)
    return others[0]._replace(after=first) if others else first


def _run(
    names: tuple[str, ...], x: Any, output: Any, size: Any, footprint: Any, structure: Any,
    *options: Any,
) -> Any:  # fmt: skip
    if size is not None and footprint is not None:
        warnings.warn("ignoring size because footprint is set", UserWarning, stacklevel=3)
    footprint = arguments.left_in_place(footprint) if structure is None else on_host(footprint)
    return filtered(
        _steps, x, output, footprint, names, on_host(structure), *frozen(size, *options)
    )


def _line(x: Layout, _: DType, method: Method, *options: Any) -> Filter:
    check_real(x)
    return Filter([arguments.line_over(x, method, *options)])


def minimum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """The least of `size` neighbours along one axis."""
    return filtered(_line, input, output, "min", *frozen(axis, size, origin, mode, cval))


def maximum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """The greatest of `size` neighbours along one axis."""
    return filtered(_line, input, output, "max", *frozen(axis, size, origin, mode, cval))


def minimum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The least in a box of `size`, or under a `footprint`. NaN is ignored unless all are NaN.

    >>> minimum_filter(np.array([3, 1, 4, 5, 9]), 3)
    array([1, 1, 1, 4, 5])
    """
    return _run(("minimum",), input, output, size, footprint, None, mode, cval, origin, axes)


def maximum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The greatest in a box of `size`, or under a `footprint`, as `minimum_filter`."""
    return _run(("maximum",), input, output, size, footprint, None, mode, cval, origin, axes)


def _morphology(name: str, summary: str, *steps: str) -> Any:
    def function(
        input: Any, size: Any = None, footprint: Any = None, structure: Any = None,
        output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
        axes: Any = None,
    ) -> Any:  # fmt: skip
        return _run(steps, input, output, size, footprint, structure, mode, cval, origin, axes)

    function.__name__, function.__qualname__, function.__doc__ = name, name, summary
    return function


grey_erosion = _morphology(
    "grey_erosion", "The least of `input[i + k] - structure[k]` under the footprint.", "erosion"
)
grey_dilation = _morphology(
    "grey_dilation",
    "The greatest of `input[i - k] + structure[k]` under the footprint.",
    "dilation",
)
grey_opening = _morphology(
    "grey_opening", "Erosion and then dilation, which removes bright specks.", "erosion", "dilation"
)
grey_closing = _morphology(
    "grey_closing", "Dilation and then erosion, which fills dark specks.", "dilation", "erosion"
)
