"""The steps that reduce large matrices to real tridiagonal or bidiagonal ones, by panels."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.blas.measures import MEASURE
from ferrum_numba.blas.routines import add_product
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import round_up
from ferrum_numba.core.layout import contiguous_strides
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.sizes import tuned
from ferrum_numba.linalg.spectra.arithmetic import only_if, unit_of
from ferrum_numba.linalg.spectra.panels import CREW_WARPS, CREWS_PER_SM, LEFT, RIGHT, Panel
from ferrum_numba.linalg.spectra.resident import can_reside, reduce_resident
from ferrum_numba.linalg.spectra.waves.staged import Wave
from ferrum_numba.linalg.spectra.waves.steps import Body, lanes_of, run_waves, threads_for
from ferrum_numba.linalg.steps import ALL, part
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.views import broadcast_to, matrix_transpose

_BOUNDARY = 128
_PANEL_ON_CPU = 32
_PANELS_ON_GPU = [16, 32]  # a step waits for its corrections, which grow with the panel
_ROWS_FOR_ONE_BLOCK = 32  # below which a barrier among blocks costs more than they save
_BYTES_FOR_A_THREAD = 256 << 10


class Reduced(NamedTuple):
    """Of the matrices divided by `unit_of(largest)`. `beside[i]` joins `i - 1` and `i`.

    Each side has its reflectors, as the columns of a matrix, and their taus.
    """

    diagonal: Any
    beside: Any
    largest: Any
    sides: list[tuple[Any, Any]]


@dataclass(frozen=True)
class _Rescale(Body):
    """A matrix that is not finite becomes zero."""

    algorithm = "scaling"

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        item, i = place
        row, unit = given.matrix[item][i], unit_of(given.largest[item])
        for at in wave.chunks(0, given.columns):
            row.put(at, only_if(unit == unit, row.run(at) * (1 / unit)))


def _zeroed(like: Any, **arrays: tuple[Shape, Any]) -> dict[str, Any]:
    """Temporaries that one step clears."""
    wanted = [(shape, np.dtype(dtype)) for shape, dtype in arrays.values()]
    sizes = (round_up(math.prod(shape) * dtype.itemsize, _BOUNDARY) for shape, dtype in wanted)
    *starts, end = accumulate(sizes, initial=0)
    words = like.temporary((end // 4,), np.dtype(np.int32))
    xp.copyto(words, 0)
    return {
        name: words._view(shape, contiguous_strides(shape, dtype.itemsize), start, dtype)
        for name, (shape, dtype), start in zip(arrays, wanted, starts, strict=True)
    }


def _crew(like: Any, items: int, rows: int, columns: int) -> int:
    """The blocks or the threads that share a matrix."""
    if not isinstance(like.device, Gpu):
        worthwhile = rows * columns * like.itemsize // _BYTES_FOR_A_THREAD
        return max(1, min(thread_count() // items, worthwhile))
    room = CREWS_PER_SM * like.device.limits.sm_count // items
    return max(1, min(room, rows // CREW_WARPS)) if rows > _ROWS_FOR_ONE_BLOCK else 1


def _scale(matrix: Any, rows: int, columns: int, largest: Any) -> None:
    items, size = matrix.shape[0], largest.itemsize
    reals = matrix._view(
        (items, matrix.strides[0] // size), (matrix.strides[0], size), 0, largest.dtype
    )
    call(MEASURE, ("amax",), reals, largest)
    run_waves(
        _Rescale(), (items, rows), threads_for(matrix.size), matrix=matrix, largest=largest,
        columns=columns,
    )  # fmt: skip


def _update(matrix: Any, ours: Any, theirs: Any, start: int, triangle: str = "") -> None:
    """The rest of the matrix loses the panel's `L R^H`."""
    rows, columns = (slice(start, size) for size in matrix.shape[1:])
    rest, left = part(matrix, ALL, rows, columns), matrix_transpose(part(ours, ALL, ALL, rows))
    settings = {"conjugate": (False, matrix.dtype.kind == "c"), "triangle": triangle}
    add_product(left, part(theirs, ALL, ALL, columns), rest, -1, 1, rest, **settings)


