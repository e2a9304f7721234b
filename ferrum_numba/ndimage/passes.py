"""From a filter's windows to calls of the engine, and the one way through a public function."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import promote_types
from ferrum_numba.ndimage.rules import is_whole, may_reorder, passes_of
from ferrum_numba.ndimage.stencils.frames import can_fuse
from ferrum_numba.ndimage.stencils.problem import STENCIL, WEIGHTED_STENCIL, Pass, Stencil, Window
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Composite, Placeholder
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.windows import strided

_BYTE, _BOOL = np.dtype(np.uint8), np.dtype(bool)
_WORTH_TRANSPOSING = 1 << 16  # elements


class Filter(NamedTuple):
    """The `windows` one after another, or with `adds` the sum of each one's result.

    Every pass gives the result's dtype. The filter `after` another reads that one's result, which
    has the input's dtype. A `binary` one reads whether each element is nonzero, and gives bools.
    """

    windows: Sequence[Window]
    adds: bool = False
    after: Filter | None = None
    binary: bool = False

    @property
    def every_window(self) -> list[Window]:
        return [*(self.after.every_window if self.after else ()), *self.windows]


def _outermost_first(x: Any) -> list[int]:
    long = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    return sorted(long, key=lambda axis: -abs(x.strides[axis]))


def _temporary(like: Placeholder, dtype: DType) -> Placeholder:
    strides = Layout.contiguous(like.shape, dtype).ordered(_outermost_first(like)).strides
    return like.temporary(like.shape, dtype)._view(like.shape, strides)


def _launches(
    windows: Sequence[Window], x: Placeholder, out: Placeholder
) -> Iterator[tuple[Pass, ...]]:
    """The passes of each."""
    if len(windows) > 1 and may_reorder(windows, x.dtype, out.dtype):
        windows = sorted(windows, key=lambda w: [-abs(out.strides[axis]) for axis in w.axes])
    while windows:
        passes = passes_of(windows[:2], x.dtype, out.dtype)
        fuses = can_fuse(x._layout, out._layout, passes, out.device.type != "cpu")
        if not fuses or passes[0].rule.dtype != passes[-1].rule.dtype:
            passes = passes_of(windows[:1], x.dtype, out.dtype)
        yield passes
        windows, x = windows[len(passes) :], out


def _in_turn(windows: Sequence[Window], x: Placeholder, out: Placeholder, *weights: Any) -> None:
    launches = list(_launches(windows, x, out))
    spare = _temporary(out, out.dtype) if len(launches) > 1 else out
    for position, passes in enumerate(launches):
        target = out if (len(launches) - position) % 2 else spare
        stencil = Stencil(out.shape, out.dtype, passes)
        call(WEIGHTED_STENCIL if weights else STENCIL, (stencil,), x, target, *weights)
        x = target
    if not launches:
        xp.copyto(out, x, casting="unsafe")


def _steps(whole: Filter, x: Placeholder, *others: Placeholder) -> None:
    *weights, out = others
    source = x
    if whole.after:
        source = _temporary(out, x.dtype)
        _steps(whole.after, x, *weights, source)
    elif whole.windows and _is_transposed(x, out):
        source = call(COPY, (), x, _temporary(out, x.dtype))
    _in_turn(whole.windows[:1] if whole.adds else whole.windows, source, out, *weights)
    if whole.adds and len(whole.windows) > 1:
        term = _temporary(out, out.dtype)
        for window in whole.windows[1:]:
            _in_turn([window], source, term)
            xp.add(out, term, out=out)


def _is_logical(window: Window) -> bool:
    """Whether it makes only zeros and ones of bools."""
    is_flat = window.method != "sum" and not isinstance(window.weights, Design)
    return is_flat and window.fill in (0, 1)


def _steps_on_bytes(whole: Filter, x: Placeholder, *others: Placeholder) -> None:
    """SciPy's bools are bytes, and hold any number from one pass to the next."""
    *weights, out = others
    source, target = (
        a._view(a.shape, a.strides, 0, _BYTE) if a.dtype == bool else a for a in (x, out)
    )
    _steps(whole, source, *weights, target)
    if target is not out:
        xp.copyto(out, target, casting="unsafe")


