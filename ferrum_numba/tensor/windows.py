"""Views of other libraries' arrays, so that a composite function is written once for every kind.

`strided(x)` is a Tensor as it is, and a `Window` on anything else. Operations take a Window as
they would the array behind it: they run on its stream, and their results come from its allocator
and are of its kind. `native` turns a Window back into an array of that kind.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.core import dispatch
from ferrum_numba.core.adapters import CupyKind, NumbaKind, NumpyKind, TorchKind, numpy_address
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.kinds import KINDS, Allocator, Kind, kind_of
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout, numpy_view
from ferrum_numba.tensor.interchange import ExporterKind, is_immutable
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.tensor import TENSOR, Tensor

F = TypeVar("F", bound=Callable[..., Any])

_FEW = 1 << 16  # elements, which the driver copies as quickly as our staging does


@dataclass(slots=True)
class _Base:
    """`array` is what `kind` described `original` as. A new one has only the kind of `original`."""

    kind: Kind
    original: Any
    array: Any
    pointer: int
    layout: Layout
    is_new: bool


class Window(Strided):
    __slots__ = ()
    _storage: _Base

    def __init__(self, base: _Base, device: Device) -> None:
        self._storage, self._pointer, self.device = base, base.pointer, device
        layout = base.layout
        self.shape, self.strides, self.dtype = layout.shape, layout.strides, layout.dtype
        if isinstance(base.array, np.ndarray):
            self._writable = base.array.flags.writeable
        else:
            self._writable = not isinstance(base.array, Tensor) or base.array._writable


@functools.cache
def _window_on(kind: Kind) -> type[Window]:
    """A type for each kind, since plans must know how that allocates and which streams it has."""
    window = type("Window", (Window,), {"__slots__": ()})
    KINDS[window] = _WindowKind(kind)
    return window


@functools.lru_cache(maxsize=256)
def _interpret(kind: Kind, key: Hashable) -> tuple[type[Window], Layout, Device]:
    return _window_on(kind), *kind.interpret(key)


def strided(x: Any) -> Strided:
    if isinstance(x, Strided):
        return x
    kind = KINDS.get(type(x)) or kind_of(x)
    array, pointer, key = kind.describe(x)
    window, layout, device = _interpret(kind, key)
    return window(_Base(kind, x, array, pointer, layout, False), device)


@functools.lru_cache(maxsize=256)
def _dense(kind: Kind, shape: Shape, dtype: DType, device: Device) -> tuple[Layout, Allocator]:
    layout = Layout.contiguous(tuple(map(int, shape)), dtype)
    dispatch.check_fits(layout, device)
    return layout, kind.allocator(layout, device)


_DTYPES: dict[tuple[type, Any], DType] = {}


def dtype_of(x: Any) -> DType:
    """`strided(x).dtype`, without looking at more than the array's own dtype."""
    key = type(x), getattr(x, "dtype", None)
    if (known := _DTYPES.get(key)) is not None:
        return known
    dtype = strided(x).dtype
    return dtype if key[1] is None else _DTYPES.setdefault(key, dtype)


def new_tensor(shape: Shape, dtype: DType, device: Device) -> Tensor:
    """Uninitialised and contiguous."""
    return _dense(TENSOR, shape, dtype, device)[1](None)[0]


def new_like(x: Strided, shape: Shape, dtype: DType) -> Strided:
    """An uninitialised contiguous array of the kind of `x`, on its device."""
    base = x._storage if isinstance(x, Window) else None
    layout, new = _dense(base.kind if base else kind_of(x), tuple(shape), dtype, x.device)
    if base is None:
        return new(x)[0]
    array, pointer = new(base.array)
    return _window_on(base.kind)(
        _Base(base.kind, base.original, array, pointer, layout, True), x.device
    )


def copied(x: Strided) -> Strided:
    """A contiguous copy that may be written, whatever the kind."""
    if not isinstance(x, Window):
        return dispatch.call(dispatch.COPY, (), x)
    return dispatch.call(dispatch.COPY, (), x, new_like(x, x.shape, x.dtype))


def native(x: Any) -> Any:
    """A Window as an array of its own kind: a view if that kind can express it, else a copy."""
    if not isinstance(x, Window):
        return x
    base = x._storage
    whole = (base.pointer, base.layout.shape, base.layout.strides, base.layout.dtype)
    frozen = not x._writable and isinstance(base.array, np.ndarray) and base.array.flags.writeable
    if (x._pointer, x.shape, x.strides, x.dtype) == whole and not frozen:
        convert = base.kind.convert
        return base.array if convert is None else convert(base.array, base.original)
    view = _express(base.kind, x, base.array, x._pointer - base.pointer) if x.size else None
    return dispatch.call(dispatch.COPY, (), x) if view is None else view


def natives(result: Any) -> Any:
    """`native`, of an array or of each in a list or tuple."""
    return type(result)(map(native, result)) if isinstance(result, list | tuple) else native(result)


def any_kind(function: F) -> F:
    """Let a function of a Tensor or a Window take, as its first argument, any kind of array."""

    @functools.wraps(function)
    def public(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, Strided):
            return function(x, *args, **kwargs)
        return natives(function(strided(x), *args, **kwargs))

    return cast(F, public)


@functools.singledispatch
def _express(kind: Kind, x: Window, array: Any, offset: int) -> Any:
    return None


