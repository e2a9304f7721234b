"""A digest of a Python kernel and of all that it can reach, which is the same in every process."""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import sys
from collections.abc import Iterator
from importlib import import_module
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_KEYED_ALREADY = ("ferrum_numba", "numba", "numba_cuda", "llvmlite", "numpy")  # by their versions
_ABOUT_A_CLASS = ("__dict__", "__weakref__", "__firstlineno__", "_abc_impl", "__dataclass_fields__")


def _package(name: str | None) -> str:
    return (name or "").partition(".")[0]


def _is_library(module_name: str | None) -> bool:
    return _package(module_name) in (*_KEYED_ALREADY, *sys.stdlib_module_names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _imported(code: CodeType) -> Iterator[ModuleType]:
    for instruction in _instructions(code):
        if instruction.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError, ValueError):  # optional, or relative
                yield import_module(instruction.argval)


class _Walk:
    """`names` are those that the function at hand mentions, and so may look up in a module."""

    def __init__(self) -> None:
        self.seen: dict[tuple[int, frozenset[str]], Any] = {}

    def parts(self, thing: Any, names: frozenset[str]) -> Iterator[Any]:
        if thing is None or isinstance(thing, int | float | complex | str | bytes | np.generic):
            yield type(thing).__name__, thing
        elif (key := (id(thing), names if isinstance(thing, ModuleType) else frozenset())) in (
            self.seen
        ):
            yield list(self.seen).index(key)
        else:
            self.seen[key] = thing  # held, so that its id is not used again
            yield type(thing).__qualname__
            for inner in self._contents(thing, names):
                yield from self.parts(*inner)
            yield "end"

    def _contents(self, thing: Any, names: frozenset[str]) -> Iterator[tuple[Any, frozenset[str]]]:
        contents: Any
        if isinstance(thing, FunctionType):
            names = frozenset(
                i.argval for i in _instructions(thing.__code__) if i.opcode in dis.hasname
            )
            contents = self._of_function(thing, names)
        elif isinstance(thing, CodeType):
            contents = thing.co_code, thing.co_consts, thing.co_names, thing.co_argcount
        elif isinstance(thing, ModuleType):
            used = () if _is_library(thing.__name__) else sorted(names & vars(thing).keys())
            contents = thing.__name__, *((name, vars(thing)[name]) for name in used)
        elif isinstance(thing, np.ndarray):
            contents = str(thing.dtype), thing.shape, hashlib.sha256(thing.tobytes()).digest()
        elif isinstance(thing, dict):
            contents = thing.items()
        elif isinstance(thing, set | frozenset):
            contents = sorted(thing, key=repr)
        elif isinstance(thing, tuple | list):
            contents = getattr(thing, "_fields", None), *thing
        elif isinstance(thing, functools.partial):
            contents = thing.func, thing.args, thing.keywords
        elif isinstance(thing, type):
            own = {} if _is_library(thing.__module__) else vars(thing)
            members = [pair for pair in own.items() if pair[0] not in _ABOUT_A_CLASS]
            contents = thing.__module__, thing.__qualname__, thing.__bases__, members
        elif isinstance(thing, staticmethod | classmethod | MethodType):
            contents = thing.__func__, getattr(thing, "__self__", None)
        elif isinstance(thing, property):
            contents = (thing.fget,)
        else:
            contents = self._of_object(thing)
        return ((each, names) for each in contents)

    @staticmethod
    def _of_function(function: FunctionType, names: frozenset[str]) -> Any:
        held = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__
        if _is_library(function.__globals__.get("__name__")):
            return function.__qualname__, held, defaults
        used = [
            (name, function.__globals__[name]) for name in sorted(names & {*function.__globals__})
        ]
        return function.__code__, used, held, defaults, [*_imported(function.__code__)]

    @staticmethod
    def _of_object(thing: Any) -> Any:
        if hasattr(thing, "py_func"):  # a Numba dispatcher
            return thing.py_func, thing.targetoptions
        if hasattr(thing, "_defn"):  # an intrinsic
            return (thing._defn,)
        if (
            hasattr(thing, "__dict__")
            and _package(type(thing).__module__) not in _KEYED_ALREADY[1:]
        ):
            return type(thing), vars(thing)
        return (repr(thing),)  # one that shows an address is merely rebuilt each time


def fingerprint(*things: Any) -> str:
    digest = hashlib.sha256(sys.implementation.cache_tag.encode())
    for part in _Walk().parts(things, frozenset()):
        digest.update(repr(part).encode())
    return digest.hexdigest()
