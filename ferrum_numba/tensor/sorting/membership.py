"""`searchsorted` and `isin`."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, is_numeric
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import promote_types
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, is_number
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.indexing.functions import put_along_unchecked, take_unchecked
from ferrum_numba.tensor.inspection import ndim
from ferrum_numba.tensor.sorting.functions import argsort, sort
from ferrum_numba.tensor.sorting.keys import has_keys
from ferrum_numba.tensor.sorting.problems import INDEX, LOOK_UP, SEARCH, most_scratch
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import narrow, reshape
from ferrum_numba.tensor.windows import new_like, strided

__all__ = ["isin", "searchsorted"]

_FEW_ON_CPU = 16  # entries, for which a pass each over many values is quicker than a search
_CACHED_TABLE_BYTES = 256 << 10


def scattered(values: Any, order: Any) -> Strided:
    """The array that gives `values` when it is taken at the permutation `order`."""
    source = strided(values)
    result = new_like(source, source.shape, source.dtype)
    put_along_unchecked(result, order, source, 0)
    return result


def _is_literal(x: Any) -> bool:
    return is_number(x) or isinstance(x, (list, tuple, range))


def _beside(array: Strided, literal: Any) -> Strided:
    """Numbers or a list, of the array's kind, and of its dtype if that holds them exactly."""
    values = np.asarray(literal)
    if not is_numeric(values.dtype):
        raise TypeError(f"x1 and x2 must be numbers, got dtype {values.dtype}")
    with np.errstate(all="ignore"):
        narrowed = (values if array.dtype.kind == "c" else values.real).astype(array.dtype)
    values = narrowed if np.array_equal(narrowed.tolist(), values) else values
    result = new_like(array, values.shape, values.dtype)
    assign(result, values[()])
    return result


def _operands(x1: Any, x2: Any) -> tuple[Any, Any]:
    if _is_literal(x2):
        return x1, _beside(strided(x1), x2)
    return _beside(strided(x2), x1) if _is_literal(x1) else x1, x2


def _flat(x: Strided, dtype: DType) -> Strided:
    if x.dtype != dtype:
        x, given = new_like(x, x.shape, dtype), x
        assign(x, given)
    return reshape(x, -1)


def _places_by_merging(table: Strided, values: Strided, right: bool) -> Strided:
    """A stable sort of the two together counts, for each value, the entries before it."""
    order = argsort(xp.concat([table, values] if right else [values, table]))
    is_entry = xp.less(order, table.size) if right else xp.greater_equal(order, values.size)
    places = scattered(xp.cumulative_sum(is_entry, dtype=INDEX), order)
    return narrow(places, 0, table.size * right, values.size)


def _find_places(table: Strided, values: Strided, right: bool, out: Strided) -> None:
    if table.dtype.kind == "c":
        assign(out, _places_by_merging(table, values, right))
    else:
        call(SEARCH, (right,), table, out, values)


def _check_searchsorted(x1: Layout, x2: Layout, right: bool) -> Composite:
    if x1.ndim != 1:
        raise ValueError(f"x1 must have one axis, got shape {x1.shape}")
    dtype = promote_types(x1.dtype, x2.dtype)

    def steps(table: Strided, values: Strided, out: Strided) -> None:
        _find_places(_flat(table, dtype), _flat(values, dtype), right, reshape(out, -1))

    return Composite(x2.shape, INDEX, steps)


_SEARCHSORTED = Operation("composite", _check_searchsorted, ("x1", "x2"))


def searchsorted(
    x1: Any, x2: Any, /, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Any:
    """The int64 positions at which `x2` would go into the ascending 1-D `x1` and keep it sorted.

    With `side` "right" they come after equal elements. `sorter` holds indices that sort `x1`;
    checking them waits for the GPU. The order is that of `sort`.

    >>> searchsorted([1, 2, 2, 5], [2, 6], side="right")
    array([3, 4])
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', got {side!r}")
    table, values = _operands(x1, x2)
    if sorter is not None and ndim(table) == 1:
        table = _arranged(strided(table), strided(sorter))
    return call(_SEARCHSORTED, (side == "right",), table, None, values)


def _arranged(table: Strided, sorter: Strided) -> Strided:
    if sorter.dtype.kind not in "iu":
        raise TypeError(f"sorter must hold integers, got {sorter.dtype}")
    if sorter.shape != table.shape:
        raise ValueError(f"sorter must have the shape of x1, {table.shape}; got {sorter.shape}")
    try:
        return strided(xp.take(table, sorter))
    except IndexError as error:
        raise ValueError(f"sorter: {error}") from None


@fuse
def _or_equal(found: Any, value: Any, entry: Any) -> Any:
    return found | (value == entry)


def _compare_with_each(values: Strided, entries: Strided, found: Strided) -> None:
    xp.equal(values, narrow(entries, 0, 0, 1), out=found)
    for at in range(1, entries.size):
        _or_equal(found, values, narrow(entries, 0, at, 1), out=found)


def _compare_with_nearest(values: Strided, entries: Strided, found: Strided) -> None:
    table = sort(entries)
    places = new_like(values, values.shape, INDEX)
    _find_places(narrow(table, 0, 0, table.size - 1), values, False, places)
    xp.equal(take_unchecked(table, places, 0), values, out=found)


def _table_bits(values: Strided, entries: Strided) -> int:
    """Of a hash table that is at most half full, or 0. An emptier one mispredicts less."""
    size, half_full = values.dtype.itemsize, (2 * entries.size - 1).bit_length()
    room = most_scratch((values.size + entries.size) * size)
    wanted = half_full + (4 if size << half_full + 4 <= _CACHED_TABLE_BYTES else 2)
    bits = min(wanted, (room // size).bit_length() - 1)
    suits = has_keys(values.dtype) and values.dtype.kind != "b" and bits >= half_full
    return bits if suits else 0


def _compare(values: Strided, entries: Strided, found: Strided) -> None:
    on_cpu = entries.device.type == "cpu"
    if on_cpu and entries.size <= min(_FEW_ON_CPU, 1 + values.size // 256):
        _compare_with_each(values, entries, found)
    elif on_cpu and (bits := _table_bits(values, entries)):
        call(LOOK_UP, (bits,), values, found, entries)
    else:
        _compare_with_nearest(values, entries, found)


def _find_members(invert: bool, elements: Strided, tests: Strided, found: Strided) -> None:
    if not tests.size:
        return assign(found, invert)
    dtype = promote_types(elements.dtype, tests.dtype)
    # A float holds neither all of uint64 nor all of int64, so they meet as int64.
    mixed_signs = dtype.kind == "f" and {elements.dtype.kind, tests.dtype.kind} == {"i", "u"}
    values, entries = (_flat(x, INDEX if mixed_signs else dtype) for x in (elements, tests))
    flat = reshape(found, -1)
    _compare(values, entries, flat)
    if mixed_signs:
        xp.logical_and(flat, xp.greater_equal(values, 0), out=flat)
    if invert:
        xp.logical_not(flat, out=flat)


def _check_isin(x1: Layout, x2: Layout, invert: bool) -> Composite:
    return Composite(x1.shape, np.dtype(bool), partial(_find_members, invert))


_ISIN = Operation("composite", _check_isin, ("x1", "x2"))


def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False) -> Any:
    """For each element of `x1`, whether one of `x2` equals it. No NaN equals another.

    >>> isin([[1, 2], [3, 4]], [4, 1])
    array([[ True, False],
           [False,  True]])
    """
    elements, tests = _operands(x1, x2)
    return call(_ISIN, (bool(invert),), elements, None, tests)
