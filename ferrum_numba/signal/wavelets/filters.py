"""Filter banks: Daubechies' by name, and any other from an object that has one."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from ferrum_numba.tensor.designs import Design

MOST_MOMENTS = 38
_ORDERS = {"haar": 1} | {f"db{order}": order for order in range(1, MOST_MOMENTS + 1)}
_DIGITS = 100  # the factors of db38 cancel in about 45
_MOST_STEPS = 200


def _solved(rows: list[list[Decimal]]) -> list[Decimal]:
    """Gauss-Jordan elimination of a system whose last column is its right-hand side."""
    system = np.array(rows, object)
    for column in range(len(rows)):
        pivot = column + int(np.argmax(abs(system[column:, column])))
        system[[column, pivot]] = system[[pivot, column]]
        unit = system[column] / system[column, column]
        system -= system[:, column, None] * unit
        system[column] = unit
    return list(system[:, -1])


def _minimum_phase(correlation: Sequence[Decimal], guess: Sequence[float]) -> list[Decimal]:
    """The filter with this autocorrelation and no zero outside the unit circle.

    Newton's method keeps to such filters once it starts from one.
    """
    taps, size = list(map(Decimal, guess)), len(correlation)
    for _ in range(_MOST_STEPS):
        padded = [*taps, *[Decimal(0)] * size]  # a negative index finds a zero too
        rows = [
            [padded[i + lag] + padded[i - lag] for i in range(size)]
            + [wanted + sum(padded[i] * padded[i + lag] for i in range(size))]
            for lag, wanted in enumerate(correlation)
        ]
        before, taps = taps, _solved(rows)
        if max(abs(a - b) for a, b in zip(before, taps, strict=True)) < Decimal("1e-25"):
            return taps
    raise ArithmeticError("the spectral factor did not converge")


def daubechies(order: int) -> list[float]:
    """The scaling filter with `order` vanishing moments, correctly rounded.

    It is ((1 + z) / 2)**order * Q(z) * sqrt(2), where |Q|**2 is the sum over k < order of
    comb(order - 1 + k, k) * y**k, and y = (2 - z - 1 / z) / 4.
    """
    weights = [math.comb(order - 1 + k, k) for k in range(order)]
    ys = np.roots([weight / 4**k for k, weight in enumerate(weights)][::-1]).astype(complex) / 4
    zeros = 1 - 2 * ys + 2 * np.sqrt(ys * (ys - 1))
    guess = np.atleast_1d(np.poly(np.where(abs(zeros) < 1, zeros, 1 / zeros))).real
    with decimal.localcontext(decimal.Context(prec=_DIGITS)):
        correlation = [
            (-1) ** lag
            * sum(Decimal(weights[k] * math.comb(2 * k, k + lag)) / 4**k for k in range(lag, order))
            for lag in range(order)
        ]
        factor = _minimum_phase(correlation, (guess / guess.sum()).tolist())
        binomial = [math.comb(order, k) * Decimal(2).sqrt() / 2**order for k in range(order + 1)]
        return list(map(float, np.convolve(np.array(binomial), np.array(factor))))


@functools.cache
def _named(order: int) -> Design:
    low = np.array(daubechies(order))
    high = low[::-1] * (-1) ** np.arange(2 * order)
    return Design([low[::-1], high[::-1], low, high])


def _order(name: str) -> int:
    order = _ORDERS.get(name) or _ORDERS.get(name.lower())
    if order is None:
        raise ValueError(
            f"Unknown wavelet name {name!r}; use 'haar', 'db1' to 'db{MOST_MOMENTS}', or an object "
            "with a filter_bank, such as a pywt.Wavelet"
        )
    return order


def filters_of(wavelet: Any) -> Design:
    """Four rows of an even length: low-pass and high-pass, to decompose and then to reconstruct."""
    if isinstance(wavelet, str):
        return _named(_order(wavelet))
    if not hasattr(wavelet, "filter_bank"):
        raise ValueError(
            f"wavelet is a {type(wavelet).__name__}; pass a name or an object with a filter_bank"
        )
    rows = wavelet.filter_bank
    lengths = [len(row) for row in rows]
    if len(lengths) != 4 or len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"filter_bank must be four filters of one length, got lengths {lengths}")
    filters = np.array(rows, np.float64)
    return Design(np.pad(filters, ((0, 0), (0, 1))) if lengths[0] % 2 else filters)
