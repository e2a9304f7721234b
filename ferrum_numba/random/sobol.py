"""Sobol' points, following `scipy.stats.qmc.Sobol`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.explain import is_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.registry import as_device
from ferrum_numba.jit.control import while_loop
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.simd import any_lane
from ferrum_numba.jit.values import Value
from ferrum_numba.random.bit_generators import refuse_capture
from ferrum_numba.random.distributions import fraction
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.creation import asarray, empty
from ferrum_numba.tensor.elementwise.numbers import fetch
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping
from ferrum_numba.tensor.tensor import Tensor

_WORD = np.dtype(np.uint64)
_SHORTEST_ROW = 64  # points of few dimensions are taken together, to fill vectors


@dataclass(frozen=True)
class _Digits:
    """A coordinate's 64 binary digits: the xor of the directions that the Gray code picks."""

    cost = 120

    def __call__(self, *numbers: Value) -> Sequence[Value]:
        directions, end, shift, first, step, row, offset = numbers
        index = first + row.view(_WORD) * step
        state = code, address, digits = [
            Variable(x) for x in (index ^ index >> 1, directions + offset, shift)
        ]
        for _ in while_loop(lambda: any_lane(code.get() != 0)):
            bits, at, total = (variable.get() for variable in state)
            picked = (bits & 1 != 0) & (at < directions + end)  # lanes past the result run too
            digits.set(total ^ fetch(at, _WORD, _WORD.itemsize, picked))
            code.set(bits >> 1)
            address.set(at + _WORD.itemsize)
        return [digits.get()]


@dataclass(frozen=True)
class _Point:
    dtype: DType
    cost = 4

    def __call__(self, coarse: Value, fine: Value) -> Sequence[Value]:
        digits = (coarse ^ fine) >> 64 - 8 * self.dtype.itemsize
        return [fraction(digits.astype(f"u{self.dtype.itemsize}"), self.dtype)]


def _check_digits(directions: Layout, *arguments: Any) -> Mapped:
    indices = (1, 0), (0, directions.strides[0])
    return Mapped((arguments[-1], directions.shape[0]), _WORD, _Digits(), (), indices, (0,))


def _check_points(coarse: Layout, fine: Layout, dtype: DType) -> Mapped:
    return Mapped((coarse.shape[0], *fine.shape), dtype, _Point(dtype))


_DIGITS = mapping(_check_digits, "directions", "end", "shift", "first", "step", pointwise=False)
_POINTS = mapping(_check_points, "coarse", "fine")


class Sobol:
    """SciPy's points for the same `d`, `scramble`, `bits` and `rng`, as Tensors on `device`."""

    def __init__(
        self,
        d: int,
        *,
        scramble: bool = True,
        bits: int | None = None,
        rng: int | np.random.Generator | None = None,
        device: Device | str | None = None,
    ) -> None:
        from scipy.stats import qmc

        design = qmc.Sobol(d, scramble=scramble, bits=bits, rng=rng)
        unused = np.uint64(64 - design.bits)
        directions, shift = (x.astype(_WORD) << unused for x in (design._sv, design._shift))
        self.__setstate__((directions, shift, bool(scramble), 0, device))

    def __getstate__(self) -> tuple[Any, ...]:
        digits = self._directions.numpy().copy(), self._shift.numpy().copy()
        return *digits, self.scramble, self.num_generated, str(self.device)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        directions, shift, self.scramble, self.num_generated, device = state
        (self.d, self.bits), self.device = directions.shape, as_device(device)
        self._directions, self._shift = (
            asarray(x, device=self.device) for x in (directions, shift)
        )
        self.maxn = 2**self.bits

    def _digits(self, shift: Any, first: int, step: int, rows: int) -> Tensor:
        numbers = np.int64(self._directions.nbytes), shift, np.uint64(first), np.uint64(step)
        return call(_DIGITS, (rows,), self._directions, None, *numbers)

    def _check_room(self, n: int) -> None:
        if operator.index(n) < 0:
            raise ValueError(f"n must not be negative, got {n}")
        if self.num_generated + int(n) > self.maxn:
            raise ValueError(
                f"n is {n} after {self.num_generated} points, but there are only 2**{self.bits}; "
                "pass more bits"
            )

    def random(self, n: int = 1, *, dtype: DTypeLike = np.float64) -> Tensor:
        """The next `n` points, of shape (n, d). Digits that `dtype` cannot hold are dropped."""
        if (dtype := as_dtype(dtype)) not in (np.float32, np.float64):
            raise TypeError(f"dtype must be float32 or float64, got {dtype}")
        self._check_room(n)
        n, first = int(n), self.num_generated
        if first == 0 and n & n - 1:
            warnings.warn("Sobol' points are balanced only if n is a power of 2", stacklevel=2)
        # The Gray code is linear, so a point is the xor of one at a multiple of `run` and an early
        # one. The points are made in whole runs, and the ends are left out of the view.
        run = 1 << min(n.bit_length() // 2 + 2, max(n.bit_length() - 4, 0))
        skipped = first % run
        runs = -(-(skipped + n) // run)
        together = min(run, 1 << (_SHORTEST_ROW // max(self.d, 1)).bit_length())
        rows = run // together, together * self.d
        points = empty((runs, *rows), dtype, device=self.device)
        refuse_capture(points)
        coarse = self._digits(self._shift, (first - skipped) % self.maxn, run, runs)
        coarse = xp.broadcast_to(coarse[:, None], (runs, together, self.d)).reshape(
            runs, 1, rows[1]
        )
        call(_POINTS, (dtype,), coarse, points, self._digits(np.uint64(0), 0, 1, run).reshape(rows))
        self.num_generated += 0 if is_explaining() else n
        return points.reshape(runs * run, self.d)[skipped : skipped + n]

    def random_base2(self, m: int, *, dtype: DTypeLike = np.float64) -> Tensor:
        """The next 2**m points, which must bring the total to a power of two."""
        if operator.index(m) > self.bits:
            raise ValueError(f"m is {m}, but there are only 2**{self.bits} points; pass more bits")
        total = self.num_generated + 2 ** int(m)
        if m < 0 or total & total - 1:
            raise ValueError(
                f"m is {m} after {self.num_generated} points, which does not make a power of 2; "
                "use random() for points that need not be balanced"
            )
        return self.random(2 ** int(m), dtype=dtype)

    def fast_forward(self, n: int) -> Self:
        """Skip `n` points, at no cost."""
        self._check_room(n)
        self.num_generated += int(n)
        return self

    def reset(self) -> Self:
        """Go back to the first point."""
        self.num_generated = 0
        return self
