"""A cascade of sections in the transposed direct form II, and the arithmetic of its states.

The numbers are staged scalars or vectors, or the host's arrays, and may be Complex.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.plans import Table
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.tensor.designs import Array, Design

State = tuple[Any, ...]
Pattern = list[tuple[int, int]]


class Form(NamedTuple):
    """All that a kernel knows of a filter. `factor` is the dtype of its coefficients and tables."""

    sections: int
    order: int  # of each section
    dtype: DType
    factor: DType

    @property
    def states(self) -> int:
        return self.sections * self.order

    @property
    def coefficients(self) -> int:
        return self.sections * (2 * self.order + 1)

    @property
    def coupling(self) -> Pattern:
        """The entries of a matrix that advances a state: no section depends on a later one."""
        order = self.order
        return [(i, j) for i in range(self.states) for j in range(i - i % order + order)]

    @property
    def mixing(self) -> Pattern:
        """The entries of a change of basis, but for the ones on its diagonal."""
        return [(i, j) for i in range(self.states) for j in range(i - i % self.order, i)]

    def table_bytes(self, entries: int) -> int:
        nbytes = entries * self.factor.itemsize
        return nbytes + -nbytes % WIDEST_ACCESS

    def step(self, coefficients: Sequence[Any], state: State, x: Any) -> tuple[State, Any]:
        """The state after a sample, and the output."""
        order, after = self.order, []
        for section in range(self.sections):
            own = coefficients[section * (2 * order + 1) :]
            first, *delayed = state[section * order : (section + 1) * order]
            y = first + x * own[0]
            fed = [z + x * own[k] for k, z in enumerate(delayed, 1)] + [x * own[order]]
            after += [z - y * own[order + k] for k, z in enumerate(fed, 1)]
            x = y
        return tuple(after), x


def plus_product(total: State, pattern: Pattern, entries: Sequence[Any], state: State) -> State:
    """`total + matrix @ state`, for a matrix that has its `entries` where `pattern` says."""
    sums = list(total)
    for (row, column), entry in zip(pattern, entries, strict=True):
        sums[row] = sums[row] + state[column] * entry
    return tuple(sums)


def padded_rows(entries: Array) -> Array:
    """A table whose rows can be read with the widest accesses."""
    width = entries.shape[-1] + -entries.shape[-1] % (WIDEST_ACCESS // entries.itemsize)
    table = np.zeros((*entries.shape[:-1], width), entries.dtype)
    table[..., : entries.shape[-1]] = entries
    return table


def _exact_sum(terms: Array) -> Any:
    if not np.isfinite(terms).all():
        return np.longdouble("nan")
    real = np.longdouble(math.fsum(terms.real))
    return real + 1j * math.fsum(terms.imag) if terms.dtype.kind == "c" else real


class Cascade(NamedTuple):
    """`design` has a numerator and a denominator, which starts with 1, for each section."""

    design: Design
    dtype: DType

    @staticmethod
    def of(sections: Array, dtype: DType) -> Cascade:
        """For data of `dtype`. Real coefficients stay real, which halves the arithmetic."""
        is_complex = sections.dtype.kind == "c" and bool(sections.imag.any())
        rounded = sections.astype(dtype) if is_complex else sections.real.astype(real_dtype(dtype))
        return Cascade(Design(rounded), dtype)

    @property
    def form(self) -> Form:
        sections, _, taps = self.design.shape
        return Form(sections, taps - 1, self.dtype, self.design.dtype)

    def coefficients(self) -> Array:
        """In the order that `Form.step` takes them."""
        sections = self.design.values
        return np.hstack([sections[:, 0], sections[:, 1, 1:]]).ravel()

    def steady_state(self) -> Array:
        """The state after an endless input of ones."""
        level, states = np.longdouble(1), []
        for b, a in self.design.values:
            if (loop_gain := _exact_sum(a)) == 0:
                raise np.linalg.LinAlgError(
                    f"Singular matrix: the denominator {a} sums to zero, so the filter has no "
                    "steady state to start from"
                )
            output = level * _exact_sum(b) / loop_gain
            terms = b.astype(output.dtype) * level - a.astype(output.dtype) * output
            states.append(np.cumsum(terms[:0:-1])[::-1])
            level = output
        return np.concatenate(states).astype(self.design.dtype)

    @property
    def coefficient_table(self) -> Table:
        return Table(_tabulated, (Cascade.coefficients, self))

    @property
    def steady_table(self) -> Table:
        return Table(_tabulated, (Cascade.steady_state, self))


def _tabulated(entries: Any, cascade: Cascade) -> Array:
    return padded_rows(entries(cascade))
