"""Which element of a line stands at an index beyond its ends, under SciPy's ndimage names.

| Mode | Around `a b c d` | `numpy.pad`, PyWavelets |
|---|---|---|
| "reflect" | `c b a | a b c d | d c b` | "symmetric" |
| "mirror" | `d c b | a b c d | c b a` | "reflect" |
| "wrap" | `b c d | a b c d | a b c` | "wrap", "periodic" |
| "nearest" | `a a a | a b c d | d d d` | "edge", "constant" |
| "constant" | `k k k | a b c d | k k k` | "constant", "zero" |

Indices and sizes are signed, and twice the size must fit their dtype. A mode is a name, or its
position in `MODES` as a staged integer, with which one kernel serves them all.
"""

from __future__ import annotations

from typing import Any

from ferrum_numba.jit.control import Condition, both, either, where
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.simd import all_lanes
from ferrum_numba.jit.values import Value, unify

MODES = ("reflect", "mirror", "wrap", "nearest", "constant")


def _code(mode: str | Value) -> int | Value:
    return MODES.index(mode) if isinstance(mode, str) else mode


def _is(mode: str | Value, name: str) -> Condition:
    return _code(mode) == _code(name)


def _unsigned(number: Value) -> Value:
    return number.view(f"u{number.dtype.itemsize}")


def is_inside(index: Value, size: Any) -> Value:
    index, size = unify(index, size)
    return _unsigned(index) < _unsigned(size)


def is_stored(index: Value, size: Any, mode: str | Value) -> Condition:
    """False where the constant stands at `index`."""
    return either(_code(mode) != _code("constant"), is_inside(index, size))


def folded(index: Value, size: Any, mode: str | Value) -> Value:
    """The place in `range(size)` of what stands at `index`, a scalar or a vector, however far out.

    For "constant" it is the nearest, so that it is safe to read. Only an index more than a whole
    line away costs a division.
    """
    index, size = unify(index, size)
    last, wraps = size - 1, _is(mode, "wrap")
    clamps = either(_is(mode, "nearest"), _is(mode, "constant"))
    nearest = where(index < 0, 0, where(index > last, last, index))
    if clamps is True:
        return nearest
    mirrors = both(_is(mode, "mirror"), last > 0)  # one element has no neighbour to mirror
    turn = where(mirrors, last + last, last + size)  # the sum of an index and its image
    period = where(wraps, size, where(mirrors, turn, turn + 1))
    index = where(clamps, nearest, index)
    near = where(index < 0, index + period, where(index >= period, index - period, index))
    phase = branch(all_lanes(is_inside(near, period)), lambda: near, lambda: index % period)
    return where(phase > last, turn - phase, phase)
