"""The tables that the CPU's kernels read, worked out in float64 and rounded once."""

from __future__ import annotations

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft import convolutions
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.fft.roots import Array, Roots, unit_roots


def recipe_roots(roots: Roots, dtype: DType) -> Array:
    return roots.values().astype(dtype)


def pass_twiddles(groups: int, radix: int, dtype: DType) -> Array:
    return unit_roots(np.outer(np.arange(groups), np.arange(radix)), groups * radix).astype(dtype)


def prime_matrix(radix: int, block: int, dtype: DType) -> Array:
    """Indexed by block of rows, column and row within the block. The last row fills the block."""
    half = radix // 2
    rows = np.minimum(np.arange(-(-(half + 1) // block) * block), half).reshape(-1, 1, block)
    return unit_roots(rows * np.arange(1, half + 1)[:, None], radix).astype(dtype)


def _split(values: Array, vectors: Vectors) -> Array:
    """`SPLIT` elements, whose lanes are the last axis."""
    return np.stack([values.real, values.imag], axis=-2).astype(vectors.precision)


def _by_column_group(rows: Array, columns: int, n: int, vectors: Vectors) -> Array:
    """The roots of order n for row * column."""
    width = vectors.width
    lanes = np.arange(columns + -columns % width).reshape(-1, 1, width)
    return _split(unit_roots(rows[:, None] * lanes, n), vectors)


def head_twiddles(rows: int, columns: int, vectors: Vectors) -> Array:
    return _by_column_group(np.arange(rows), columns, rows * columns, vectors)


def turn_twiddles(rows: int, columns: int, vectors: Vectors) -> Array:
    fine_then_coarse = np.r_[0 : vectors.width, 0 : rows : vectors.width]
    return _by_column_group(fine_then_coarse, columns, rows * columns, vectors)


def lane_twiddles(rows: int, columns: int, vectors: Vectors) -> Array:
    """Those of the first vector of rows."""
    return _by_column_group(np.arange(columns), vectors.width, rows * columns, vectors)


def group_twiddles(rows: int, columns: int, width: int, dtype: DType) -> Array:
    """Those of the first row in each vector of rows."""
    powers = np.outer(np.arange(0, rows, width), np.arange(columns))
    return unit_roots(powers, rows * columns).astype(dtype)


def chirp(n: int, conjugate: bool, dtype: DType) -> Array:
    values = convolutions.chirp(n)
    return (values.conj() if conjugate else values).astype(dtype)


def chirp_response(n: int, m: int, scale: float, dtype: DType) -> Array:
    return (convolutions.chirp_response(n, m) * scale).astype(dtype)


def chirp_response_by_rows(n: int, m: int, scale: float, rows: int, vectors: Vectors) -> Array:
    """In the order that the four-step method leaves a spectrum if it does not transpose."""
    by_column = (convolutions.chirp_response(n, m) * scale).reshape(-1, rows)
    padded = np.pad(by_column, ((0, 0), (0, -rows % vectors.width)))
    return _split(padded.reshape(len(padded), -1, vectors.width).swapaxes(0, 1), vectors)


def rader_order(prime: int) -> Array:
    """Element 0, which takes no part in the convolution, comes last."""
    return np.append(convolutions.rader_order(prime), 0)


def rader_response(prime: int, dtype: DType) -> Array:
    return convolutions.rader_response(prime).astype(dtype)
