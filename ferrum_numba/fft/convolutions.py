"""The tables that turn a transform of an awkward length into a cyclic convolution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.factors import divisors, primitive_root
from ferrum_numba.fft.roots import Array, unit_roots
from ferrum_numba.jit.complex import Complex

_LARGEST_RADIX = 16
_LONGEST_EXTENDED = 1 << 14
_STRIP = 1 << 16  # elements


def _precision(length: int) -> Any:
    """A response computed in float64 adds a third transform's error to a float64 convolution.

    Long double spares short lengths that, and would take too long for the others.
    """
    return np.longdouble if length <= _LONGEST_EXTENDED else np.float64


def _column_fft(n: int, real: Any) -> Callable[[Array], Array]:
    """Our butterflies run on NumPy arrays: a table is ready before a kernel could be compiled."""
    stages, span = [], 1
    while span < n:
        choices = divisors(n // span)[1:]
        radix = max([r for r in choices if r <= _LARGEST_RADIX] or choices[:1])
        stages.append(unit_roots(np.outer(np.arange(span), np.arange(radix)), span * radix, real))
        span *= radix

    def transform(x: Array) -> Array:
        done = x  # rows are frequencies so far, columns the subsequences left
        for twiddles in stages:
            parts = (done.reshape(*twiddles.shape, -1) * twiddles[:, :, None]).transpose(1, 0, 2)
            outputs = dft([Complex(part.real.copy(), part.imag.copy()) for part in parts])
            done = np.concatenate([z.real + 1j * z.imag for z in outputs])
        return done.reshape(x.shape)

    return transform


def _table_fft(x: Array) -> Array:
    """A long one takes four steps, on strips that stay in the cache."""
    n = len(x)
    if n <= 2 * _STRIP:
        return _column_fft(n, _precision(n))(x)
    rows = min(divisors(n), key=lambda d: abs(d * d - n))
    for last in (False, True):
        x = x.reshape(rows, -1)
        transform, step = _column_fft(rows, np.float64), max(1, _STRIP // rows)
        done = np.empty(x.shape if last else x.shape[::-1], complex)
        for start in range(0, n // rows, step):
            strip = transform(x[:, start : start + step])
            if last:
                done[:, start : start + step] = strip
            else:
                powers = np.outer(np.arange(rows), start + np.arange(strip.shape[1]))
                done[start : start + step] = (strip * unit_roots(powers, n)).T
        x, rows = done, n // rows
    return x.ravel()


def chirp(n: int, real: Any = np.float64) -> Array:
    """Bluestein: fft(x) = chirp * ifft(fft(x * chirp, m) * chirp_response(n, m))[:n], unscaled."""
    return unit_roots(np.arange(n, dtype=np.int64) ** 2, 2 * n, real)


def chirp_response(n: int, m: int) -> Array:
    """For m >= 2 n - 2: the two ends may meet, since they are equal. Includes the 1 / m."""
    wrapped = np.pad(chirp(n, _precision(m)).conj(), (0, m - n))
    wrapped[m - n + 1 :] = wrapped[n - 1 : 0 : -1].copy()
    return (_table_fft(wrapped) / m).astype(complex, copy=False)


def rader_order(prime: int) -> Array:
    """The powers g**j of a primitive root, for j in range(prime - 1).

    Rader: with a = x[order] and A = fft(a), X[0] = x[0] + A[0] and X[order] = fft(A * response +
    [x[0], 0, 0, ...]). Both transforms are forward ones, so one order serves both ends.
    """
    powers, generator = np.ones(1, np.int64), primitive_root(prime)
    while len(powers) < prime - 1:
        powers = np.concatenate([powers, powers * pow(generator, len(powers), prime) % prime])
    return powers[: prime - 1]


def rader_response(prime: int) -> Array:
    """Includes the 1 / (prime - 1)."""
    backwards = np.roll(rader_order(prime)[::-1], 1)
    response = _table_fft(unit_roots(backwards, prime, _precision(prime - 1))) / (prime - 1)
    return response.astype(complex, copy=False)
