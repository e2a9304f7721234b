"""How a kernel is told of a product's matrices: what it is compiled for, and what it is passed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer
from ferrum_numba.blas.finishing import Finish
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS


class Steps(NamedTuple):
    """A matrix's strides, as kernel constants."""

    down: Any
    across: Any
    batch: tuple[Any, ...]

    @staticmethod
    def of(x: Matrix) -> Steps:
        return Steps(x.down, x.across, x.batch)


def is_deep(x: Matrix) -> bool:
    """Whether k has the smaller stride, in an operand that has a row for each line."""
    return not x.down or 0 < abs(x.across) <= abs(x.down)


def buffers_of(x: Matrix) -> tuple[Buffer, ...]:
    """Its address, or the one or two words of its value."""
    if x.by_value and x.dtype.itemsize > 8:
        return Buffer(x.slot, word=0), Buffer(x.slot, word=1)
    return (Buffer(x.slot, x.offset),)


@dataclass(frozen=True)
class Access:
    """One access takes `run` elements of a row. With a run of 1 the strides may be anything.

    A matrix that `repeats` has one element for a whole row.
    """

    dtype: DType
    run: int
    alignment: int
    conjugate: bool = False
    repeats: bool = False
    by_value: bool = False

    @staticmethod
    def of(x: Matrix, run: int = 1) -> Access:
        """With the longest run up to `run` that the matrix allows."""
        run = max(1, min(run, x.row_alignment // x.dtype.itemsize)) if x.has_dense_rows else 1
        alignment = run * x.dtype.itemsize if run > 1 else x.element_alignment
        return Access(x.dtype, run, alignment, x.conjugate)

    @staticmethod
    def widest(x: Matrix, columns: int = 0) -> Access:
        """16 bytes or one element, so that few kernels are compiled. Runs divide `columns`."""
        run = WIDEST_ACCESS // x.dtype.itemsize
        return Access.of(x, run if x.row_alignment == WIDEST_ACCESS and columns % run == 0 else 1)

    @staticmethod
    def of_term(x: Matrix, run: int) -> Access:
        if x.across:
            return Access.of(x, run)
        return Access(x.dtype, 1, x.element_alignment, repeats=True, by_value=x.by_value)


class Targets(NamedTuple):
    """An `Ending`'s constants: the result's size, then its steps and those of each term.

    Rows that are folded have the `folds`' sizes, and each matrix has its `folded` strides.
    """

    m: Any
    n: Any
    steps: tuple[Steps, ...]
    folds: tuple[Divisor, ...]
    folded: tuple[tuple[Any, ...], ...]

    @staticmethod
    def of(product: Product) -> Targets:
        matrices = product.out, *product.terms.values()
        steps, folds = tuple(map(Steps.of, matrices)), tuple(map(Divisor.of, product.folds))
        return Targets(
            product.m, product.n, steps, folds, tuple(x.folded for x in matrices if folds)
        )


@dataclass(frozen=True)
class Ending:
    """How sums become results. `writing.Writer` does it, in runs of `out.run` elements.

    With `by_columns`, it is a column of the result that lies together in memory.
    """

    accumulator: DType
    finish: Finish
    out: Access
    terms: tuple[tuple[str, Access], ...]
    triangle: str
    by_columns: bool

    @staticmethod
    def of(product: Product, out: Access | None = None) -> Ending:
        if out is None:
            out = (
                Access.of(product.out)
                if product.triangle
                else Access.widest(product.out, product.n)
            )
        terms = tuple((name, Access.of_term(x, out.run)) for name, x in product.terms.items())
        by_columns = 0 < abs(product.out.down) < abs(product.out.across)
        return Ending(product.accumulator, product.finish, out, terms, product.triangle, by_columns)


def ending_buffers(product: Product) -> tuple[Buffer, ...]:
    return tuple(each for x in (product.out, *product.terms.values()) for each in buffers_of(x))


@dataclass(frozen=True)
class Rescue:
    """The operands as the caller gave them, for `splitting.rescuer`."""

    a: Access
    b: Access

    @staticmethod
    def of(product: Product | None) -> tuple[Rescue | None, tuple[Buffer, ...], tuple[Any, ...]]:
        """With its buffers and constants."""
        if product is None:
            return None, (), ()
        a, b = product.a, product.b
        buffers = *buffers_of(a), *buffers_of(b)
        return Rescue(Access.of(a), Access.of(b)), buffers, (Steps.of(a), Steps.of(b), product.k)