@_express.register
def _(kind: NumpyKind, x: Window, array: Any, offset: int) -> Any:
    return numpy_view(x._pointer, x._layout, array, x._writable)


@_express.register
def _(kind: TorchKind, x: Window, array: Any, offset: int) -> Any:
    start = array.storage_offset() * array.element_size() + offset
    strides = [s if n > 1 else abs(s) for n, s in zip(x.shape, x.strides, strict=True)]
    itemsize = x.dtype.itemsize
    if min(start, 0, *strides) < 0 or math.gcd(itemsize, start, *strides) != itemsize:
        return None
    start, steps = start // itemsize, [stride // itemsize for stride in strides]
    if x.dtype == x._storage.layout.dtype:
        return array.as_strided(x.shape, steps, start)
    view = array.new_empty(0, dtype=getattr(sys.modules["torch"], x.dtype.name))
    return view.set_(array.untyped_storage(), start, x.shape, steps)


@_express.register
def _(kind: CupyKind, x: Window, array: Any, offset: int) -> Any:
    return sys.modules["cupy"].ndarray(x.shape, x.dtype, array.data + offset, x.strides)


@_express.register
def _(kind: NumbaKind, x: Window, array: Any, offset: int) -> Any:
    if min((0, *x.strides, *array.strides)) < 0:
        return None
    memory = array.gpu_data.view(offset, offset + x._layout.extent[1])
    return type(array)(x.shape, x.strides, x.dtype, stream=array.stream, gpu_data=memory)


@_express.register
def _(kind: ExporterKind, x: Window, array: Any, offset: int) -> Any:
    original = x._storage.original
    if is_immutable(original):  # nobody can tell a copy from a view, and JAX takes few strides
        return None
    return kind.convert(as_tensor(x), original)


class _WindowKind(Kind):
    def __init__(self, behind: Kind) -> None:
        self.allocates_any_order = behind.allocates_any_order
        self.has_current_stream, self._behind = behind.has_current_stream, behind
        if behind.convert is not None:
            self.convert = self._convert

    @property
    def library(self) -> Kind:
        return self._behind.library

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        pointer = array._pointer
        key = self, array.shape, array.strides, array.dtype, array.device, pointer % WIDEST_ACCESS
        return array, pointer, key

    def interpret(self, key: Any) -> tuple[Layout, Device]:
        return TENSOR.interpret(key)

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        new = self._behind.allocator(layout, device)
        return lambda like: new(like._storage.array)

    def _convert(self, result: Any, original: Window) -> Any:
        base: Any = original._storage
        return base.kind.convert(result, base.original)

    def stream_finder(self, device: Device) -> Callable[[], int]:
        return self._behind.stream_finder(device)

    def stream(self, array: Any, device: Device) -> int:
        return array._storage.kind.stream(array._storage.array, device)

    def release_scratch(self, scratch: Any, device: Device) -> None:
        kind_of(scratch).release_scratch(scratch, device)

    def prepare_output(self, array: Any) -> None:
        base = array._storage
        if not array._writable:
            raise ValueError("out is read-only; pass a writable array")
        if not base.is_new:
            base.kind.prepare_output(base.original)


def writable(x: Any, name: str = "x") -> Strided:
    """`strided`, for a caller's array that is about to be updated in place."""
    if not hasattr(x, "shape") or isinstance(x, np.generic):
        raise TypeError(f"{name} must be an array, since it is written to; got {type(x).__name__}")
    target = strided(x)
    if not target._writable or is_immutable(x):
        raise ValueError(f"{name} is read-only; pass a writable array")
    return target


def finish_writing(x: Strided) -> None:
    """Call this after writing into what `writable` returned."""
    base = x._storage
    if isinstance(x, Window) and not base.is_new and base.array is not base.original:
        base.kind.write_back(base.original, base.array)


def as_tensor(x: Strided) -> Tensor:
    """The same elements as a Tensor, ready for work on our current stream."""
    if isinstance(x, Tensor):
        return x
    base, device = x._storage, x.device
    if isinstance(base.array, Tensor):
        storage = base.array._storage
    else:
        device.order(base.kind.stream(base.array, device), device.stream_handle())
        storage = device.borrow(x._pointer, base.array)
    return Tensor(storage, x._layout, device, x._pointer - storage.pointer, x._writable)


def _is_small_and_foreign(x: Strided) -> bool:
    if isinstance(x, Tensor) or isinstance(x._storage.array, Tensor):
        return False
    return x.size == 1 or (0 < x.size <= _FEW and x._layout.is_contiguous)


def in_numpy(x: Any) -> np.ndarray[Any, Any]:
    """A view of host data, or a copy of a GPU's, which waits for its work."""
    found = strided(x)
    base, device = found._storage, found.device
    if not isinstance(device, Gpu) or not _is_small_and_foreign(found):
        return as_tensor(found).numpy()
    # Borrowing the array would take longer than the copy, so that goes on the array's own stream.
    host, stream = np.empty(found.shape, found.dtype), base.kind.stream(base.array, device)
    device.refuse_during_capture("copying to or from the host")
    device.do(device.driver.copy, numpy_address(host), found._pointer, host.nbytes, stream)
    device.do(device.driver.synchronize_stream, stream)
    return host
