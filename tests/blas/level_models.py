"""Levels 1 to 3 in plain NumPy, on whole matrices, with our signatures."""

import numpy as np


def _vectors(x, y):
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("lengths differ")


def _magnitudes(x):
    return np.abs(x.real) + np.abs(x.imag)


def _plus(product, c, alpha, beta):
    if beta and c is None:
        raise ValueError("no c")
    return alpha * product + beta * c if beta else alpha * product


def _op(a, trans):
    return {0: a, "N": a, 1: a.mT, "T": a.mT, 2: a.mT.conj(), "C": a.mT.conj()}[trans]


def _half(a, lower):
    return np.tril(a) if lower else np.triu(a)


def _diagonal_of(a):
    if a.shape[-1] != a.shape[-2]:
        raise ValueError("not square")
    return np.eye(a.shape[-1], dtype=bool)


def triangular(a, lower=False, trans=0, unit_diagonal=False):
    return _op(np.where(_diagonal_of(a) & unit_diagonal, 1, _half(a, lower)), trans)


def mirrored(a, lower=False, hermitian=False):
    full = np.where(_half(np.ones(a.shape, bool), lower), a, _op(a, "C" if hermitian else "T"))
    return np.where(_diagonal_of(a) & hermitian, a.real, full)


def _sided(a, b, side):
    return {"left": lambda: a @ b, "right": lambda: b @ a}[side]()


def axpy(x, y, *, alpha=1):
    _vectors(x, y)
    return alpha * x + y


def scal(x, *, alpha):
    return alpha * x


def copy(x):
    return x.copy()


def swap(x, y):
    if x.shape != y.shape:
        raise ValueError("shapes differ")
    x[...], y[...] = y.copy(), x.copy()
    return x, y


def rot(x, y, *, c, s):
    return c * x + s * y, c * y - s.conjugate() * x


def dot(x, y):
    _vectors(x, y)
    return (x * y).sum(-1)


def dotc(x, y):
    return dot(x.conj(), y)


def nrm2(x):
    return np.sqrt((np.abs(x) ** 2).sum(-1))


def asum(x):
    return _magnitudes(x).sum(-1)


def iamax(x):
    return _magnitudes(x).argmax(-1)


def gemv(a, x, y=None, *, alpha=1, beta=0, trans=0):
    return _plus((_op(a, trans) @ x[..., None])[..., 0], y, alpha, beta)


def ger(x, y, a=None, *, alpha=1, conjugate=False):
    outer = x[..., None] * (y.conj() if conjugate else y)[..., None, :]
    return _plus(outer, a, alpha, int(a is not None))


def symv(a, x, y=None, *, lower=False, **factors):
    return gemv(mirrored(a, lower), x, y, **factors)


def hemv(a, x, y=None, *, lower=False, **factors):
    return gemv(mirrored(a, lower, True), x, y, **factors)


def syr(x, a=None, *, alpha=1, lower=False):
    return _half(ger(x, x, a, alpha=alpha), lower)


def trmv(a, x, **flags):
    return trmm(a, x[..., None], **flags)[..., 0]


def trsv(a, x, **flags):
    return trsm(a, x[..., None], **flags)[..., 0]


def symm(a, b, c=None, *, alpha=1, beta=0, side="left", lower=False):
    return _plus(_sided(mirrored(a, lower), b, side), c, alpha, beta)


def hemm(a, b, c=None, *, alpha=1, beta=0, side="left", lower=False):
    return _plus(_sided(mirrored(a, lower, True), b, side), c, alpha, beta)


def syrk(a, c=None, *, alpha=1, beta=0, lower=False, trans=0):
    a = _op(a, trans)
    return _half(_plus(a @ a.mT, c, alpha, beta), lower)


def herk(a, c=None, *, alpha=1, beta=0, lower=False, trans=0):
    a, c = _op(a, trans), None if c is None else mirrored(c, lower, True)
    return _half(mirrored(_plus(a @ a.mT.conj(), c, alpha, beta), lower, True), lower)


def syr2k(a, b, c=None, *, alpha=1, beta=0, lower=False, trans=0):
    product = _op(a, trans) @ _op(b, trans).mT
    return _half(_plus(product + product.mT, c, alpha, beta), lower)


def trmm(a, b, *, alpha=1, side="left", **flags):
    return alpha * _sided(triangular(a, **flags), b, side)


def trsm(a, b, *, alpha=1, side="left", **flags):
    full = triangular(a, **flags)
    if side == "right":
        return alpha * np.linalg.solve(full.mT, b.mT).mT
    return alpha * np.linalg.solve(full, b)


def well_conditioned(a):
    """Noise, as matrices both of whose triangles are near the identity, whatever their diagonal."""
    n = max(a.shape[-1], 1)
    diagonal = np.eye(*a.shape[-2:], dtype=bool)
    return np.where(diagonal, 2 + a / 4, a / (2 * n**0.5)).astype(a.dtype)
