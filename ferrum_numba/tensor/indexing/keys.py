"""`x[key]` and `x[key] = values`, for every key that NumPy takes."""

from __future__ import annotations

import operator
from typing import Any

from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, beside, fitted, is_number
from ferrum_numba.tensor.indexing.arrays import Bound, Picked, index_array
from ferrum_numba.tensor.indexing.basic import basic_view, too_many
from ferrum_numba.tensor.shapes import reshaped
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import reshape
from ferrum_numba.tensor.windows import copied, strided

_ALL = slice(None)


def _item(item: Any) -> Any:
    if item is None or item is ... or type(item) in (slice, int):
        return item
    is_integer = hasattr(item, "__index__") and not hasattr(item, "__len__")
    if is_integer and not isinstance(item, bool) and getattr(item, "dtype", None) != "bool":
        return operator.index(item)
    return index_array(item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Strided) and item.dtype.kind == "b"


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _check_mask(mask: Strided, x: Strided, axis: int) -> None:
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexError(
            f"a boolean index of shape {mask.shape} does not match shape {x.shape} from axis {axis}"
        )


def _by_one_mask(x: Strided, axis: int, mask: Strided) -> tuple[Strided, Strided]:
    """Where the masked axes walk as one, a single index does for them all."""
    end = axis + mask.ndim
    merged = (*x.shape[:axis], mask.size, *x.shape[end:])
    _, strides = reshaped(x.shape, x.strides, x.itemsize, merged)
    return (x, mask) if strides is None else (x._view(merged, strides), reshape(mask, -1))


def select(x: Strided, key: Any) -> Strided | Picked:
    """A view or, if the key holds an array, the picked elements."""
    items = tuple(map(_item, key)) if isinstance(key, tuple) else (_item(key),)
    index = items[0] if len(items) == 1 else None
    if isinstance(index, Strided) and not _is_mask(index) and x.shape:  # the commonest, quickly
        return Picked.along(x, (0,), [index], 0, bounds=[Bound(index, 0, x.shape[0])])
    if (view := basic_view(x, items)) is not None:
        return view
    taken = sum(map(_axes_taken, items))
    if taken > x.ndim:
        raise too_many(x.ndim, taken)
    basic: list[Any] = []
    arrays: list[tuple[int, int, Strided]] = []  # the axes of x and of the view where each starts
    axis = place = 0
    for item in items:
        count = x.ndim - taken if item is ... else _axes_taken(item)
        if isinstance(item, Strided):
            if _is_mask(item):
                _check_mask(item, x, axis)
            arrays.append((axis, place, item if count else reshape(item, 1)))
            basic += [_ALL] * count or [None]
        else:
            basic.append(item)
        axis += count
        place += 0 if type(item) is int else count if item is ... else max(count, 1)
    view = basic_view(x, tuple(basic))
    assert view is not None
    # NumPy's rule: the indices' shape stays in place unless something else stands between them.
    advanced = [at for at, item in enumerate(items) if isinstance(item, Strided | int)]
    at = arrays[0][1] if advanced[-1] - advanced[0] < len(advanced) else 0
    return _pick(view, arrays, at)


def _pick(view: Strided, arrays: list[tuple[int, int, Strided]], at: int) -> Picked:
    axes: list[int] = []
    indices: list[Strided] = []
    for _, place, array in arrays:
        if _is_mask(array) and len(arrays) == 1:
            view, array = _by_one_mask(view, place, array)
        found = [*map(strided, xp.nonzero(array))] if _is_mask(array) else [array]
        axes += range(place, place + len(found))
        indices += found
    bounds = [Bound(a, axis, view.shape[place]) for axis, place, a in arrays if not _is_mask(a)]
    is_empty = not all(index.size for index in indices)
    return Picked.along(view, axes, indices, at, not bounds, () if is_empty else bounds)


def get(x: Strided, key: Any) -> Any:
    if type(key) is type(x) and key.dtype.kind in "iu" and x.shape:
        return xp.take(x, key, 0)
    selected = select(x, key)
    if isinstance(selected, Picked):
        return selected.read()
    if selected.shape or any(item is ... for item in (key if isinstance(key, tuple) else (key,))):
        return selected
    # Like NumPy's scalar, or `x[0], x[1] = x[1], x[0]` would lose an element.
    element = copied(selected)
    element._writable = False
    return element


def put(x: Strided, key: Any, values: Any) -> None:
    if not x._writable:
        raise ValueError("the array is read-only; assign to a copy")
    is_one_value = is_number(values) or (isinstance(values, Strided) and not values.shape)
    if _is_mask(key) and is_one_value:  # needs no count of the mask, and so no wait
        _check_mask(key, x, 0)
        mask = reshape(beside(x, key), key.shape + (1,) * (x.ndim - key.ndim))
        xp.where(mask, fitted(values, x, ()), x, out=x)
    elif isinstance(selected := select(x, key), Picked):
        selected.write(values)
    else:
        assign(selected, values)
