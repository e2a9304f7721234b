"""The kernel that takes a block of sums, while it is in the cache, to the result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.blas.cpu.blocks import Band, Place
from ferrum_numba.blas.finishing import Finish
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import memory, simd, spaced
from ferrum_numba.jit.bundles import spread
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import to_store


class Operand(NamedTuple):
    """Along a row it is "dense", "scattered", or the "same" element; or else it is a "value"."""

    dtype: DType
    order: str


class Parts(NamedTuple):
    """A sum is the total of `count` of them, `step` bytes apart."""

    count: Any
    step: Any


@dataclass(frozen=True)
class Write(RecordKernel):
    """The Place of a term that is a value starts with its bits. The sums are dense across."""

    finish: Finish
    accumulator: DType
    out: Operand
    terms: tuple[tuple[str, Operand], ...]
    lanes: int
    has_parts: bool = False

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Span, Band, Parts, Place, Place, *[Place] * len(self.terms)

    def run(self, *records: Any) -> None:
        (items, rows, columns), (band, parts, *places) = records[:3], records[3:]
        operands = Operand(self.accumulator, "dense"), self.out, *dict(self.terms).values()
        steps = [
            x.dtype.itemsize if x.order == "dense" else place.across
            for x, place in zip(operands, places, strict=True)
        ]
        for item in loop(0, items.size):
            for row in loop(0, rows.size, rolled=True):
                starts = [x.address + item * x.item + row * x.down for x in places]
                constants = {
                    name: memory.from_bits(place[: 1 + (term.dtype.itemsize > 8)], term.dtype)
                    if term.order == "value"
                    else simd.load_elements(start, term.dtype)
                    for (name, term), place, start in zip(
                        self.terms, places[2:], starts[2:], strict=True
                    )
                    if term.order in ("value", "same")
                }
                first, stop = band.columns(row, row, columns.size)
                for column in loop(first, stop, self.lanes):
                    here = [
                        x._replace(address=start + column * step)
                        for x, start, step in zip(places, starts, steps, strict=True)
                    ]
                    self._vector(here, parts, constants, stop - column)

    def _vector(
        self, places: list[Place], parts: Parts, constants: dict[str, Any], left: Value
    ) -> None:
        sums, out, *others = places
        terms = dict(constants)
        for (name, term), place in zip(self.terms, others, strict=True):
            if name not in terms:
                step = None if term.order == "dense" else place.across
                terms[name] = spaced.read(place.address, step, term.dtype, self.lanes, left)
        result = spread(self.finish(self._total(sums.address, parts, left), terms), self.lanes)
        dtype = self.out.dtype
        (number,) = to_store([result], [dtype], [dtype])
        step = None if self.out.order == "dense" else out.across
        spaced.write(out.address, step, dtype, number, left)

    def _total(self, address: Value, parts: Parts, left: Value) -> Any:
        part = memory.stored_as(self.accumulator)
        each = self.accumulator.itemsize // part.itemsize

        def read_part(i: Any) -> Value:
            return simd.load_run(address + i * parts.step, part, each * self.lanes, each * left)

        total = Variable(read_part(0))
        for i in loop(1, parts.count, rolled=True) if self.has_parts else ():
            total.set(total.get() + read_part(i))
        return Complex(*simd.deinterleave(total.get())) if each > 1 else total.get()
