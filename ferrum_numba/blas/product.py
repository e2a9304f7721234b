"""A matrix product as planners see it: one batch of strided matrices for each operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ferrum_numba.blas.finishing import Finish
from ferrum_numba.blas.pairing import SUMMED
from ferrum_numba.blas.problem import Gemm
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, alignment_of, merge_dimensions
from ferrum_numba.core.plans import Task
from ferrum_numba.core.scalars import Scalar

_SHORT_ROW = 32  # rows of results no longer than this should lie next to each other
_OTHER_TRIANGLE = {"lower": "upper", "upper": "lower", "": ""}


@dataclass(frozen=True)
class Matrix:
    """The operand in the runner's `slot`, `offset` bytes on. One passed `by_value` has no memory.

    Strides are in bytes, and zero along an axis that is broadcast or has one element. If the
    rows are those of several axes, `down` is along the first and `folded` along the others.
    """

    slot: int
    dtype: DType
    down: int
    across: int
    batch: tuple[int, ...]
    first_alignment: int
    offset: int = 0
    conjugate: bool = False
    by_value: bool = False
    folded: tuple[int, ...] = ()

    @property
    def row_steps(self) -> tuple[int, ...]:
        return self.down, *self.folded

    @property
    def transposed(self) -> Self:
        return replace(self, down=self.across, across=self.down)

    @property
    def row_alignment(self) -> int:
        """What the address of every row is a multiple of."""
        return alignment_of(self.first_alignment, self.offset, *self.row_steps, *self.batch)

    @property
    def element_alignment(self) -> int:
        return math.gcd(self.row_alignment, self.across, self.dtype.itemsize)

    @property
    def has_dense_rows(self) -> bool:
        return self.across == self.dtype.itemsize


@dataclass(frozen=True)
class Product:
    """`out = finish(a @ b, terms)` for (m, k) by (k, n) matrices, where k may be zero.

    `batch` has at least one size, innermost first. The runner's scratch is in `scratch_slot`.
    On a GPU, the rows of `out` and the terms may be those of several axes, whose sizes are `folds`.
    """

    m: int
    n: int
    k: int
    batch: tuple[int, ...]
    a: Matrix
    b: Matrix
    out: Matrix
    terms: Mapping[str, Matrix]
    accumulator: DType
    finish: Finish
    precision: str
    triangle: str
    scratch_slot: int
    folds: tuple[int, ...] = ()

    @staticmethod
    def of(task: Task[Gemm]) -> Product:
        """With rows of `out` that run along its smaller stride, and as little batch as possible."""
        layouts = *task.inputs, task.result
        return Product.in_slots(task.problem, layouts, range(len(layouts)), len(layouts))

    @staticmethod
    def in_slots(
        problem: Gemm, layouts: Sequence[Layout], slots: Sequence[int], scratch_slot: int
    ) -> Product:
        """`layouts` and `slots` are those of the problem's inputs, and then of its result."""
        names, paired = (*problem.names, "out"), problem.pairing._asdict()
        strides = [_strides(x, paired.get(name)) for name, x in zip(names, layouts, strict=True)]
        axes = [
            Dimension(problem.shape[place], tuple(each.get(place, 0) for each in strides))
            for place in range(-1, -len(problem.shape) - 1, -1)
        ]
        one = Dimension(1, (0,) * len(names))
        if problem.triangle:
            columns, rows, *batch = axes
        else:
            batch = list(merge_dimensions(sorted(axes, key=lambda axis: abs(axis.strides[-1]))))
            a_at, b_at = names.index("a"), names.index("b")
            columns = _take_side(batch, layouts, b_at, a_at, True) or one
            rows = _take_side(batch, layouts, a_at, b_at, columns.size > _SHORT_ROW) or one
        batch = list(merge_dimensions(batch)) or [one]
        conjugate = dict(zip("ab", problem.conjugate, strict=True))
        matrices = {}
        for i, (name, x) in enumerate(zip(names, layouts, strict=True)):
            down = strides[i].get(SUMMED, 0) if name == "b" else rows.strides[i]
            across = strides[i].get(SUMMED, 0) if name == "a" else columns.strides[i]
            matrices[name] = Matrix(
                slots[i], x.dtype, down, across, tuple(axis.strides[i] for axis in batch),
                x.alignment, 0, x.dtype.kind == "c" and conjugate.get(name, False),
                isinstance(x, Scalar),
            )  # fmt: skip
        a, b, out = map(matrices.pop, ("a", "b", "out"))
        product = Product(
            rows.size, columns.size, problem.depth, tuple(axis.size for axis in batch), a, b, out,
            matrices, problem.accumulator, problem.finish, problem.precision, problem.triangle,
            scratch_slot,
        )  # fmt: skip
        return product.transposed if 0 < abs(out.down) < abs(out.across) else product

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    @property
    def transposed(self) -> Product:
        """The same work, as b.T @ a.T."""
        turned = self.with_each(lambda x: x.transposed)
        triangle = _OTHER_TRIANGLE[self.triangle]
        return replace(turned, m=self.n, n=self.m, a=turned.b, b=turned.a, triangle=triangle)

    def rows(self, wanted: range) -> Product:
        """Those of the result. There must be no triangle, unless they start at 0."""
        moved = self.with_each(lambda x: replace(x, offset=x.offset + wanted.start * x.down))
        return replace(moved, m=len(wanted), b=self.b)

    def with_each(self, change: Callable[[Matrix], Matrix]) -> Product:
        terms = {name: change(term) for name, term in self.terms.items()}
        return replace(self, a=change(self.a), b=change(self.b), out=change(self.out), terms=terms)


def _strides(x: Layout, places: Sequence[int] | None) -> dict[int, int]:
    """By place in the result, as in a Pairing. Without `places` it broadcasts to the result."""
    axes = zip(range(-x.ndim, 0) if places is None else places, x.shape, x.strides, strict=True)
    return {place: stride for place, size, stride in axes if size > 1}


def _take_side(
    axes: list[Dimension], layouts: Sequence[Layout], own: int, other: int, by_size: bool
) -> Dimension | None:
    """Remove the axis that best serves as one operand's side: one that the other does not have."""

    def merit(axis: Dimension) -> tuple[bool, bool, int]:
        dense = any(abs(axis.strides[i]) == layouts[i].dtype.itemsize for i in (own, -1))
        return axis.strides[own] != 0, dense, axis.size * by_size

    best = max((axis for axis in axes if not axis.strides[other]), key=merit, default=None)
    if best is not None:
        axes.remove(best)
    return best
