"""What a trace read from outside the function, kept so that it can be read again and compared."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from ferrum_numba.jit.tracing.numbers import Traced

VALUES = (numbers.Number, np.generic, np.dtype, str, bytes, range, type(None))


def _same(a: Any, b: Any) -> bool:
    """Whether a trace cannot tell them apart. Other objects must be the very same."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, bytes | str | MethodType | BuiltinFunctionType):
        return a == b
    return isinstance(a, VALUES) and a == b and repr(a) == repr(b)  # 0.0 is not -0.0


def _content(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.dtype.str, array.shape, array.tobytes()


class Looks:
    """It errs only one way: what cannot be compared counts as changed."""

    def __init__(self) -> None:
        self._looks: dict[Any, tuple[Callable[[], Any], Any]] = {}
        self._complete = True

    def at(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Call `function`, and note what it gave."""
        look = partial(function, *arguments, **keywords)
        try:
            seen = look()
        except Exception:
            self.give_up()  # the traced function may catch it
            raise
        key = (function if isinstance(function, BuiltinFunctionType) else id(function), id(seen))
        self._looks[*key, *map(id, (*arguments, *keywords.values()))] = look, seen
        return seen

    def give_up(self) -> None:
        """The function did something that must not, or cannot, be repeated on its own."""
        self._complete = False

    def through(self, items: Iterable[Any]) -> Iterable[Any]:
        if isinstance(items, tuple | list | dict | set | np.ndarray):
            return self.at(tuple, items)
        self.give_up()
        return items

    def hand_over(self, *objects: Any) -> None:
        """Code that is not watched is about to read these."""
        for each in objects:
            if isinstance(each, dict):
                self.hand_over(*self.at(lambda named: tuple(named.items()), each))
            elif isinstance(each, tuple | list):
                self.hand_over(*(each if isinstance(each, tuple) else self.at(tuple, each)))
            elif isinstance(each, np.ndarray) and not each.dtype.hasobject:
                self.at(_content, each)
            elif not isinstance(each, (Traced, type, *VALUES)):
                self.give_up()

    def still_hold(self) -> bool:
        if not self._complete:
            return False
        try:
            for look, seen in self._looks.values():
                if (now := look()) is not seen and not _same(now, seen):
                    return False
        except Exception:  # a new trace will raise it where the user can see
            return False
        return True
