"""The decompositions of `numpy.linalg` by eigenvalues and singular values."""

from __future__ import annotations

from typing import Any, NamedTuple

from ferrum_numba.blas.symmetric import mirror
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.linalg.arguments import (
    numpy_dtype,
    planned,
    require_matrices,
    require_square,
    routine,
)
from ferrum_numba.linalg.spectra.decompositions import eigenvalues, singular_values
from ferrum_numba.linalg.status import raise_if_failed, status_layout
from ferrum_numba.tensor.composite import Composite

SVD_FAILED = "SVD did not converge"


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _results(a: Layout, dtype: DType, *vectors: tuple[int, int]) -> list[Layout]:
    batch = a.shape[:-2]
    values = Layout.contiguous((*batch, min(a.shape[-2:])), real_dtype(dtype))
    matrices = (Layout.contiguous((*batch, *core), dtype) for core in vectors)
    return [values, status_layout(batch), *matrices]


def _check_eigh(a: Layout, lower: bool, with_vectors: bool) -> Composite:
    require_square(a)
    dtype, n = numpy_dtype(a), a.shape[-1]
    results = _results(a, dtype, *[(n, n)] * with_vectors)
    return planned(lambda a, *results: eigenvalues(a, lower, dtype, *results), *results)


def require_for_svd(a: Layout, hermitian: bool) -> None:
    (require_square if hermitian else require_matrices)(a)


def in_full(a: Any, hermitian: bool) -> Any:
    """A matrix that is said to be Hermitian is known by its lower triangle."""
    if not hermitian:
        return a
    mirror(a, True, full := a.temporary(a.shape, numpy_dtype(a._layout)))
    return full


def _check_svd(a: Layout, full: bool, with_vectors: bool, hermitian: bool) -> Composite:
    def steps(a: Any, *results: Any) -> None:
        singular_values(in_full(a, hermitian), dtype, *results)

    require_for_svd(a, hermitian)
    dtype, (m, n), k = numpy_dtype(a), a.shape[-2:], min(a.shape[-2:])
    vectors = [(m, m), (n, n)] if full else [(m, k), (k, n)]
    return planned(steps, *_results(a, dtype, *vectors * with_vectors))


_EIGH, _SVD = routine(_check_eigh, "a"), routine(_check_svd, "a")


def _hermitian(a: Any, triangle: str, with_vectors: bool, check: bool) -> Any:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO argument must be 'L' or 'U', got {triangle!r}")
    values, status, *vectors = call(_EIGH, (triangle in "Ll", with_vectors), a)
    if check:
        raise_if_failed(status, "Eigenvalues did not converge")
    return EighResult(values, *vectors) if vectors else values


def eigh(a: Any, UPLO: str = "L", *, check: bool = True) -> EighResult:
    """The eigenvalues of Hermitian matrices in ascending order, and their vectors as columns.

    Only the lower triangle is read, or with "U" the upper. A matrix that is not finite raises
    LinAlgError. Without `check` there is no wait for a GPU, and its results are NaN.

    >>> eigh(np.array([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
    array([1., 3.])
    """
    return _hermitian(a, UPLO, True, check)


def eigvalsh(a: Any, UPLO: str = "L", *, check: bool = True) -> Any:
    """`eigh` without the vectors."""
    return _hermitian(a, UPLO, False, check)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    check: bool = True,
) -> Any:
    """`U`, `S` and `Vh` such that `a` is `U @ diag(S) @ Vh`, with `S` descending; or `S` alone.

    `U` and `Vh` are square, or without `full_matrices` only as large as `S` needs. `check` is as
    for `eigh`.

    >>> svd(np.array([[0.0, 2.0], [-3.0, 0.0]])).S
    array([3., 2.])
    """
    values, status, *vectors = call(
        _SVD, (bool(full_matrices), bool(compute_uv), bool(hermitian)), a
    )
    if check:
        raise_if_failed(status, SVD_FAILED)
    return SVDResult(vectors[0], values, vectors[1]) if vectors else values


def svdvals(x: Any, /, *, check: bool = True) -> Any:
    """The singular values, descending."""
    return svd(x, compute_uv=False, check=check)