def _binary_steps(whole: Filter, x: Placeholder, *others: Placeholder) -> None:
    if x.itemsize == 1 and is_whole(x.dtype) and whole.windows:  # which load a bool as `byte != 0`
        x = x._view(x.shape, x.strides, 0, _BOOL)
    elif x.dtype != _BOOL:
        x = xp.not_equal(x, 0, out=_temporary(x, _BOOL))
    _steps(whole, x, *others)


def _is_transposed(x: Placeholder, out: Placeholder) -> bool:
    is_large = x.size >= _WORTH_TRANSPOSING and all(x.strides)
    return is_large and _outermost_first(x)[-1] != _outermost_first(out)[-1]


class _Output(NamedTuple):
    """What the caller asked for. A dtype that `promotes` may become complex."""

    dtype: DType | None = None
    shape: Shape | None = None
    promotes: bool = False


def _result_dtype(x: Layout, output: _Output, has_complex_weights: bool) -> DType:
    if output.shape not in (None, x.shape):
        raise RuntimeError(f"output has shape {output.shape}; the input has shape {x.shape}")
    dtype = x.dtype if output.dtype is None else output.dtype
    if (x.dtype.kind == "c" or has_complex_weights) == (dtype.kind == "c"):
        return dtype
    if dtype.kind == "c":
        raise RuntimeError(f"output must have a real dtype for a real result, got {dtype}")
    if output.dtype is not None and not output.promotes:
        raise RuntimeError(f"output must have complex dtype, got {dtype}")
    return promote_types(dtype, np.dtype(np.complex64))


def _check(x: Layout, output: _Output, design: Callable[..., Filter], *options: Any) -> Composite:
    whole = design(x, x.dtype if output.dtype is None else output.dtype, *options)
    windows = whole.every_window
    batch = tuple(axis for axis in range(x.ndim) if all(w.shape[axis] == 1 for w in windows))
    if whole.binary:
        return Composite(x.shape, _BOOL, partial(_binary_steps, whole), batch)
    dtype = _result_dtype(x, output, any(map(_has_complex_weights, windows)))
    for each in (x.dtype, dtype):
        if each.itemsize > 8 * (1 + (each.kind == "c")) or each.name.startswith("float8"):
            raise RuntimeError(f"array type {each} is not supported; use float32 or float64")
    keeps_bools = whole.adds or (x.dtype == dtype and all(map(_is_logical, windows)))
    steps = _steps if keeps_bools or not windows else _steps_on_bytes
    return Composite(x.shape, dtype, partial(steps, whole), batch)


def _has_complex_weights(window: Window) -> bool:
    return (
        window.method == "sum" and window.weights is not None and window.weights.dtype.kind == "c"
    )


def _check_weighted(x: Layout, weights: Layout, output: _Output, design: Any, *options: Any) -> Any:
    return _check(x, output, design, weights, *options)


_FILTER = Operation("composite", _check, ("input",))
_WEIGHTED_FILTER = Operation("composite", _check_weighted, ("input", "weights"))
_SAME = _Output()


def is_array(output: Any) -> bool:
    return hasattr(output, "shape") and not isinstance(output, type | np.dtype)


def _described(output: Any) -> _Output:
    if is_array(output):
        array = output if type(output) is np.ndarray else strided(output)
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        return _Output(dtype, array.shape)
    if isinstance(output, list | tuple):
        raise TypeError(f"output must be an array or a dtype, got {type(output).__name__}")
    return _Output(as_dtype(output), None, not isinstance(output, str))


def filtered(design: Callable[..., Filter], x: Any, output: Any, first: Any, *options: Any) -> Any:
    """`design(x, dtype, first, *options)` runs only when the plan is not in the cache.

    The options are hashable, except that the `first` may be a device array, whose Layout it gets.
    """
    wanted = _SAME if output is None else _described(output)
    out = None if wanted.shape is None else output
    if type(first) is not Design and is_array(first) and not isinstance(first, np.generic):
        result = call(_WEIGHTED_FILTER, (wanted, design, *options), x, out, first)
    else:
        result = call(_FILTER, (wanted, design, first, *options), x, out)
    if wanted.promotes and strided(result).dtype != wanted.dtype:
        warnings.warn("promoting specified output dtype to complex", stacklevel=3)
    return result
