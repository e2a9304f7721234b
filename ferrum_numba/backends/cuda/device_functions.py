"""The collectives as device functions, for users' own `@cuda.jit` kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import collectives, ptx, ptx_sync
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.jit.bundles import Combine, choose, leaves
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import minimum
from ferrum_numba.jit.gpu import unrolled
from ferrum_numba.jit.tracing import trace
from ferrum_numba.jit.tracing.integers import with_integers
from ferrum_numba.jit.values import Value, constant

DeviceFunction = Callable[[Any], Any]


def _numbers(value: Any) -> list[Any]:
    numbers = list(value) if isinstance(value, tuple) else [value]
    if not all(type(number) in (Value, Complex) for number in numbers):
        raise TypeError("a collective takes a number or a flat tuple of numbers")
    return numbers


def _packed(like: Any, numbers: Any) -> Any:
    return getattr(like, "_make", tuple)(numbers) if isinstance(like, tuple) else numbers[0]


def _as(like: Any, number: Any) -> Any:
    """A staged or a Python number in the dtype of `like`."""
    if isinstance(like, Complex):
        parts = (number, 0) if isinstance(number, Value) else (number.real, number.imag)
        return Complex(*(_as(like.real, part) for part in parts))
    return number.astype(like.dtype) if isinstance(number, Value) else constant(number, like.dtype)


def _kind(number: Any) -> str:
    return "c" if isinstance(number, Complex) else number.dtype.kind.replace("u", "i")


def _staged(combine: Combine, value: Any) -> Combine:
    """The user's plain Python function, for values like `value`."""
    numbers = _numbers(value)
    count, kinds = len(numbers), "".join(map(_kind, numbers)) * 2
    floats = [part.dtype for part in leaves(value) if part.dtype.kind == "f"]

    def of_numbers(*both: Any) -> Any:
        return combine(_packed(value, both[:count]), _packed(value, both[count:]))

    graph = trace(of_numbers, kinds, max(floats, default=np.dtype(np.float64)), several=True)
    graph = with_integers(graph, {i: x.dtype for i, x in enumerate(numbers * 2) if kinds[i] == "i"})
    returned = graph.result_kinds
    if len(returned) != count or any(
        "bifc".index(new) > "bifc".index(old) for new, old in zip(returned, kinds, strict=False)
    ):
        raise TypeError(
            f"combine takes numbers of kinds {kinds[:count]!r} and returns {returned!r}; it must "
            "return what it takes, so convert the value before the call"
        )

    def staged(a: Any, b: Any) -> Any:
        results = graph.replay_all(*_numbers(a), *_numbers(b))
        return _packed(value, list(map(_as, numbers, results)))

    return staged


def _initial(value: Any, given: Any) -> Any:
    pairs = zip(_numbers(value), given if isinstance(given, tuple) else [given], strict=True)
    return _packed(value, [_as(*pair) for pair in pairs])


def _lanes() -> Value:
    """The threads in this warp: fewer in the last one, if the block is not of whole warps."""
    return minimum(ptx.block_threads() - (ptx.thread_number() & -WARP), WARP)


def warp_reduce(combine: Combine) -> DeviceFunction:
    """A device function that gives each thread the total of its warp's values.

    A value is a number or a tuple of numbers. `combine(earlier, later)` is plain Python, and must
    be associative. Every thread of the warp must make the call.
    """

    @unrolled
    def warp_reduce(value: Any) -> Any:
        return collectives.warp_reduce(value, _staged(combine, value), lanes=_lanes())

    return warp_reduce


def warp_scan(combine: Combine, *, exclusive_from: Any = None) -> DeviceFunction:
    """As `warp_reduce`, but a thread gets the total up to and including its own value.

    With `exclusive_from`, it gets that of this number and the values before its own.
    """

    @unrolled
    def warp_scan(value: Any) -> Any:
        staged, lanes = _staged(combine, value), _lanes()
        prefix = collectives.warp_scan(value, staged, lanes=lanes)
        if exclusive_from is None:
            return prefix
        first = _initial(value, exclusive_from)
        before = collectives.shuffle("up", prefix, 1, lanes=lanes)
        return choose(ptx_sync.lane_index() > 0, staged(first, before), first)

    return warp_scan


def block_reduce(combine: Combine) -> DeviceFunction:
    """As `warp_reduce`, over a block of any size and shape. It is also a barrier."""

    @unrolled
    def block_reduce(value: Any) -> Any:
        staged = _staged(combine, value)
        return collectives.block_reduce(value, staged, ptx.block_threads(), ptx.thread_number())

    return block_reduce


def block_scan(combine: Combine, *, exclusive_from: Any = None) -> DeviceFunction:
    """As `warp_scan`, over a block of any size and shape. It is also a barrier."""

    @unrolled
    def block_scan(value: Any) -> Any:
        first = None if exclusive_from is None else _initial(value, exclusive_from)
        scanned = collectives.block_scan(
            value, _staged(combine, value), ptx.block_threads(), ptx.thread_number(), first
        )
        return scanned.inclusive if first is None else scanned.exclusive

    return block_scan
