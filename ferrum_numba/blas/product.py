"""A matrix product as planners see it: one batch of strided matrices for each operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from ferrum_numba.blas.finishing import Finish
from ferrum_numba.blas.problem import Gemm
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, alignment_of, merge_dimensions
from ferrum_numba.core.plans import Task
from ferrum_numba.core.scalars import Scalar

_OTHER_TRIANGLE = {"lower": "upper", "upper": "lower", "": ""}


@dataclass(frozen=True)
class Matrix:
    """The operand in the runner's `slot`, `offset` bytes on. One passed `by_value` has no memory.

    Strides are in bytes, and zero along an axis that is broadcast or has one element.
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

    @property
    def transposed(self) -> Self:
        return replace(self, down=self.across, across=self.down)

    @property
    def row_alignment(self) -> int:
        """What the address of every row is a multiple of."""
        return alignment_of(self.first_alignment, self.offset, self.down, *self.batch)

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

    @staticmethod
    def of(task: Task[Gemm]) -> Product:
        """With rows of `out` that run along its smaller stride, and as little batch as possible."""
        problem, inputs = task.problem, len(task.inputs)
        layouts = dict(zip((*problem.names, "out"), (*task.inputs, task.result), strict=True))
        has_axes = layouts["a"].ndim > 1, layouts["b"].ndim > 1
        *batch, m, n = _with_unit_axes(problem.shape, has_axes, 1)
        matrices = {}
        for slot, (name, x) in enumerate(layouts.items()):
            present = {"a": (has_axes[0], True), "b": (True, has_axes[1])}.get(name, has_axes)
            *steps, down, across = _strides(x, len(batch), present)
            matrices[name] = Matrix(
                slot, x.dtype, down, across, tuple(steps[::-1]), x.alignment,
                by_value=isinstance(x, Scalar),
            )  # fmt: skip
        a, b = (
            replace(x, conjugate=conjugate and x.dtype.kind == "c")
            for x, conjugate in zip(map(matrices.pop, "ab"), problem.conjugate, strict=True)
        )
        product = Product(
            m, n, problem.depth, tuple(batch[::-1]), a, b, matrices.pop("out"), matrices,
            problem.accumulator, problem.finish, problem.precision, problem.triangle, inputs + 1,
        )._merged()  # fmt: skip
        if not problem.triangle:
            product = product._folded().transposed._folded().transposed
        out = product.out
        return product.transposed if 0 < abs(out.down) < abs(out.across) else product

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    @property
    def transposed(self) -> Product:
        """The same work, as b.T @ a.T."""
        turned = self._with_each(lambda x: x.transposed)
        triangle = _OTHER_TRIANGLE[self.triangle]
        return replace(turned, m=self.n, n=self.m, a=turned.b, b=turned.a, triangle=triangle)

    def _with_each(self, change: Callable[[Matrix], Matrix]) -> Product:
        terms = {name: change(term) for name, term in self.terms.items()}
        return replace(self, a=change(self.a), b=change(self.b), out=change(self.out), terms=terms)

    def _merged(self) -> Product:
        matrices = [self.a, self.b, self.out, *self.terms.values()]
        axes = merge_dimensions(
            Dimension(size, tuple(x.batch[axis] for x in matrices))
            for axis, size in enumerate(self.batch)
        ) or (Dimension(1, (0,) * len(matrices)),)
        strides = dict(
            zip(matrices, zip(*(axis.strides for axis in axes), strict=True), strict=True)
        )
        merged = self._with_each(lambda x: replace(x, batch=strides[x]))
        return replace(merged, batch=tuple(axis.size for axis in axes))

    def _folded(self) -> Product:
        """Items that share `b`, and whose rows follow on from each other, are one taller matrix."""
        others = self.a, self.out, *self.terms.values()
        follows_on = self.m == 1 or all(x.batch[0] == self.m * x.down for x in others)
        if self.batch[0] == 1 or self.b.batch[0] or not follows_on:
            return self
        taller = self._with_each(
            lambda x: replace(x, down=x.down if self.m > 1 else x.batch[0], batch=x.batch[1:])
        )
        b = replace(self.b, batch=self.b.batch[1:])
        return replace(taller, m=self.m * self.batch[0], batch=self.batch[1:], b=b)._merged()


def _with_unit_axes(
    values: tuple[int, ...], present: tuple[bool, bool], filler: int
) -> tuple[int, ...]:
    """Put back the matrix axes that a vector, or a product with one, does not have."""
    values = values if present[1] else (*values, filler)
    return values if present[0] else (*values[:-1], filler, values[-1])


def _strides(x: Layout, batch_axes: int, present: tuple[bool, bool]) -> tuple[int, ...]:
    own = tuple(stride if size > 1 else 0 for size, stride in zip(x.shape, x.strides, strict=True))
    return _with_unit_axes((0,) * (batch_axes + sum(present) - x.ndim) + own, present, 0)
