"""Builtin functions of CPython, written over staged values, for the path that every call takes.

Entering one costs a tenth of a call through ctypes. They are compiled without Numba, for any
processor of this architecture, and reach the C API through a table, so they need no linking.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir

from ferrum_numba.jit import cache, native
from ferrum_numba.jit.control import loop, provided
from ferrum_numba.jit.loader import LoadedCode, target_machine
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import INT64, Variable
from ferrum_numba.jit.trace import builder, emitting_with
from ferrum_numba.jit.values import Value, constant

HEAD = object.__basicsize__  # where an object's own fields start, just after its type
_ITEMS, _BYTES = tuple.__basicsize__, bytes.__basicsize__ - 1
_FASTCALL = 0x80
_FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyErr_Clear", "PyErr_Occurred", "PyErr_BadArgument"),
    *("PyEval_SaveThread", "PyEval_RestoreThread"),
    *("PyObject_GetAttr", "PyObject_Vectorcall", "PyObject_VectorcallMethod"),
    *("PyLong_AsLongLongAndOverflow", "PyLong_AsUnsignedLongLongMask"),
    *("PyLong_FromUnsignedLongLong", "PyNumber_Add", "PyNumber_Rshift"),
    *("PyBytes_FromStringAndSize", "PyDict_GetItemWithError", "PyTuple_New"),
)
_SINGLETONS = None, True

Word = Value | int


def staged(number: Word) -> Value:
    return number if isinstance(number, Value) else constant(number, INT64)


def word(address: Value, position: Word = 0) -> Value:
    return load(address + 8 * position, INT64)


def set_word(address: Value, position: Word, value: Word) -> None:
    store(address + 8 * position, staged(value))


def type_of(reference: Value) -> Value:
    return word(reference + HEAD, -1)


def length_of(sequence: Value) -> Value:
    """Of a tuple, a list or bytes."""
    return word(sequence + HEAD)


def items_of(a_tuple: Value) -> Value:
    return a_tuple + _ITEMS


def bytes_of(some_bytes: Value) -> Value:
    return some_bytes + _BYTES


def status_of(function: Value, *arguments: Word) -> Value:
    """Call a C function that returns an int."""
    returned = native.call_address(function, *map(staged, arguments))
    return returned.astype(np.int32).astype(INT64)


class Stack:
    """Words on the native stack, with room for so many."""

    def __init__(self, room: Word) -> None:
        self.address, self._size = native.stack_memory(8 * room), Variable(staged(0))

    @property
    def size(self) -> Value:
        return self._size.get()

    def push(self, *values: Word) -> None:
        for value in values:
            set_word(self.address, self.size, value)
            self._size.set(self.size + 1)

    def shrink(self, size: Word) -> None:
        self._size.set(staged(size))

    def __iter__(self) -> Iterator[Value]:
        return (word(self.address, position) for position in loop(0, self.size))


class Frame:
    """A call in progress. Objects are addresses; those that it owns are released as it returns."""

    def __init__(self, state: Value, arguments: Value, count: Value) -> None:
        self.arguments, self.count = arguments, count
        self._api, self._state = bytes_of(word(items_of(state))), items_of(state) + 8
        self.none, self.true = (word(self._api, len(_FUNCTIONS) + i) for i in range(2))
        self._result, self._exit = Variable(staged(0)), builder().append_basic_block("exit")
        self._owned: Stack | None = None

    def state(self, count: int) -> list[Value]:
        """What `builtin` was given."""
        return [word(self._state, position) for position in range(count)]

    def api(self, name: str, *arguments: Word) -> Value:
        return native.call_address(word(self._api, _FUNCTIONS.index(name)), *map(staged, arguments))

    def make_room(self, references: Word) -> None:
        """For the most objects that it will own at once. This comes before any way out."""
        self._owned = Stack(references)

    def own(self, reference: Value) -> Value:
        """Take over a new reference, or raise the error that a null one stands for."""
        assert self._owned is not None
        self.raise_if(reference == 0)
        self._owned.push(reference)
        return reference

    def keep(self, borrowed: Value) -> Value:
        self.api("Py_IncRef", borrowed)
        return self.own(borrowed)

    def release(self) -> None:
        """Give up every object that it owns."""
        if self._owned is not None:
            for reference in self._owned:
                self.api("Py_DecRef", reference)
            self._owned.shrink(0)

    def integer(self, number: Value) -> Value:
        return self.own(self.api("PyLong_FromUnsignedLongLong", number))

    def call(self, function: Value, *arguments: Value) -> Value:
        stack = Stack(len(arguments))
        stack.push(*arguments)
        return self.call_on(function, stack.address, stack.size)

    def call_on(self, function: Value, arguments: Value, count: Value) -> Value:
        return self.own(self.api("PyObject_Vectorcall", function, arguments, count, 0))

    def give(self, result: Value) -> None:
        """Return, which must end a branch or the body."""
        self.api("Py_IncRef", result)
        self._result.set(result)
        builder().branch(self._exit)

    def raise_if(self, failed: Value) -> None:
        """Return with the exception that has been set."""
        with provided(failed):
            builder().branch(self._exit)

    def require(self, count: Word) -> None:
        """Raise TypeError if there are fewer arguments."""
        with provided(self.count < count):
            self.api("PyErr_BadArgument")
            builder().branch(self._exit)

    def trusted(self, integer: Value) -> Value:
        """The value of an object that is known to be an int."""
        return self.api("PyLong_AsUnsignedLongLongMask", integer)

    def low_bits(self, integer: Value) -> Value:
        bits = self.trusted(integer)
        with provided(bits == -1):
            self.raise_if(self.api("PyErr_Occurred") != 0)
        return bits

    @contextmanager
    def without_gil(self) -> Iterator[None]:
        thread = self.api("PyEval_SaveThread")
        yield
        self.api("PyEval_RestoreThread", thread)

    def finish(self) -> None:
        builder().position_at_end(self._exit)
        self.release()
        builder().ret(self._result.get().ir)


Body = Callable[[Frame], None]


def _compiled(body: Body) -> cache.Binary:
    module, int64 = ir.Module(), ir.IntType(64)
    module.triple = binding.get_process_triple()
    function = ir.Function(module, ir.FunctionType(int64, [int64] * 3), body.__name__)
    with emitting_with(ir.IRBuilder(function.append_basic_block())):
        frame = Frame(*(Value(argument, INT64) for argument in function.args))
        body(frame)
        frame.finish()
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    return cache.Binary(function.name, target_machine().emit_object(parsed))


def compile_builtin(body: Body) -> cache.Binary:
    target = binding.get_process_triple(), HEAD, _ITEMS, _BYTES
    return cache.cached(f"{body.__module__}.{body.__name__} {target}", lambda: _compiled(body))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_API = np.array(
    [*(_address(ctypes.pythonapi[name]) for name in _FUNCTIONS), *map(id, _SINGLETONS)], np.uint64
).tobytes()
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.cache
def _definition(body: Body) -> Any:
    """A PyMethodDef. It is never freed, since builtins read it until the interpreter has ended."""
    code, name = LoadedCode(compile_builtin(body)), body.__name__.encode()
    definition = (ctypes.c_uint64 * 4)(id(name) + _BYTES, code.address, _FASTCALL, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, code, name)))
    return definition


def builtin(body: Body, *state: Any) -> Callable[..., Any]:
    """A function of positional arguments, which keeps its `state` alive."""
    return _new_builtin(_definition(body), (_API, *state), None)


def packed(*words: int) -> bytes:
    return np.array([each & (1 << 64) - 1 for each in words], np.uint64).tobytes()
