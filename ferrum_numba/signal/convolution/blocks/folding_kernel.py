"""The kernels that `folding` describes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.fft.cuda.kernels import seated
from ferrum_numba.fft.cuda.memories import GlobalLine
from ferrum_numba.fft.cuda.slots import Slot
from ferrum_numba.fft.cuda.specs import Access
from ferrum_numba.fft.cuda.twiddles import computed_root
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import minimum
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.indices import staged
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.convolution.blocks.cuda_kernel import Part, Shifted, within
from ferrum_numba.signal.convolution.blocks.folding import ColumnKernel, Constants


class _Column:
    """One thread's share of a column: every `width`-th sample of a block."""

    def __init__(
        self, spec: ColumnKernel, pointers: tuple[Value, ...], given: Constants, shared: Value
    ) -> None:
        self.spec, self.given, self.height = spec, given, spec.core.size
        counter, precision = np.uint64 if spec.wide else np.uint32, spec.precision
        space, first = seated(spec.tile, precision, True, counter, shared)
        self.core = Shifted(spec.core, space, given.tables)
        self.slots = self.core.input_slots(True, backwards=spec.unfolds)
        number = first + self.slots[0].line.staged().astype(counter)
        total = given.columns.astype(counter)
        line, matrix, block, column = strided_offsets(
            minimum(number, total - 1), given.sizes, *given.strides
        )
        self.column, position = column.astype(np.int32), block + given.origin + column

        def rows_before(sample: Any) -> Value:
            return within(-(position - sample >> given.width_bits), self.height * spec.halves)

        stop = minimum(block + given.step, given.length) if spec.unfolds else given.length
        low, high = rows_before(block if spec.unfolds else 0), rows_before(stop)
        start = pointers[0] + line + position * given.sample_stride
        stride, dtype = given.sample_stride << given.width_bits, complex_dtype(precision)
        samples = GlobalLine(spec.samples, precision, start, stride, number < total)
        self.samples = Part(samples, low, high - low)
        access = Access(dtype, False, dtype.itemsize, by_columns=True)
        self.rows = GlobalLine(
            access, precision, pointers[1] + matrix, given.row_stride, number < total
        )

    def _scaling(self, slot: Slot) -> Complex:
        """The column's power of the factor by which this row's variable is scaled."""
        quarters = staged(4 * slot.index + (self.height - 1))
        return computed_root(self.given.turn, self.column * quarters)

    def fold(self) -> None:
        held = self.samples.load_block(self.slots, self.spec.halves, self.height)
        for slot, z in self.core.forward(held, True).items():
            self.rows.store(slot.index, z * self._scaling(slot), slot.valid)

    def unfold(self) -> None:
        loaded = {slot: self.rows.load(slot.index, slot.valid) for slot in self.slots}
        held = {
            slot: z * self._scaling(slot).conjugate() * (1 / self.height)
            for slot, z in loaded.items()
        }
        self.samples.store_block(self.core.inverse(held, True), self.spec.halves, self.height)


def build(spec: ColumnKernel) -> Any:
    @unrolled
    def run(pointers: tuple[Value, ...], given: Constants, shared: Value) -> None:
        column = _Column(spec, pointers, given, shared)
        column.unfold() if spec.unfolds else column.fold()

    @cuda_jit
    def block_columns(pointers: tuple[int, ...], given: Constants) -> None:
        """The lines of a tile are neighbouring columns, each in the registers of a few threads."""
        run(pointers, given, cuda.shared.array(0, np.complex128))

    return block_columns
