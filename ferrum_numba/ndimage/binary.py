"""Binary morphology: the least or the greatest of bools, repeated."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from ferrum_numba.core.dispatch import interceptor
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.explain import refuse_while_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.registry import find_device
from ferrum_numba.core.room import check_room
from ferrum_numba.ndimage import arguments
from ferrum_numba.ndimage.grey import Footprint, check_real, within
from ferrum_numba.ndimage.passes import Filter, filtered, is_array
from ferrum_numba.ndimage.spreading import spread
from ferrum_numba.ndimage.stencils.problem import Method, Window
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.windows import strided

_MOST_UNCHECKED = 256  # iterations; more than this are taken to mean "until nothing changes"
_CHECK_EVERY = 8  # iterations, since a check waits for the device


def generate_binary_structure(rank: int, connectivity: int) -> np.ndarray[Any, Any]:
    """The neighbours in a block of 3 x 3 x ... that are at most `connectivity` steps away.

    >>> generate_binary_structure(2, 1).astype(int)
    array([[0, 1, 0],
           [1, 1, 1],
           [0, 1, 0]])
    """
    check_room(f"a structure of rank {rank}", 3 ** min(rank, 64), find_device("cpu"))
    steps = sum(np.ix_(*[np.array([1, 0, 1], np.int8)] * rank))
    return np.asarray(steps <= max(1, connectivity))


def _window(x: Layout, structure: Footprint, method: Method, *options: Any) -> Window:
    border_value, origin, axes = options
    count, flips = len(arguments.some_axes(axes, x.ndim)), method == "max"
    structure = structure or Design(generate_binary_structure(count, 1))
    if flips:
        origins = arguments.for_each(origin, count, "origin")
        origin = tuple(map(arguments.turned, origins, (*structure.shape, *[1] * count)))
    shape, origins = arguments.placed(x, structure.shape, origin, axes, "structure")
    fill = int(operator.index(border_value) != 0)
    window = arguments.window_over(x, method, shape, origins, "constant", fill)
    return within(window, structure, flips)


def _step(x: Layout, _: DType, *design: Any) -> Filter:
    check_real(x)
    window = _window(x, *design)
    if window.footprint is None or not window.footprint.values.all():
        return Filter([window], binary=True)
    origins = tuple(at - taps // 2 for at, taps in zip(window.before, window.shape, strict=True))
    box = window.shape, origins, "constant", window.fill
    return Filter(arguments.lines_over(x, window.method, *box, None), binary=True)


def _spreading_window(x: Any, *design: Any) -> Window | None:
    """The window, if the CPU does the work and nothing that has changed can change back."""
    if strided(x).device.type != "cpu" or interceptor.get() is not None:
        return None
    window = _window(strided(x)._layout, *design)
    return window if window.footprint and window.footprint.values[window.before] else None


def _as_array(x: Any) -> Any:
    return x if is_array(x) and not isinstance(x, np.generic) else np.asarray(x)


def _as_bools(x: Any) -> Any:
    x = _as_array(x)
    return x if strided(x).dtype == bool else xp.not_equal(x, 0)


def _repeated(x: Any, iterations: int, mask: Any, out: Any, *design: Any) -> Any:
    is_open_ended = not 1 <= iterations <= _MOST_UNCHECKED
    if is_open_ended or mask is not None:
        check_real(strided(x))
        x = _as_bools(x)
    for done in itertools.count(1):
        is_last = done == iterations
        result = filtered(_step, x, out if is_last and mask is None else None, *design)
        if mask is not None:
            result = xp.where(mask, result, x, out=out if is_last else None)
        if is_open_ended and not is_last and done % _CHECK_EVERY == 1:
            refuse_while_explaining("the number of iterations")
            changed = xp.not_equal(result, x)
            is_last = not xp.any(changed)
            if not is_last and done > 1 and (window := _spreading_window(result, *design)):
                left = iterations - done if 0 < iterations < 2**63 else -1
                return spread(result, changed, mask, window, left)
        if is_last:
            break
        x = result
    return result


def _check_shapes(source: Any, mask: Any, target: Any) -> None:
    check_real(source)
    if mask is not None and strided(mask).shape != source.shape:
        raise RuntimeError(f"mask has shape {strided(mask).shape}; the input has {source.shape}")
    if target is not None and target.dtype.kind == "c":
        raise TypeError(f"Complex output type not supported: got {target.dtype}")
    if target is not None and target.shape != source.shape:
        raise RuntimeError(f"output has shape {target.shape}; the input has shape {source.shape}")


def _run(
    methods: tuple[Method, ...], x: Any, structure: Any, iterations: Any, mask: Any, output: Any,
    *options: Any,
) -> Any:  # fmt: skip
    if not hasattr(iterations, "__index__"):
        raise TypeError(f"iterations should be an integer, got {iterations!r}")
    x, target = _as_array(x), strided(output) if is_array(output) else None
    if mask is not None or target is not None:
        _check_shapes(strided(x), mask, target)
    mask = None if mask is None else _as_bools(mask)
    structure, settings = arguments.left_in_place(structure), arguments.frozen(*options)
    for method in methods:
        is_direct = method == methods[-1] and target is not None and target.dtype == bool
        out = output if is_direct else None
        x = _repeated(x, operator.index(iterations), mask, out, structure, method, *settings)
    if target is None or x is output:
        return x
    xp.copyto(output, x)
    return output


def binary_erosion(
    input: Any, structure: Any = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """True where the input is nonzero under all of the `structure`, by default a cross.

    Only elements where `mask` is true may change. With `iterations` below 1 it is repeated until
    nothing does, which waits for the device. `brute_force` changes no result and is ignored.

    >>> binary_erosion(np.array([0, 1, 1, 1, 1]))
    array([False, False,  True,  True, False])
    """
    return _run(("min",), input, structure, iterations, mask, output, border_value, origin, axes)


def binary_dilation(
    input: Any, structure: Any = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """True under the `structure`, placed on each nonzero element. See `binary_erosion`."""
    return _run(("max",), input, structure, iterations, mask, output, border_value, origin, axes)


def binary_opening(
    input: Any, structure: Any = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """So many erosions and then as many dilations, which removes small objects."""
    options = border_value, origin, axes
    return _run(("min", "max"), input, structure, iterations, mask, output, *options)


def binary_closing(
    input: Any, structure: Any = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """So many dilations and then as many erosions, which fills small holes."""
    options = border_value, origin, axes
    return _run(("max", "min"), input, structure, iterations, mask, output, *options)
