"""The tables by which a state leaps over runs of samples, so that the runs can be filtered at once.

After a run, the state is `power @ state + weights @ run`. In the direct form's own basis that
product is useless for a narrow band: the powers are huge, cancel, and the filter then amplifies
what they round. So each section's state leaps in a basis whose directions give orthogonal outputs.
There a stable section's powers shrink every error, and rounding costs no more than it does in one
step of the serial filter. The tables are found in decimal arithmetic and rounded once.
"""

from __future__ import annotations

import decimal
import functools
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.plans import Table
from ferrum_numba.jit.complex import Complex
from ferrum_numba.signal.recursive.cascade import Cascade, Pattern, padded_rows
from ferrum_numba.tensor.designs import Array, Design

# A section that grows more within a signal is left to the serial filter, since its powers could
# overflow where the signal does not. Squaring them loses twice as many digits as this has.
_MOST_GROWTH = 10**24
_DIGITS = 95
_SETTLED = decimal.Decimal("1e-8")  # later outputs no longer change a basis
_VANISHED = decimal.Decimal("1e-200")  # its square is zero in any dtype

_exactly: Any = np.frompyfunc(decimal.Decimal, 1, 1)


class Leaps(NamedTuple):
    """`into` and `out_of` change the basis, and `weights` has a row for each sample of a run.

    Row k of `powers` leaps over 2**k runs, and the same row of `residues` is what rounding it lost.
    """

    into: Any
    out_of: Any
    weights: Any
    powers: Any
    residues: Any


def _identity(size: int) -> Array:
    return _exactly(np.eye(size))


def _system(cascade: Cascade) -> Array:
    """One step, as a matrix on the state and then the sample. A complex entry is a 2 x 2 block."""
    form, given = cascade.form, cascade.coefficients()
    units, real = _identity(form.states + 1), _exactly(given.real.astype(float))
    if form.factor.kind != "c":
        return np.array(form.step(list(real), tuple(units[:-1]), units[-1])[0])
    coefficients = list(map(Complex, real, _exactly(given.imag.astype(float))))
    *state, x = map(Complex, units)
    rows, _ = form.step(coefficients, tuple(state), x)
    quarter_turn = _exactly(np.array([[0.0, -1.0], [1.0, 0.0]]))
    return np.kron([z.real for z in rows], _identity(2)) + np.kron(
        [z.imag for z in rows], quarter_turn
    )


def _output_gramian(step: Array, parts: int, doublings: int) -> Array | None:
    """Inner products of the outputs that a section's states give over 2**doublings samples."""
    output = _identity(len(step))[:parts]
    gramian = output.T @ output
    for _ in range(doublings):
        gramian = gramian + step.T @ gramian @ step
        step = step @ step
        largest = np.abs(step).max()
        if largest > _MOST_GROWTH:
            return None
        if largest < _SETTLED:
            break
    return gramian


def _orthogonalizing(gramian: Array) -> tuple[Array, Array]:
    """The unit lower triangular T for which `gramian` is T' D T, and its inverse."""
    into, out_of = _identity(len(gramian)), _identity(len(gramian))
    for row in reversed(range(1, len(gramian))):
        into[row, :row] = gramian[row, :row] / gramian[row, row]
        gramian = gramian[:row, :row] - np.outer(gramian[:row, row], into[row, :row])
    for row in range(1, len(into)):
        out_of[row] -= into[row, :row] @ out_of[:row]
    return into, out_of


def _in_long_double(matrix: Array, parts: int) -> Array:
    with decimal.localcontext(prec=24):
        digits = [str(+x) if x and x.adjusted() > -400 else "0" for x in matrix[:, ::parts].flat]
    rounded = np.array(digits, np.longdouble).reshape(len(matrix), -1)
    return rounded if parts == 1 else rounded[::2] + 1j * rounded[1::2]


def _entries(matrices: Array, pattern: Pattern) -> Array:
    rows, columns = np.array(pattern, int).reshape(-1, 2).T
    return matrices[..., rows, columns]


def _without_subnormals(table: Array, dtype: Any, axis: int | None = None) -> Array:
    """Rounded. Negligible entries near underflow become zero, since they would slow a CPU."""
    limits, sizes = np.finfo(dtype), np.abs(table)
    negligible = True if axis is None else sizes < sizes.max(axis) * limits.eps**2
    return np.where((sizes < limits.tiny / limits.eps) & negligible, 0, table).astype(dtype)


def _tables(cascade: Cascade, run: int, levels: int) -> Leaps | None:
    form, within_run = cascade.form, run.bit_length() - 1
    parts = 2 if form.factor.kind == "c" else 1
    size, system = parts * form.states, _system(cascade)
    into, out_of = _identity(size), _identity(size)
    for first in range(0, size, parts * form.order):
        own = (slice(first, first + parts * form.order),) * 2
        if (gramian := _output_gramian(system[own], parts, within_run + levels)) is None:
            return None
        into[own], out_of[own] = _orthogonalizing(gramian)
    power = into @ system[:, :size] @ out_of
    powers = [_in_long_double(power, parts)]
    for _ in range(1, within_run + levels):
        power = power @ power if np.abs(power).max() > _VANISHED else power * 0
        powers.append(_in_long_double(power, parts))
    weights = _in_long_double(into @ system[:, size:], parts)
    for shorter in powers[:within_run]:
        weights = np.hstack([shorter @ weights, weights])
    leaping = _entries(np.array(powers[within_run:]), form.coupling)
    rounded = _without_subnormals(leaping, form.factor)
    bases = (_entries(_in_long_double(basis, parts), form.mixing) for basis in (into, out_of))
    into, out_of = (basis.astype(form.factor) for basis in bases)
    return Leaps(
        into,
        out_of,
        _without_subnormals(weights.T, form.factor, axis=0),
        rounded,
        _without_subnormals(leaping - rounded, form.factor),
    )


@functools.lru_cache(maxsize=64)
def _leaps(cascade: Cascade, run: int, levels: int) -> Leaps | None:
    if not np.isfinite(cascade.design.values).all():
        return None
    with decimal.localcontext(decimal.Context(prec=_DIGITS)), np.errstate(all="ignore"):
        tables = _tables(cascade, run, levels)
    if tables is None or not all(np.isfinite(table).all() for table in tables):
        return None
    kept: list[Table] = [Design(padded_rows(table)).table() for table in tables]
    return Leaps(*kept)


def leaps_for(cascade: Cascade, run: int, length: int) -> Leaps | None:
    """For runs of a power of two of samples, or None if a line this long has to be walked."""
    return _leaps(cascade, run, max(1, ((length - 1) // run).bit_length()))