def _in_panels(like: Any, m: int, n: int, steps: int, hermitian: bool) -> int:
    """The columns that must go before the rest of a matrix fits in a GPU's SMs."""
    if not isinstance(like.device, Gpu):
        return n
    facts = like.itemsize, hermitian, like.device.limits
    return next((k for k in range(0, n, steps) if can_reside(m - k, n - k, *facts)), n)


def reduce(
    like: Any, shape: Shape, dtype: DType, fill: Callable[[Any], None], hermitian: bool, keeps: bool
) -> Reduced:
    """`fill(matrices)` writes those of this shape, which are not wide, into a temporary."""
    (items, m, n), real, on_gpu = shape, real_dtype(dtype), isinstance(like.device, Gpu)
    lanes = lanes_of(like.device, dtype)
    steps = tuned("reduction", like, _PANELS_ON_GPU) if on_gpu else _PANEL_ON_CPU
    # An odd number of vectors keeps a column from falling into few sets of the cache.
    height, width = ((-(-size // lanes) | (not on_gpu)) * lanes for size in (m, n))
    reflectors = [
        broadcast_to(like.temporary((items, n if keeps else 1, length), dtype), (items, n, length))
        for length in (height, width)[: 2 - hermitian]
    ]
    taus, largest = like.temporary((items, 2, n), dtype), like.temporary((items,), real)
    diagonal, beside = _zeroed(
        like, diagonal=((items, n + 1), real), beside=((items, n + 2), real)
    ).values()
    shares = 1 if on_gpu else _crew(taus, items, m, n)
    stop = _in_panels(taus, m, n, steps, hermitian)
    has_adjoint = on_gpu and not hermitian and stop > 0
    with like.scope():
        work = _zeroed(
            like,
            matrix=((items, round_up(m, lanes), width), dtype),
            adjoint=((items, width if has_adjoint else 1, height), dtype),
            columns_found=((items, 2, height), dtype),
            tails=((items, 2, height), dtype),
            products=((items, 2, shares, height), dtype),
            panels=((items, 2, 2 * min(steps, stop), height), dtype),
            sums=((items, 2 * steps + 1), dtype),
            mail=((items, 2, dtype.itemsize // 4, (m - stop) * (stop < n), 2), np.uint64),
            counters=((-(-stop // steps), items, 2, _BOUNDARY // 8), np.int64),
        )
        counters, matrix = work.pop("counters"), part(work["matrix"], ALL, slice(m), slice(n))
        mail = part(work.pop("mail"), ..., 0)
        adjoint = part(work["adjoint"], ALL, slice(n), slice(m))
        left, right = (part(work["panels"], ALL, side) for side in (LEFT, RIGHT))
        fill(matrix)
        _scale(work["matrix"], m, n, largest)
        if has_adjoint:
            xp.conj(matrix_transpose(matrix), out=adjoint)
        for first in range(0, stop, steps):
            crew = _crew(taus, items, m - first, n - first)
            threads = items * crew if crew > 1 else threads_for(matrix.size * steps)
            run_waves(
                Panel(hermitian), (items, crew), threads, **work,
                counters=part(counters, first // steps, ..., 0), from_left=reflectors[0],
                from_right=reflectors[-1], taus=taus, diagonal=diagonal, beside=beside, rows=m,
                columns=n, first=first, steps=min(steps, n - first), crew=crew,
            )  # fmt: skip
            if first + steps < n:
                _update(matrix, left, right, first + steps, "upper" * (hermitian and not on_gpu))
            if first + steps < n and has_adjoint:
                _update(adjoint, right, left, first + steps)
        if stop < n:
            rest, turn = slice(stop, None), stop & 1 if hermitian else RIGHT
            reduce_resident(
                part(matrix, ALL, rest, rest), hermitian, mail=mail,
                column=part(work["columns_found"], ALL, turn, rest),
                from_left=part(reflectors[0], ALL, rest, rest),
                from_right=part(reflectors[-1], ALL, rest, rest), taus=part(taus, ALL, ALL, rest),
                diagonal=part(diagonal, ALL, rest), beside=part(beside, ALL, rest),
            )  # fmt: skip
    sides = [
        (matrix_transpose(part(vectors, ALL, ALL, slice(length))), part(taus, ALL, side))
        for side, (vectors, length) in enumerate(zip(reflectors, (m, n), strict=False))
    ]
    return Reduced(diagonal, beside, largest, sides)
