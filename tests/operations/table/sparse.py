"""fn.sparse. The dense operand comes first, and the sparse one is made from dense noise."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.sparse.operands import of_kind
from ferrum_numba.tensor.windows import strided
from tests.operations.records import Array, Mistake, Operation, Sample, elsewhere

_DTYPES = ("float32", "float64")
_SIZES = st.integers(1, 9)


def _thinned(values):
    return np.where(np.abs(values) > 0.6, values, 0)


def _definite(values):
    half = _thinned(values) / (4 * max(len(values), 1))
    return half + half.T + np.eye(len(values))


def _system(size):
    return Array((size, size), domain=_definite, broadcasts=False)


def _sparse(dense):
    return fn.sparse.csr_array(dense, device=strided(dense).device)


def _square(b, dense):
    size = np.shape(b)[0] if np.ndim(b) else 0
    if np.shape(dense) != (size, size):
        raise ValueError("the shapes do not fit")
    return b, dense


def _substituted(b, dense, lower=True, unit_diagonal=False):
    b, dense = _square(b, dense)
    triangle = scipy.sparse.csr_array(np.tril(dense) if lower else np.triu(dense))
    return (
        scipy.sparse.linalg.spsolve_triangular(triangle, b, lower, unit_diagonal=unit_diagonal)
        if b.size
        else b.copy()
    )


def _sampled(a, b, dense, alpha=1, beta=0):
    return np.where(dense != 0, alpha * (a @ b) + beta * dense, 0)


def _through_sddmm(function, a, b, dense, **options):
    """A sparse array has no kind, so its values are copied to one of the kind of `a`."""
    return of_kind(strided(a), function(_sparse(dense), a, b, **options).toarray())


def _incompletely_solved(b, dense):
    b, factors = _square(b, dense.copy())
    stored = factors != 0
    for k in range(len(b)):
        factors[k + 1 :, k] /= factors[k, k]
        rest = slice(k + 1, None)
        factors[rest, rest] -= np.outer(factors[rest, k], factors[k, rest]) * stored[rest, rest]
    return _substituted(_substituted(b, factors, unit_diagonal=True), factors, lower=False)


def _solver(name, through, reference, *others, dtypes=_DTYPES):
    return Operation(
        f"sparse.{name}",
        reference,
        dtypes,
        [Sample((7,), _system(7)), *others],
        [Mistake(Sample((6,), _system(7)), ValueError, "shape")],
        st.builds(lambda n: Sample((n,), _system(n)), _SIZES),
        terms=lambda b, *others, **options: 4 * len(b),
        hides_non_finite=True,
        routine=False,
        through=through,
    )


def _converged(function, b, dense):
    x, info = function(_sparse(dense), b, rtol=2 * np.finfo(strided(b).dtype).eps)
    assert info == 0
    return x


RECORDS = [
    *elsewhere(
        "sparse/test_sparse_formats.py", "sparse.sparray", "sparse.csr_array", "sparse.csc_array"
    ),
    *elsewhere(
        "sparse/test_sparse_formats.py", "sparse.coo_array", "sparse.bsr_array", "sparse.ell_array"
    ),
    *elsewhere("sparse/test_sparse_solvers.py", "sparse.IncompleteFactors"),
    _solver(
        "spsolve_triangular",
        lambda function, b, dense, **options: function(_sparse(dense), b, **options),
        _substituted,
        Sample((7, 3), _system(7), lower=False),
        Sample((7,), _system(7), unit_diagonal=True),
    ),
    *(
        _solver(
            name, lambda function, b, dense: function(_sparse(dense)).solve(b), _incompletely_solved
        )
        for name in ("ilu0", "ic0")
    ),
    *(
        _solver(
            name,
            _converged,
            lambda b, dense: np.linalg.solve(*_square(b, dense)[::-1]),
            dtypes=_DTYPES[::-1],
        )
        for name in ("cg", "bicgstab", "gmres")
    ),
    Operation(
        "sparse.sddmm",
        _sampled,
        _DTYPES,
        [
            Sample((6, 20), (20, 5), Array((6, 5), domain=_thinned)),
            Sample((6, 20), (20, 5), Array((6, 5), domain=_thinned), alpha=2, beta=-1),
        ],
        [Mistake(Sample((6, 20), (19, 5), (6, 5)), ValueError, "a has shape")],
        st.builds(
            lambda m, k, n: Sample((m, k), (k, n), Array((m, n), domain=_thinned)), *[_SIZES] * 3
        ),
        terms=lambda a, *others, **options: a.shape[1],
        routine=False,
        through=_through_sddmm,
    ),
]
