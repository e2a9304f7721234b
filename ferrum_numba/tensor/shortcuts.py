"""The whole of a repeated call in native code: read the operands, find the plan, allocate, run.

A call's key is its operation, its options, and what a reader notes of each operand: objects, and
words that become one bytes object. It must tell apart whatever the `Kind`'s own key does. A reader
that meets anything unusual notes that key instead, so errors and copies are the kind's alone.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.core.kinds import kind_of
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.prepared import Miss, Shortcut
from ferrum_numba.core.scalars import scalar_kind
from ferrum_numba.jit import native
from ferrum_numba.jit.control import loop, provided
from ferrum_numba.jit.extension import (
    HEAD,
    Frame,
    Stack,
    builtin,
    bytes_of,
    items_of,
    length_of,
    packed,
    set_word,
    staged,
    status_of,
    type_of,
    word,
)
from ferrum_numba.jit.memory import load
from ferrum_numba.jit.values import Value, select
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import Window

_MOST_OPERANDS, _MOST_AXES = 256, 12
_WORDS_EACH, _OBJECTS_EACH = 6 + 2 * _MOST_AXES, 4
_DESCRIBED, _NUMPY, _TENSOR, _WINDOW, _TORCH, _BITS, _INTEGER = range(7)
_SLOTS = "_storage", "_pointer", "shape", "strides", "dtype", "device"
_NAMES = tuple(map(sys.intern, ("use", "requires_grad", "is_conj", "is_neg")))
_SWAPPED = ord(np.dtype("i").newbyteorder().byteorder)
_DLPACK_COMPLEX, _DLPACK_READER = 5, 5  # a type's code, and a word of DLPackExchangeAPI
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

Reader = tuple[bytes, Callable[[Any], Any], Any]  # a code and its words, `describe`, and an object
_readers: dict[type, Reader] = {}


def _slot_offsets() -> list[int]:
    probe = object.__new__(Tensor)
    for name in _SLOTS:
        setattr(probe, name, name)
    words = list((ctypes.c_uint64 * (Tensor.__basicsize__ // 8)).from_address(id(probe)))
    return [8 * words.index(id(name)) for name in _SLOTS]


def _dlpack_reader(cls: type) -> int:
    """The C function that fills in a DLTensor, which PyTorch has had since 2.10, or 0."""
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return 0
    table = _capsule_pointer(capsule, b"dlpack_exchange_api")
    is_known = ctypes.c_uint32.from_address(table).value == 1  # its major version
    return is_known and ctypes.c_uint64.from_address(table + 8 * _DLPACK_READER).value


def _new_reader(x: Any) -> Reader:
    cls, torch, extra = type(x), sys.modules.get("torch"), None
    words = [{np.ndarray: _NUMPY, int: _INTEGER}.get(cls, _DESCRIBED)]
    if scalar_kind(cls) and issubclass(cls, float | np.generic) and np.dtype(cls).itemsize <= 8:
        words = [_BITS, (1 << 8 * np.dtype(cls).itemsize) - 1]
    elif cls is Tensor or issubclass(cls, Window):
        words = [_TENSOR if cls is Tensor else _WINDOW, *_slot_offsets()]
    elif torch and cls in (torch.Tensor, torch.nn.Parameter) and (read := _dlpack_reader(cls)):
        words, extra = [_TORCH, read], torch.is_grad_enabled
    reader = packed(*words), (scalar_kind(cls) or kind_of(x)).describe, extra
    return _readers.setdefault(cls, reader)


def _int32(address: Value) -> Value:
    return load(address, np.int32).astype(np.int64)


class _Call:
    """What has been noted so far. `pointers` has two spare words before the first."""

    def __init__(self, frame: Frame, count: Value) -> None:
        self.frame = frame
        self.readers, self.new_reader, self.miss, _, names = frame.state(5)
        self.names = {name: word(items_of(names), i) for i, name in enumerate(_NAMES)}
        self.words, self.objects = Stack(2 + count * _WORDS_EACH), Stack(3 + count * _OBJECTS_EACH)
        self.arrays, self.addresses, self.pointers = Stack(count), Stack(count), Stack(count + 4)
        self.pointers.push(0, 0)

    def give_up(self, key: Value) -> None:
        self.frame.give(self.frame.call(self.miss, key))

    def _method(self, x: Value, name: str) -> Value:
        stack = Stack(1)
        stack.push(x)
        found = self.frame.api("PyObject_VectorcallMethod", self.names[name], stack.address, 1, 0)
        return self.frame.own(found)

    def _found(self, array: Value, address: Value, pointer: Value | None = None) -> None:
        self.arrays.push(array)
        self.addresses.push(address)
        self.pointers.push(self.frame.integer(address) if pointer is None else pointer)

    def _note_axes(self, address: Value, ndim: Value, shape: Value, strides: Value) -> None:
        self.words.push(address & WIDEST_ACCESS - 1, ndim)
        for axis in loop(0, ndim):
            self.words.push(word(shape, axis), word(strides, axis))

    def _numpy(self, x: Value) -> None:
        """The fields of a PyArrayObject and a PyArray_Descr are part of NumPy's stable ABI."""
        address, _, shape, strides, _, dtype = (word(x + HEAD, i) for i in range(6))
        ndim, order = _int32(x + HEAD + 8), load(dtype + HEAD + 10, np.uint8)
        with provided((ndim <= _MOST_AXES) & (order != _SWAPPED)):
            self._note_axes(address, ndim, shape, strides)
            self.objects.push(self.frame.keep(dtype))
            self._found(x, address)

    def _strided(self, x: Value, offsets: Value, is_tensor: Value) -> None:
        slots = [word(x + word(offsets, i)) for i in range(len(_SLOTS))]
        with provided(functools.reduce(operator.and_, [each != 0 for each in slots])):
            storage, pointer, *layout = map(self.frame.keep, slots)
            with provided(is_tensor):
                self._method(storage, "use")
            address = self.frame.low_bits(pointer)
            self.words.push(address & WIDEST_ACCESS - 1)
            self.objects.push(*layout)
            self._found(x, address, pointer)

    def _torch(self, x: Value, read: Value, is_grad_enabled: Value) -> None:
        frame, tensor = self.frame, native.stack_memory(48)  # a DLTensor
        is_plain = native.Variable(status_of(read, x, tensor) == 0)
        with provided(~is_plain.get()):
            frame.api("PyErr_Clear")
        with provided(is_plain.get()):
            ndim = _int32(tensor + 16)
            is_plain.set((ndim <= _MOST_AXES) & (self._method(x, "is_neg") != frame.true))
            with provided(is_plain.get() & (load(tensor + 20, np.uint8) == _DLPACK_COMPLEX)):
                is_plain.set(self._method(x, "is_conj") != frame.true)
            tracked = frame.own(frame.api("PyObject_GetAttr", x, self.names["requires_grad"]))
            with provided(is_plain.get() & (tracked == frame.true)):
                is_plain.set(frame.call(is_grad_enabled) != frame.true)
            with provided(is_plain.get()):
                data, device, dtype, shape, strides, offset = (word(tensor, i) for i in range(6))
                self.words.push(device, dtype)
                self._note_axes(data + offset, ndim, shape, strides)
                self._found(x, data + offset)

    def _integer(self, x: Value) -> None:
        overflow = native.stack_memory(8)
        number = self.frame.api("PyLong_AsLongLongAndOverflow", x, overflow)
        with provided(_int32(overflow) == 0):
            self.words.push(number >> 63, native.leading_zeros(number ^ number >> 63))
            self._found(x, number)

    def read(self, x: Value) -> None:
        frame, before = self.frame, self.arrays.size
        reader = native.Variable(frame.api("PyDict_GetItemWithError", self.readers, type_of(x)))
        with provided(reader.get() == 0):
            frame.raise_if(frame.api("PyErr_Occurred") != 0)
            reader.set(frame.call(self.new_reader, x))
        words, describe, extra = (word(items_of(reader.get()), i) for i in range(3))
        code, details = word(bytes_of(words)), bytes_of(words) + 8
        self.words.push(type_of(x))
        with provided(code == _NUMPY):
            self._numpy(x)
        with provided((code == _TENSOR) | (code == _WINDOW)):
            self._strided(x, details, code == _TENSOR)
        with provided(code == _TORCH):
            self._torch(x, word(details), extra)
        with provided(code == _BITS):  # the number is its object's first field
            self._found(x, word(x + HEAD) & word(details))
        with provided(code == _INTEGER):
            self._integer(x)
        with provided(self.arrays.size == before):
            described = items_of(frame.call(describe, x))
            array, pointer, key = (word(described, i) for i in range(3))
            set_word(self.words.address, self.words.size - 1, ~type_of(x))
            self.objects.push(key)
            self._found(array, frame.low_bits(pointer), pointer)

    def key(self) -> Value:
        frame = self.frame
        words = frame.api("PyBytes_FromStringAndSize", self.words.address, 8 * self.words.size)
        self.objects.push(frame.own(words))
        key = frame.own(frame.api("PyTuple_New", self.objects.size))
        for position in loop(0, self.objects.size):
            item = word(self.objects.address, position)
            frame.api("Py_IncRef", item)
            set_word(items_of(key), position, item)
        return key

    def finish(self, way: Shortcut, x: Value, out: Value, has_out: Value) -> None:
        frame, pointers = self.frame, self.pointers
        array = word(self.arrays.address, frame.trusted(way.data))
        with provided(way.handle != frame.none):
            set_word(pointers.address, 0, select(has_out, array, x))
            set_word(pointers.address, 1, select(has_out, out, array))
            frame.give(frame.call_on(way.handle, pointers.address, pointers.size))
        result, scratch = items_of(frame.call(way.new_result, array)), native.Variable(staged(0))
        pointers.push(word(result, 1))
        with provided(way.new_scratch != frame.none):
            scratch.set(items_of(frame.call(way.new_scratch, array)))
            pointers.push(word(scratch.get(), 1))
        set_word(pointers.address, 1, frame.call(way.current_stream))
        frame.call_on(way.run, pointers.address + 8, pointers.size - 1)
        with provided(scratch.get() != 0):
            frame.call(way.release_scratch, word(scratch.get()), way.device)
        frame.give(word(result))


