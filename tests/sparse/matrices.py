"""Matrices in SciPy's arrays, and how to compare ours with them."""

import numpy as np
import scipy.sparse as sp

from tests.comparing import on_host


def poisson(side, dtype="f8"):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = sp.kronsum(line, line, format="csr").astype(dtype)
    matrix.eliminate_zeros()
    return sp.csr_array(matrix)


def with_lengths(lengths, width, dtype="f4", seed=0):
    """Rows that are unsorted and have duplicates. Sums of its small whole numbers are exact."""
    random, indptr = np.random.default_rng(seed), np.cumsum([0, *lengths])
    data = random.integers(-3, 4, indptr[-1]).astype(dtype)
    return sp.csr_array(
        (data, random.integers(width, size=indptr[-1]), indptr), (len(lengths), width)
    )


def ragged(height=60, width=42, dtype="f4", seed=0):
    return with_lengths(np.random.default_rng(seed).integers(0, 7, height), width, dtype, seed)


def dominant(size, dtype="f8", seed=0, per_row=4):
    """Not symmetric, and well conditioned."""
    density = min(1, per_row / size)
    rest = sp.random_array((size, size), density=density, rng=np.random.default_rng(seed))
    return sp.csr_array(rest + sp.eye_array(size) * (per_row + 1.0)).astype(dtype)


def whole_numbers(shape, dtype="f4", seed=1):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def assert_same(ours, expected):
    """Dense or sparse. A sparse one is read by SciPy, not by our own `toarray`."""
    found = ours.to_scipy().toarray() if hasattr(ours, "to_scipy") else on_host(ours)
    expected = expected.toarray() if sp.issparse(expected) else expected
    np.testing.assert_array_equal(found, expected, strict=True)
