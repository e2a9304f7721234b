"""A traced function's view of what it captured: globals, closures, defaults, and what they hold.

`math.sin(x)` and `window[i]` give their argument no say, so the function runs as a copy in which
`math` and `window` are stand-ins. Nothing that other code can see is patched. Every look at the
originals is noted, so that repeating the looks tells whether a new trace would be the same.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import enum
import functools
import numbers
import operator
from collections.abc import Callable, Hashable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ferrum_numba.core.adapters import NUMPY
from ferrum_numba.core.kinds import Transfer, kind_of
from ferrum_numba.jit.tracing.looks import Looks
from ferrum_numba.jit.tracing.numbers import Traced, lookup
from ferrum_numba.jit.tracing.standard_library import REPLACEMENTS

_SEEN_AS_THEY_ARE = (
    Traced, numbers.Number, np.generic, str, bytes, enum.Enum, range, slice, type(None),
    BaseException,
)  # fmt: skip


class Captures:
    """The stand-ins of one trace: one for each object, so that `is` keeps its meaning."""

    def __init__(self) -> None:
        self._stand_ins: dict[int, StandIn] = {}
        self.looks = Looks()

    def see(self, value: Any) -> Any:
        if type(value) is StandIn or isinstance(value, _SEEN_AS_THEY_ARE):
            return value
        if isinstance(value, type) and issubclass(value, BaseException):
            return value
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return self.looks.at(operator.getitem, value, ())
        if id(value) not in self._stand_ins:
            self._stand_ins[id(value)] = StandIn(value, self)
        return self._stand_ins[id(value)]

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """A call that involves no traced number is an ordinary one."""
        function = original(function)
        plain, named = original(arguments), original(keywords)
        if not _holds_traced([plain, named]):
            return self.see(self.looks.at(function, *plain, **named))
        if isinstance(function, Hashable) and function in REPLACEMENTS:
            self.looks.hand_over(*plain, *named.values())
            return REPLACEMENTS[function](*plain, **named)
        wrapped = getattr(function, "__wrapped__", None)  # a wrapper has copies of its attributes
        if hasattr(function, "traced_as") and wrapped is None:  # the library's own
            self.looks.hand_over(*plain, *named.values())
            return function.traced_as(*plain, **named)
        if isinstance(function, FunctionType) and getattr(function, "py_func", 0) is not wrapped:
            return self._copy(function)(*arguments, **keywords)
        if isinstance(function, functools.partial):
            bound = self._see_each(function.keywords)
            first = map(self.see, function.args)
            return self.call(function.func, *first, *arguments, **(bound | keywords))
        if isinstance(function, MethodType):
            return self.call(function.__func__, self.see(function.__self__), *arguments, **keywords)
        if hasattr(function, "py_func"):  # fused, or compiled by Numba
            return self.call(function.py_func, *arguments, **keywords)
        if hasattr(function, "cache_info"):  # memoized by functools
            return self.call(function.__wrapped__, *arguments, **keywords)
        if callable(function) and isinstance(type(function).__call__, FunctionType):
            return self.call(self.looks.at(getattr, function, "__call__"), *arguments, **keywords)
        self.looks.hand_over(*plain, *named.values())
        return self.see(function(*plain, **named))

    def _see_each(self, named: dict[str, Any]) -> dict[str, Any]:
        self.looks.at(tuple, named)
        return {name: self.see(self.looks.at(named.get, name)) for name in named}

    def _copy(self, function: FunctionType) -> FunctionType:
        scope = dict(function.__globals__)
        for name in _global_names(self.looks.at(getattr, function, "__code__")):
            value = self.looks.at(function.__globals__.get, name)
            if name in scope:
                scope[name] = self.see(value)
            elif name in ("globals", "eval"):
                self.looks.give_up()
        scope["__builtins__"] = vars(builtins) | {
            name: self.see(getattr(builtins, name)) for name in _REPLACED_BUILTINS
        }
        defaults = tuple(map(self.see, self.looks.at(getattr, function, "__defaults__") or ()))
        names = function.__code__.co_freevars
        closure = tuple(map(self._cell, names, function.__closure__ or ()))
        copy = FunctionType(function.__code__, scope, function.__name__, defaults, closure)
        if function.__code__.co_kwonlyargcount:
            named = self.looks.at(getattr, function, "__kwdefaults__")
            copy.__kwdefaults__ = self._see_each(named or {})
        return copy

    def _cell(self, name: str, cell: CellType) -> CellType:
        if name != "__class__":  # super() needs the class itself
            with contextlib.suppress(ValueError):  # the variable has no value yet
                return CellType(self.see(self.looks.at(getattr, cell, "cell_contents")))
        return cell


_REPLACED_BUILTINS = [
    "__import__",
    *(name for name, value in vars(builtins).items() if callable(value) and value in REPLACEMENTS),
]


@functools.lru_cache(maxsize=256)
def _global_names(code: CodeType) -> frozenset[str]:
    loads = (i for i in dis.get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(load.argval for load in loads).union(*inner)


def _holds_traced(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return any(map(_holds_traced, value))
    return isinstance(value, Traced)


def _on_host(container: Any) -> np.ndarray[Any, Any]:
    return np.asarray(container) if kind_of(container) is NUMPY else Transfer.to_host(container)


def original(value: Any) -> Any:
    """`value` without stand-ins. A container that has none is not copied."""
    if type(value) is StandIn:
        return value._original
    if type(value) not in (tuple, list, dict):
        return value
    items = list(value.values() if type(value) is dict else value)
    plain = [original(item) for item in items]
    if all(map(operator.is_, items, plain)):
        return value
    return dict(zip(value, plain, strict=True)) if type(value) is dict else type(value)(plain)


class StandIn:
    """Behaves as the original, and gives stand-ins for whatever is reached through it."""

    __slots__ = ("_captures", "_original")
    _captures: Captures
    _original: Any

    def __init__(self, value: Any, captures: Captures) -> None:
        object.__setattr__(self, "_original", value)
        object.__setattr__(self, "_captures", captures)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):  # NumPy is about to read all of it
            self._captures.looks.hand_over(self._original)
            return getattr(self._original, name)
        return self._captures.see(self._captures.looks.at(getattr, self._original, name))

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._captures.call(self._original, *arguments, **keywords)

    def __getitem__(self, key: Any) -> Any:
        container, key, looks = self._original, original(key), self._captures.looks
        if _holds_traced(key):
            looks.hand_over(container)
        if isinstance(key, Traced):
            return lookup(_on_host(container), key)
        if isinstance(key, tuple) and _holds_traced(key):  # a row of a table: table[2, i]
            (traced, *more) = [item for item in key if isinstance(item, Traced)]
            if more:
                raise TypeError("only one subscript of an array can be traced; flatten the array")
            line = tuple(slice(None) if item is traced else item for item in key)
            return lookup(_on_host(container)[line], traced)
        return self._captures.see(looks.at(operator.getitem, container, key))

    def __iter__(self) -> Iterator[Any]:
        return map(self._captures.see, self._captures.looks.through(self._original))


def _forward(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def method(self: StandIn, *others: Any) -> Any:
        operands = original((self, *others))
        operands, looks = operands[::-1] if reflected else operands, self._captures.looks
        if name in ("setattr", "setitem", "enter", "exit"):
            looks.give_up()
        if not _holds_traced(operands):
            return self._captures.see(looks.at(function, *operands))
        looks.hand_over(*operands)
        return self._captures.see(function(*operands))

    setattr(StandIn, f"__{'r' if reflected else ''}{name}__", method)


for _function in (len, bool, hash, repr, str, int, float, complex, abs, setattr):
    _forward(_function.__name__, _function)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "invert", "index", "contains", "setitem"):
    _forward(_name, getattr(operator, _name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    _forward(_name, getattr(operator, f"__{_name}__"))
    _forward(_name, getattr(operator, f"__{_name}__"), reflected=True)
_forward("enter", lambda manager: manager.__enter__())
_forward("exit", lambda manager, *error: manager.__exit__(*error))
