"""The DFT of a few values, written once for GPU registers, CPU vectors and NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrum_numba.fft.factors import prime_factors
from ferrum_numba.fft.roots import unit_root
from ferrum_numba.jit.complex import Complex


def rotate(z: Complex, k: int, n: int) -> Complex:
    """z * exp(-2 pi i k / n). Quarter turns cost nothing, and eighth turns half a product."""
    eighths, rest = divmod(8 * (k % n), n)
    if rest:
        return z * unit_root(k, n)
    for _ in range(eighths // 2):
        z = z.times_minus_i()
    return (z + z.times_minus_i()) * math.sqrt(0.5) if eighths % 2 else z


def dft(x: Sequence[Complex]) -> list[Complex]:
    """The forward transform, in natural order, as straight-line arithmetic."""
    n = len(x)
    if n <= 2:
        return [x[0] + x[1], x[0] - x[1]] if n == 2 else list(x)
    primes = prime_factors(n)
    if len(primes) == 1:
        return _odd_prime(x)
    power = primes[0] ** primes.count(primes[0])
    if power < n:
        return _coprime(x, power, n // power)
    return _split_radix(x) if primes[0] == 2 else _cooley_tukey(x, primes[0])


def _odd_prime(x: Sequence[Complex]) -> list[Complex]:
    """Pairing j with n - j leaves only real coefficients."""
    n = len(x)
    half = range(1, n // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    y = [sum(sums, x[0])] * n
    for k in half:
        even, odd = x[0], Complex(0.0)
        for j, total, difference in zip(half, sums, differences, strict=True):
            w = unit_root(j * k, n)
            even, odd = even + total * w.real, odd + difference * w.imag
        y[k], y[-k] = even + odd.times_i(), even - odd.times_i()
    return y


def _coprime(x: Sequence[Complex], p: int, q: int) -> list[Complex]:
    """Good and Thomas's index map needs no twiddles."""
    n = p * q
    rows = [dft([x[(q * i + p * j) % n] for j in range(q)]) for i in range(p)]
    columns = [dft([row[j] for row in rows]) for j in range(q)]
    return [columns[k % q][k % p] for k in range(n)]


def _split_radix(x: Sequence[Complex]) -> list[Complex]:
    n, quarter = len(x), len(x) // 4
    even, first, third = dft(x[::2]), dft(x[1::4]), dft(x[3::4])
    y = list(x)
    for k in range(quarter):
        a, b = rotate(first[k], k, n), rotate(third[k], 3 * k, n)
        for position, term in ((k, a + b), (k + quarter, (a - b).times_minus_i())):
            y[position], y[position + n // 2] = even[position] + term, even[position] - term
    return y


def _cooley_tukey(x: Sequence[Complex], radix: int) -> list[Complex]:
    n = len(x)
    parts = [dft(x[i::radix]) for i in range(radix)]
    columns = [
        dft([rotate(part[k], i * k, n) for i, part in enumerate(parts)]) for k in range(n // radix)
    ]
    return [column[i] for i in range(radix) for column in columns]
