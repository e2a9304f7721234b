"""Reducing a matrix that fits in the shared memory of a GPU's SMs, in one launch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.core.integers import round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.control import loop
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.spectra.shares import Bidiagonalizing, Tridiagonalizing, lines_of_vectors
from ferrum_numba.linalg.spectra.waves.staged import Wave
from ferrum_numba.linalg.spectra.waves.steps import Body, run_waves

_STATIC_BYTES, _SHARED_STEP = 2 << 10, 1 << 10
_ROWS_ALONE, _ROWS_FOR_A_BLOCK = 128, 16  # below which more blocks would only add to the mail
_THREADS = 256


@dataclass(frozen=True)
class Resident(Body):
    """A thread has so many `columns`, and a warp takes so many rows `together`.

    It goes on from a `column` that is yet to be reflected. The `crews` take the items in turn.
    """

    hermitian: bool
    threads: int
    columns: int
    together: int
    shared_bytes: int = field(repr=False)
    in_crews: bool = field(repr=False)
    algorithm = "Householder reduction in shared memory"

    @property
    def block(self) -> Resources:
        return Resources(self.threads, self.shared_bytes, together=self.in_crews)

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        share = Tridiagonalizing if self.hermitian else Bidiagonalizing
        for item in loop(place[0], given.items, given.crews, rolled=True):
            share(self, wave, given, item, place[1]).reduce()


def _pitch(size: int, itemsize: int) -> int:
    return size + -size % (WIDEST_ACCESS // itemsize)


def _most_rows(size: int, itemsize: int, sides: int, limits: Limits) -> int:
    line = _pitch(size, itemsize) * itemsize
    return ((limits.shared_per_block - _STATIC_BYTES) // line - lines_of_vectors(sides)) // sides


def can_reside(size: int, columns: int, itemsize: int, hermitian: bool, limits: Limits) -> bool:
    return size <= _most_rows(size, itemsize, 2 - hermitian, limits) * min(limits.sm_count, columns)


def reduce_resident(matrix: Any, hermitian: bool, **arrays: Any) -> None:
    """It is not wide. The `mail` must be zero."""
    (items, size, n), itemsize, limits = matrix.shape, matrix.itemsize, matrix.device.limits
    sides, pitch = 2 - hermitian, _pitch(size, itemsize)
    spread = min(limits.sm_count // items, n // _ROWS_FOR_A_BLOCK) if size > _ROWS_ALONE else 1
    crew = max(-(-size // _most_rows(size, itemsize, sides, limits)), spread)
    crews = min(items, limits.sm_count // crew) if crew > 1 else items
    rows = -(-size // crew)
    nbytes = round_up((sides * rows + lines_of_vectors(sides)) * pitch * itemsize, _SHARED_STEP)
    # Every warp repeats the work on the vectors, so more pay only for many rows on an idle SM.
    neighbours = min(
        -(-crews * crew // limits.sm_count), limits.shared_per_sm // (nbytes + _STATIC_BYTES)
    )
    threads = _THREADS // 2 if neighbours > 3 else _THREADS
    threads = 2 * _THREADS if neighbours < 2 and rows > 4 * _ROWS_FOR_A_BLOCK else threads
    together = 4 if rows >= 4 * threads // WARP and itemsize < WIDEST_ACCESS else 2
    run_waves(
        Resident(hermitian, threads, -(-size // threads), together, nbytes, crew > 1),
        (crews, crew), matrix=matrix, **arrays, items=items, crews=crews, crew=crew, rows=size,
        columns=n, pitch=pitch,
    )  # fmt: skip
