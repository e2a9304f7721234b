"""The tables that turn a transform of an awkward length into a cyclic convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.factors import divisors, primitive_root
from ferrum_numba.fft.roots import Array, unit_roots
from ferrum_numba.jit.complex import Complex

_LARGEST_RADIX = 16
_LONGEST_EXTENDED = 1 << 14


def _precision(length: int) -> Any:
    """A response computed in float64 adds a third transform's error to a float64 convolution.

    Long double spares short lengths that, and would take too long for the others.
    """
    return np.longdouble if length <= _LONGEST_EXTENDED else np.float64


def _table_fft(x: Array) -> Array:
    """Our butterflies run on NumPy arrays: a table is ready before a kernel could be compiled."""
    n = len(x)
    done = x.reshape(1, n)  # rows are frequencies so far, columns the subsequences left
    while (left := done.shape[1]) > 1:
        choices = divisors(left)[1:]
        radix = max([r for r in choices if r <= _LARGEST_RADIX] or choices[:1])
        span = len(done)
        powers = np.outer(np.arange(span), np.arange(radix))
        twiddles = unit_roots(powers, span * radix, _precision(n))
        parts = (done.reshape(span, radix, -1) * twiddles[:, :, None]).transpose(1, 0, 2)
        outputs = dft([Complex(part.real.copy(), part.imag.copy()) for part in parts])
        done = np.concatenate([z.real + 1j * z.imag for z in outputs])
    return done.ravel()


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
