"""Which axes of two arrays are multiplied together, and where the others go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

SUMMED = 0


class Pairing(NamedTuple):
    """For each axis of an operand, the result's axis counted from its end, or SUMMED.

    At most one axis of each is summed. Axes that go to the same place broadcast together.
    """

    a: tuple[int, ...]
    b: tuple[int, ...]


def _leading(count: int, before: int) -> range:
    """`count` places in a row, which `before` more follow."""
    return range(-count - before, -before)


def _require(least: int, name: str, ndim: int) -> None:
    if ndim < least:
        wanted = "a matrix" if least == 2 else "a vector"
        raise ValueError(f"{name} has {ndim} dimensions; it must be at least {wanted}")


def _of_cores(a_ndim: int, b_ndim: int, has_rows: bool, has_columns: bool) -> Pairing:
    _require(1 + has_rows, "a", a_ndim)
    _require(1 + has_columns, "b", b_ndim)
    core = has_rows + has_columns
    return Pairing(
        (*_leading(a_ndim - 1 - has_rows, core), *[-core] * has_rows, SUMMED),
        (*_leading(b_ndim - 1 - has_columns, core), SUMMED, *[-1] * has_columns),
    )


def as_matmul(a_ndim: int, b_ndim: int) -> Pairing:
    return _of_cores(a_ndim, b_ndim, a_ndim > 1, b_ndim > 1)


def as_matvec(a_ndim: int, b_ndim: int) -> Pairing:
    return _of_cores(a_ndim, b_ndim, True, False)


def as_vecmat(a_ndim: int, b_ndim: int) -> Pairing:
    return _of_cores(a_ndim, b_ndim, False, True)


def _around(ndim: int, summed: Sequence[int], before: int) -> tuple[int, ...]:
    places = iter(_leading(ndim - len(summed), before))
    return tuple(SUMMED if axis in summed else next(places) for axis in range(ndim))


def as_vecdot(a_ndim: int, b_ndim: int, axis: int) -> Pairing:
    _require(1, "a", a_ndim)
    _require(1, "b", b_ndim)
    return Pairing(*(_around(n, [normalize_axis_index(axis, n)], 0) for n in (a_ndim, b_ndim)))


def as_tensordot(a_ndim: int, b_ndim: int, a_axes: Sequence[int], b_axes: Sequence[int]) -> Pairing:
    """Each has one axis to sum over, or neither has any."""
    a_axes, b_axes = map(normalize_axis_tuple, (a_axes, b_axes), (a_ndim, b_ndim), ["axes"] * 2)
    return Pairing(_around(a_ndim, a_axes, b_ndim - len(b_axes)), _around(b_ndim, b_axes, 0))


def as_dot(a_ndim: int, b_ndim: int) -> Pairing:
    return as_tensordot(a_ndim, b_ndim, (-1,), (max(b_ndim - 2, 0),))


def as_given(a_ndim: int, b_ndim: int, pairing: Pairing) -> Pairing:
    return pairing
