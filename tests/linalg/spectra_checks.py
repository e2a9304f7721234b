"""Hard matrices, and the errors of their decompositions in units of the dtype's epsilon."""

import numpy as np
import scipy.linalg

from tests.comparing import on_host


def noise(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return real + 1j * imag if np.dtype(dtype).kind == "c" else real


def adjoint(x):
    return np.conj(x).mT


def _spectra(k, eps):
    steps = np.arange(k)
    return {
        "ill-conditioned": np.logspace(0, np.log10(eps) - 2, k),
        "low rank": 1.0 * (steps <= k // 4) * (1 + steps),
        "rank one": 1.0 * (steps == 0),
        "repeated": 1.0 + steps % 3,
        "clustered": 1 + 3 * eps * steps,
        "two clusters": np.where(steps % 2, 1, eps**0.5) * (1 + eps**0.75 * steps),
    }


def _banded(m, n, diagonal, beside):
    return np.eye(m, n) * diagonal + np.eye(m, n, 1) * beside


def hard_matrices(m, n, dtype, hermitian=False, seed=0):
    """By name. A Hermitian one has eigenvalues of both signs."""
    k, limits, base = min(m, n), np.finfo(dtype), noise((m, n), dtype, seed)
    u, v = (np.linalg.qr(noise((size, k), dtype, seed + 1)).Q for size in (m, n))
    signs, steps = (-1.0) ** (np.arange(k) // 2), np.arange(n)
    v = u * signs if hermitian else np.roll(v, 1, axis=0)
    grades = np.outer(*(np.logspace(0, np.log10(limits.eps), size) for size in (m, n)))
    found = {name: u * s @ adjoint(v) for name, s in _spectra(k, float(limits.eps)).items()} | {
        "noise": base,
        "graded": base * grades,
        "graded upwards": base * grades[::-1, ::-1],
        "steeply graded": base * grades**2,
        "zero": 0 * base,
        "identity": np.eye(m, n),
        "ones": np.ones((m, n)),
        "diagonal": _banded(m, n, base[0], 0),
        "shift": _banded(m, n, 0, 1),
        "Toeplitz": _banded(m, n, 1, -1),
        "Wilkinson": _banded(m, n, abs(steps - n // 2), 2),
        "glued": _banded(m, n, abs(steps % 11 - 5), np.where(steps % 11, 2, limits.eps**0.5)),
        "holes": _banded(m, n, steps % 3, steps % 5),
        "sparse": base * (abs(base) > 1.8),
        "huge": base * (float(limits.max) / (16 * max(m, n))),
        "tiny": base * (float(limits.tiny) * 2**10),
    }
    return {
        name: (x / 2 + adjoint(x) / 2 if hermitian else x).astype(dtype)
        for name, x in found.items()
    }


def _wide(*arrays):
    return [np.asarray(on_host(x)).astype(np.promote_types(x.dtype, "f8")) for x in arrays]


def _largest(x):
    return np.linalg.norm(x, 2, axis=(-2, -1))


def errors(a, u, s, vh):
    """The residual and the loss of orthogonality, in the spectral norm, for each matrix."""
    eps, k = np.finfo(a.dtype).eps, s.shape[-1]
    a, u, s, vh = _wide(a, u, s, vh)
    unit = np.maximum(abs(a).max(axis=(-2, -1), keepdims=True), np.finfo("f8").tiny)
    a, s = a / unit, s[..., None, :] / unit
    residual = _largest(a - u[..., :k] * s @ vh[..., :k, :]) / np.maximum(_largest(a), 1e-300)
    losses = (_largest(adjoint(q) @ q - np.eye(q.shape[-1])) for q in (u, adjoint(vh)))
    return np.stack([residual, np.maximum(*losses)], -1) / eps


def eigh_errors(a, w, v):
    return errors(a, v, w, adjoint(np.asarray(on_host(v))))


def lapack_errors(matrices, hermitian):
    """In the matrices' own precision, which NumPy would exceed."""
    if hermitian:
        return np.array([eigh_errors(a, *scipy.linalg.eigh(a, driver="evd")) for a in matrices])
    return np.array([errors(a, *scipy.linalg.svd(a)) for a in matrices])
