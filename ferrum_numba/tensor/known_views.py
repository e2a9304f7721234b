"""Remembering where a function's views lie, so that the next call only has to make them."""

from __future__ import annotations

import functools
import marshal
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import natives, strided

F = TypeVar("F", bound=Callable[..., Any])
Maker = Callable[[Any], Any]

_MOST_KNOWN, _MOST_VIEWS = 256, 64  # calls of one function, and views from one call

_layout_key = operator.attrgetter("__class__", "shape", "strides", "dtype")


def _torch_key(x: Any) -> Hashable:
    x.data_ptr()  # raises if it has no memory of its own
    return None if x.requires_grad else (x.shape, x.stride(), x.dtype)


def _no_key(x: Any) -> None:
    return None


def _is_array_of(cls: type, library: str, name: str) -> bool:
    return cls is getattr(sys.modules.get(library), name, None)


class _Keys(dict[type, Callable[[Any], Hashable]]):
    """For each type of array, what tells its layouts apart."""

    def __missing__(self, cls: type) -> Callable[[Any], Hashable]:
        if issubclass(cls, Strided | np.ndarray) or _is_array_of(cls, "cupy", "ndarray"):
            is_subclass = issubclass(cls, np.ndarray) and cls is not np.ndarray
            return self.setdefault(cls, _no_key if is_subclass else _layout_key)
        return self.setdefault(cls, _torch_key if _is_array_of(cls, "torch", "Tensor") else _no_key)


_KEYS = _Keys()


def _is_plain(argument: Any) -> bool:
    """Whether its marshalled bytes say all about it. They tell 2 from 2.0, as a tuple does not."""
    if type(argument) in (tuple, list):
        return all(map(_is_plain, argument))
    return argument is None or type(argument) in (int, bool)


def _strided_maker(view: Strided, offset: int) -> Maker:
    shape, strides, dtype, writable = view.shape, view.strides, view.dtype, view._writable

    def make(x: Strided) -> Strided:
        made = x._view(shape, strides, offset, dtype)
        made._writable &= writable
        return made

    return make


def _torch_maker(source: Strided, view: Strided, offset: int) -> Maker | None:
    shape, size = view.shape, view.itemsize
    if view.dtype != source.dtype or any(n < 0 or n % size for n in (offset, *view.strides)):
        return None
    steps, start = tuple(stride // size for stride in view.strides), offset // size
    if not start:
        return operator.methodcaller("as_strided", shape, steps)
    return lambda x: x.as_strided(shape, steps, x.storage_offset() + start)


def _by_method(source: Strided, view: Strided) -> Maker | None:
    """A method of NumPy's and CuPy's arrays, for a view that starts where its source does."""
    old, new = (list(zip(x.shape, x.strides, strict=True)) for x in (source, view))
    if len(set(old)) == len(old) and sorted(old) == sorted(new):
        return operator.methodcaller("transpose", tuple(map(old.index, new)))
    if view.size == source.size and source._layout.is_contiguous and view._layout.is_contiguous:
        return operator.methodcaller("reshape", view.shape)
    return None


def _maker(x: Any, source: Strided, view: Strided) -> Maker | None:
    """What makes this view of any array that is laid out as `x` is."""
    if view._storage is not source._storage or not (view.size and source._writable):
        return None
    shape, strides, dtype = view.shape, view.strides, view.dtype
    offset = view._pointer - source._pointer
    if x is source:
        return _strided_maker(view, offset)
    is_numpy = isinstance(x, np.ndarray)
    if source._storage.array is not x or (is_numpy and not view._writable):
        return None
    keeps_start = not offset and dtype == source.dtype
    if keeps_start and (shape, strides) == (source.shape, source.strides):
        return lambda x: x
    if source.dtype.kind == "c" != dtype.kind and strides == source.strides:
        return operator.attrgetter("imag" if offset else "real")
    if _KEYS[type(x)] is _torch_key:
        return _torch_maker(source, view, offset)
    method = _by_method(source, view) if keeps_start else None
    if method or is_numpy:
        return method
    new = type(x)
    return lambda x: new(shape, dtype, x.data + offset if offset else x.data, strides)


def _maker_of_all(x: Any, source: Strided, result: Any) -> Maker | None:
    if isinstance(result, Strided):
        return _maker(x, source, result)
    if len(result) > _MOST_VIEWS:
        return None
    makers: list[Any] = [_maker(x, source, view) for view in result]
    container = type(result)
    return (lambda x: container([make(x) for make in makers])) if all(makers) else None


def viewing(function: F) -> F:
    """As `any_kind`, for a function whose views depend only on the layout and on integers."""
    known: dict[Hashable, Maker | None] = plan_cache.side_table()

    @functools.wraps(function)
    def public(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            key = _KEYS[type(x)](x)
            if key and (args or kwargs):
                key = key, marshal.dumps((args, kwargs) if kwargs else args, 2)
        except (RuntimeError, ValueError):
            key = None
        if make := known.get(key):
            return make(x)
        source = strided(x)
        result = function(source, *args, **kwargs)
        if key and key not in known and _is_plain([*args, *kwargs.values()]):
            if len(known) >= _MOST_KNOWN:
                known.clear()
            known[key] = _maker_of_all(x, source, result)
        return result if x is source else natives(result)

    return cast(F, public)
