"""Small host arrays that shape a call, such as taps and windows, kept on the device by value."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import LoadedTable, hold_for_graph
from ferrum_numba.core import device as core
from ferrum_numba.core.dtypes import is_numeric
from ferrum_numba.core.kinds import KINDS, kind_of
from ferrum_numba.core.layout import contiguous_strides
from ferrum_numba.core.plans import Table
from ferrum_numba.core.room import check_table
from ferrum_numba.tensor.creation import asarray
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.tensor import TensorKind
from ferrum_numba.tensor.windows import as_tensor, strided

Array = np.ndarray[Any, Any]

# Together these bound what a process keeps on its GPUs at 64 MiB.
_MAX_KEPT_BYTES, _MAX_KEPT = 256 << 10, 256
_HASHED_BYTES = 256  # comparing all the bytes is many times quicker than hashing them


class Design:
    """A snapshot of a host array that is hashable by value.

    It can be an operation's option, and an argument of a `Table` that rearranges it for a kernel.
    """

    __slots__ = ("_bytes", "_hash", "dtype", "shape")

    def __init__(self, values: Any) -> None:
        array = np.asarray(values)
        if array.size > _MAX_KEPT_BYTES:
            check_table("a design input", array.size)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if not is_numeric(array.dtype):
            raise TypeError(f"expected an array of numbers, got one of dtype {array.dtype}")
        self.shape, self.dtype, self._bytes = array.shape, array.dtype, array.tobytes()
        self._hash = hash(self._bytes[:: len(self._bytes) // _HASHED_BYTES | 1])

    @property
    def values(self) -> Array:
        """A read-only array."""
        return np.frombuffer(self._bytes, self.dtype).reshape(self.shape)

    def table(self, dtype: Any = None) -> Table:
        """The values in C order, for a plan on any device."""
        return Table(_converted, (self, self.dtype if dtype is None else np.dtype(dtype)))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Design
            and self._bytes == other._bytes
            and (self.shape, self.dtype) == (other.shape, other.dtype)
        )

    def __repr__(self) -> str:
        return f"Design({self.dtype}, {self.shape})"


def _converted(design: Design, dtype: np.dtype[Any]) -> Array:
    return design.values.astype(dtype)


def is_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray | list | tuple) or strided(array).device.type == "cpu"


def fetched(values: Any) -> Design:
    """From an array of any kind. One that is on a GPU is downloaded, which waits for it."""
    if isinstance(values, np.ndarray | np.generic) or not hasattr(values, "shape"):
        return Design(values)
    return Design(as_tensor(strided(values)).numpy())


class _Loan(NamedTuple):
    table: LoadedTable
    stream: int


class Resident(Strided):
    """A design's copy on a GPU, lent to one stream. No stream has to wait for it."""

    __slots__ = ()
    _storage: _Loan

    def __init__(self, design: Design, device: Device, stream: int) -> None:
        table = _loaded(design, device)
        if stream and device.do(device.driver.is_capturing, stream):
            hold_for_graph(device, [table])
        self._storage, self._pointer, self._writable = _Loan(table, stream), table.pointer, False
        self.shape, self.dtype, self.device = design.shape, design.dtype, device
        self.strides = contiguous_strides(design.shape, design.dtype.itemsize)


class _ResidentKind(TensorKind):
    has_stream = False

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        offset = array._pointer - array._storage.table.pointer
        key = self, array.shape, array.strides, array.dtype, array.device, offset
        return array, array._pointer, key

    def stream(self, array: Any, device: core.Device) -> int:
        return array._storage.stream


KINDS[Resident] = _ResidentKind()


@functools.lru_cache(maxsize=_MAX_KEPT)
def _loaded(design: Design, device: Device) -> LoadedTable:
    return LoadedTable(device, design.table())


def resident(values: Any, x: Any) -> Any:
    """A host array or a Design as a read-only operand, after the first, of calls on the data `x`.

    On a GPU, small arrays are uploaded only when their values are new. Nothing is then queued or
    waited for, so this works during a capture. An array that is not on the host is returned.
    """
    device = strided(x).device
    is_design = type(values) is Design
    if device.type == "cpu" or not (is_design or is_on_host(values)):
        return values.values if is_design else values
    array = values.values if is_design else values
    if type(array) is not np.ndarray:
        array = asarray(array, device="cpu").numpy()
    if not isinstance(device, Device) or not 0 < array.nbytes <= _MAX_KEPT_BYTES:
        return asarray(array, device=device)
    kind = kind_of(x)
    stream = kind.stream(kind.describe(x)[0], device)
    return Resident(values if is_design else Design(array), device, stream)
