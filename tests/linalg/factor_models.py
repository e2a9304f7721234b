"""Matrices that are hard to factor, and how far a factorization is from its matrix."""

import numpy as np

from tests.blas.level_models import well_conditioned
from tests.comparing import in_double, noise


def adjoint(a):
    return a.conj().mT


def needs_pivots(values):
    """Well conditioned, with its large elements off the diagonal."""
    return np.roll(well_conditioned(values), 2, axis=-2)


def positive_definite(values):
    a = well_conditioned(in_double(values))
    return a @ adjoint(a)


def _orthonormal(shape, dtype, seed):
    return np.linalg.qr(in_double(noise(shape, dtype, seed))).Q


def with_spectrum(shape, dtype, values, hermitian=False):
    *batch, m, n = shape
    left, right = (
        _orthonormal((*batch, size, min(m, n)), dtype, size + i) for i, size in enumerate((m, n))
    )
    return (left * values @ adjoint(left if hermitian else right)).astype(dtype)


def hard(kind, shape, dtype, hermitian=False):
    """A Hermitian one is positive definite by a margin that rounding cannot cross."""
    (m, n), limits = shape[-2:], np.finfo(dtype)
    k = min(m, n)
    if kind == "ill-conditioned":
        return with_spectrum(shape, dtype, np.geomspace(1, 30 * limits.eps, k), hermitian)
    if kind == "rank-deficient":
        return with_spectrum(
            shape, dtype, np.where(np.arange(k) < k // 2, 1, 30 * limits.eps * hermitian), hermitian
        )
    a = with_spectrum(shape, dtype, np.linspace(1, 2, k), hermitian)
    if kind == "graded":
        rows, columns = (np.geomspace(limits.eps, 1 / limits.eps, size) for size in (m, n))
        return (a * rows[:, None] * (columns if hermitian else columns[::-1])).astype(dtype)
    return (a * 2.0 ** ({"huge": 3, "tiny": -3, "plain": 0}[kind] * limits.maxexp // 4)).astype(
        dtype
    )


HARD = ("ill-conditioned", "rank-deficient", "graded", "huge", "tiny")


def _relative(residual, size, axis=(-2, -1)):
    """The worst of a batch. Largest elements stand for norms, whose squares might overflow."""
    return (np.abs(residual).max(axis) / np.abs(size).max(axis)).max()


def permuted(a, pivots):
    a = a.copy()
    for item in np.ndindex(a.shape[:-2]):
        for k, p in enumerate(pivots[item]):
            a[item][[k, p]] = a[item][[p, k]]
    return a


def lu_error(a, factors, pivots):
    (m, n), factors = a.shape[-2:], in_double(factors)
    lower = np.tril(factors, -1)[..., : min(m, n)] + np.eye(m, min(m, n))
    return _relative(lower @ np.triu(factors)[..., : min(m, n), :] - permuted(a, pivots), a)


def cholesky_error(a, lower):
    """Of the matrix scaled to a unit diagonal, so that a graded one's small part counts too."""
    lower, a = in_double(lower), in_double(a)
    diagonal, residual = np.diagonal(a, 0, -2, -1).real, np.tril(lower @ adjoint(lower) - a, -1)
    scale = np.sqrt(diagonal)[..., None]
    # In double precision these long sums of squares would repeat, and so hide, LAPACK's errors.
    squares = (np.abs(lower.astype(np.clongdouble)) ** 2).sum(-1)
    return np.maximum(abs(residual / scale / scale.mT).max(), abs(squares / diagonal - 1).max())


def qr_error(a, q, r):
    """Column by column, together with the loss of orthogonality."""
    q, r = in_double(q), in_double(r)
    return max(_relative(q @ r - a, a, -2), np.abs(adjoint(q) @ q - np.eye(q.shape[-1])).max())


def solve_error(a, b, x):
    a, x = in_double(a), in_double(x)
    return _relative(a @ x - b, np.abs(a) @ np.abs(x) + np.abs(b), -2)
