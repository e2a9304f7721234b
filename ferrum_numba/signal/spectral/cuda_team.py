"""What the GPU's kernels for frames share: finding their lines, and summing over turns."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.fft.cuda.kernels import seated
from ferrum_numba.fft.cuda.memories import GlobalLine, address_of
from ferrum_numba.fft.cuda.slots import Held
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, loop, minimum
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.cuda_core import on_chip
from ferrum_numba.signal.spectral.cuda_specs import (
    Constants,
    FramesKernel,
)


class Place:
    """Where a line lies: its `number` among its signal's lines, and that signal's addresses."""

    def __init__(self, line: Value, pointers: tuple[Value, ...], given: Constants) -> None:
        last = (given.lines - 1).astype(line.dtype)
        number, *batch = (
            x.astype(np.int64) for x in coordinates_of(minimum(line, last), given.sizes)
        )
        strides = *(source.batch for source in given.sources), given.target
        self.exists, self.number = line <= last, number
        *self.sources, self.target = (
            sum(map(operator.mul, batch, steps), pointer)
            for pointer, steps in zip(pointers, strides, strict=True)
        )


class Seated:
    """A team of threads with its lines: a warp that waits for no other, or else the block.

    It is the block if neighbouring threads will go `across` the lines.
    """

    def __init__(
        self, spec: FramesKernel, pointers: tuple[Value, ...], given: Constants, shared: Value,
        across: bool,
    ) -> None:  # fmt: skip
        self.spec, self.pointers, self.given = spec, pointers, given
        counter = np.uint64 if spec.wide else np.uint32
        self.space, self.first_line = seated(spec.tile, spec.precision, across, counter, shared)
        self.team = self.space.team
        ptx_async.follow_earlier_launches(spec.follows)
        self.core = on_chip(spec.core, self.space, given.core_tables)

    def place_of(self, line: Index) -> Place:
        def locate() -> Place:
            first = self.first_line
            return Place(first + line.staged().astype(first.dtype), self.pointers, self.given)

        return remember(("place", line), locate)

    def row(self, place: Place, number: Value) -> GlobalLine:
        spec, given = self.spec, self.given
        start = place.target + number * given.row_stride
        return GlobalLine(spec.target, spec.precision, start, given.bin_stride, place.exists)

    def weighed(self, k: Any, z: Complex, valid: Condition) -> Complex:
        dtype, precision = self.spec.weights, self.spec.precision
        if dtype is None:
            return z
        address = address_of(self.given.weights, k, dtype.itemsize)
        return z * Complex(*ptx.load_table(*address, precision, 1 + (dtype.kind == "c"), valid))

    def summed(self, spectra_of: Callable[[Value], list[Held]], parts: int) -> Held:
        """The sums over the turns of one spectrum's powers, or of two spectra's products."""
        spec, zero = self.spec, constant(0, self.spec.precision)
        most = self.core.length // spec.tile.width + max(spec.core.radices)
        sums = [[Variable(zero) for _ in range(parts)] for _ in range(most)]
        self.space.in_use = True
        for turn in loop(0, self.given.turns.astype(np.int32), rolled=True):
            spectra = spectra_of(turn)
            for slot, total in zip(spectra[0], sums[: len(spectra[0])], strict=True):
                x, y = spectra[0][slot], spectra[-1][slot]
                z = Complex(*(part.get() for part in total)) + y * x.real
                z += y.times_minus_i() * x.imag
                for part, value in zip(total, (z.real, z.imag), strict=False):
                    part.set(value)
        totals = (Complex(*(part.get() for part in total)) for total in sums)
        return dict(zip(spectra[0], totals, strict=False))


def with_window(
    spec: FramesKernel, pointers: tuple[Value, ...], constants: Constants
) -> tuple[tuple[Value, ...], Constants]:
    """A window that is given moves from the pointers to the constants."""
    if not spec.given_window:
        return pointers, constants
    return (*pointers[:-2], pointers[-1]), constants._replace(window=pointers[-2])