def follow(frame: Frame) -> None:
    """`follow(shortcuts, operation, options, x, out, others)` gives the result, or a Miss."""
    shortcuts, operation, options, _, out, others = (word(frame.arguments, i) for i in range(6))
    several = type_of(out) == frame.state(4)[3]
    outputs = select(several, items_of(out), frame.arguments + 8 * 4)
    inputs, count = 1 + length_of(others), native.Variable((out != frame.none).astype(np.int64))
    with provided(several):
        count.set(length_of(out))
    total = inputs + count.get()
    room = select(total > _MOST_OPERANDS, 0, total)
    frame.make_room(12 + 10 * room)
    call = _Call(frame, room)
    with provided(room == 0):
        call.give_up(frame.none)

    def operand(position: Value) -> Value:
        later = select(position < inputs, items_of(others) - 8, outputs - 8 * inputs)
        return word(select(position == 0, frame.arguments + 8 * 3, later), position)

    call.objects.push(operation, options)
    for position in loop(0, total):
        call.read(operand(position))
        is_copy = word(call.arrays.address, position) != operand(position)
        with provided(is_copy & (position >= inputs)):
            call.give_up(frame.none)
    call.words.push(inputs)
    with provided(total > inputs):
        in_place = word(call.addresses.address) == word(call.addresses.address, inputs)
        call.words.push(in_place.astype(np.int64))
    key = call.key()
    found = frame.api("PyDict_GetItemWithError", shortcuts, key)
    with provided(found == 0):
        frame.raise_if(frame.api("PyErr_Occurred") != 0)
        call.give_up(key)
    fields = items_of(frame.keep(found))  # another thread may empty the cache meanwhile
    way = Shortcut(*(word(fields, i) for i in range(len(Shortcut._fields))))
    call.finish(way, operand(frame.trusted(way.data)), out, total > inputs)


def follower() -> Callable[..., Any]:
    return builtin(follow, _readers, _new_reader, Miss, tuple, _NAMES)
