"""Levels 1 to 3 beside SciPy's BLAS, and reference BLAS's rules that the table cannot state."""

import numpy as np
import pytest
import scipy.linalg.blas as fortran
from scipy.linalg import lapack

import ferrum_numba as fn
from ferrum_numba import blas
from ferrum_numba.core.dtypes import dtype_named
from tests.blas import level_models as models
from tests.comparing import assert_close, in_double, noise, on, on_host

X, Y = (noise((7,), "c8", seed) for seed in range(2))
A, B, C = (noise((7, 7), "c8", seed) for seed in range(2, 5))
T = models.well_conditioned(A)
_FACTORS = {"alpha": 0.5 - 1j, "beta": 2j}

# Our arrays and keywords, and SciPy's result.
BESIDE_SCIPY = {
    "axpy": ((X, Y), {"alpha": 2j}, lambda: fortran.zaxpy(X, Y, a=2j)),
    "scal": ((X,), {"alpha": 2j}, lambda: fortran.zscal(2j, X)),
    "copy": ((X,), {}, lambda: fortran.zcopy(X, Y)),
    "dot": ((X, Y), {}, lambda: fortran.zdotu(X, Y)),
    "dotc": ((X, Y), {}, lambda: fortran.zdotc(X, Y)),
    "nrm2": ((X,), {}, lambda: fortran.dznrm2(X)),
    "asum": ((X,), {}, lambda: fortran.dzasum(X)),
    "gemv": (
        (A, X, Y),
        {"trans": 2, **_FACTORS},
        lambda: fortran.zgemv(0.5 - 1j, A, X, 2j, Y, trans=2),
    ),
    "ger": ((X, Y, A), {"conjugate": True}, lambda: fortran.zgerc(1, X, Y, a=A)),
    "hemv": ((A, X, Y), _FACTORS, lambda: fortran.zhemv(0.5 - 1j, A, X, 2j, Y)),
    "syr": ((X,), {"lower": 1}, lambda: fortran.zsyr(1, X, lower=1)),
    "trmv": ((T, X), {"trans": 1}, lambda: fortran.ztrmv(T, X, trans=1)),
    "trsv": ((T, X), {"unit_diagonal": 1}, lambda: fortran.ztrsv(T, X, diag=1)),
    "symm": ((A, B), {"side": 1}, lambda: fortran.zsymm(1, A, B, side=1)),
    "hemm": ((A, B, C), {"side": 1, "beta": 1}, lambda: fortran.zhemm(1, A, B, 1, C, side=1)),
    "syrk": ((A,), {"trans": 1}, lambda: fortran.zsyrk(1, A, trans=1)),
    "herk": ((A,), {"trans": 2}, lambda: fortran.zherk(1, A, trans=2)),
    "syr2k": ((A, B), {}, lambda: fortran.zsyr2k(1, A, B)),
    "trmm": ((T, B), {"side": 1, "trans": 2}, lambda: fortran.ztrmm(1, T, B, side=1, trans_a=2)),
    "trsm": ((T, B), {"side": 1, "trans": 2}, lambda: fortran.ztrsm(1, T, B, side=1, trans_a=2)),
}


def run(name, device, *arrays, **options):
    return on_host(getattr(blas, name)(*(on(device, x) for x in arrays), **options))


@pytest.mark.parametrize("name", BESIDE_SCIPY)
def test_scipy_means_the_same(name, device):
    arrays, options, theirs = BESIDE_SCIPY[name]
    assert_close(np.asarray(run(name, device, *arrays, **options)), np.asarray(theirs()), 2.0)


def test_one_numpy_vector_gives_a_numpy_scalar():
    assert [type(f(X)) for f in (blas.nrm2, blas.iamax)] == [np.float32, np.int64]
    assert type(blas.dot(X, Y)) is np.complex64


def test_rot_in_place(device):
    x, y = on(device, X.copy()), on(device, Y.copy())
    blas.rot(x, y, c=0.6, s=0.8j, out=(x, y))
    for ours, theirs in zip((x, y), lapack.zrot(X, Y, 0.6, 0.8j), strict=True):
        assert_close(ours, theirs)


def test_swap_of_two_columns_of_one_matrix(device):
    a = on(device, A.copy())
    blas.swap(a[:, 1], a[:, 2])
    np.testing.assert_array_equal(on_host(a), A[:, [0, 2, 1, 3, 4, 5, 6]])


def test_a_refused_swap_changes_nothing():
    x, frozen = X.copy(), np.broadcast_to(Y, Y.shape)
    with pytest.raises(ValueError, match="y is read-only"):
        blas.swap(x, frozen)
    with pytest.raises(TypeError, match="y has dtype complex128"):
        blas.swap(x, in_double(Y))
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("dtype", ["f4", "c16", pytest.param("f8", marks=pytest.mark.exhaustive)])
def test_nrm2_at_every_scale(dtype, device):
    """Each row has its own scale, and the last mixes them all."""
    limits = np.finfo(dtype)
    exponents = np.linspace(limits.minexp - 5, limits.maxexp - 8, 40).astype(int)[:, None]
    x = noise((40, 600), dtype)
    parts = np.ldexp(x.view(limits.dtype), exponents)
    parts[-1, : 40 * 15] = np.sort(parts[:, :15], axis=None)
    unscaled = np.ldexp(parts.astype("f8"), -exponents)
    exact = np.ldexp(np.linalg.norm(unscaled, axis=1), exponents[:, 0])
    np.testing.assert_allclose(run("nrm2", device, parts.view(dtype)), exact, rtol=3 * limits.eps)


def test_nrm2_of_special_values(device):
    x = np.zeros((5, 600), "f4")
    x[1, 0], x[2, 3], x[3, [0, 599]], x[4, [0, 599]] = (
        2.0**-149,
        -np.inf,
        (np.inf, np.nan),
        (np.nan, 3e38),
    )
    np.testing.assert_array_equal(
        run("nrm2", device, x), np.float32([0, 2.0**-149, np.inf, np.nan, np.nan])
    )


@pytest.mark.parametrize("name", ["nrm2", "asum"])
def test_no_elements_measure_zero(name, device):
    np.testing.assert_array_equal(run(name, device, np.ones((2, 0), "f4")), [0, 0])


def test_iamax_adds_the_parts_and_takes_the_first(device):
    x = np.zeros((4, 3000), "c8")
    x[0, [5, 2900]] = 5, 3 - 3j  # the second is shorter
    x[1, [700, 701, 2999]] = -2j, 1 + 1j, 2
    x[2, [3, 1500, 2000]] = np.inf, np.nan, np.nan
    np.testing.assert_array_equal(run("iamax", device, x), [2900, 700, 1500, 0])
    with pytest.raises(ValueError, match="iamax needs elements"):
        run("iamax", device, x[:, :0])


@pytest.mark.parametrize(
    "dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.exhaustive)]
)
def test_half_precision_is_summed_in_float32(dtype, device):
    x = np.full(4096, 16, dtype_named(dtype))
    length = run("nrm2", device, x)
    assert (length.dtype, length) == (x.dtype, 1024)
    assert run("asum", device, x / x) == 4096


def test_the_two_products_of_syr2k_cancel_before_they_are_rounded(device):
    a, b = np.float16([[300, 0], [0, 300]]), np.float16([[0, 300], [-299, 0]])
    np.testing.assert_array_equal(run("syr2k", device, a, b), np.float16([[0, 300], [0, 0]]))


@pytest.mark.parametrize("name", ["axpy", "ger", "syr", "symv", "trmv", "syr2k"])
def test_integers_wrap(name):
    x, a = noise((40,), "i1"), noise((40, 40), "i1")
    arrays = {"axpy": (x, x), "ger": (x, x, a), "syr": (x, a), "syr2k": (a, a.T)}.get(name, (a, x))
    exact = getattr(models, name)(*(each.astype("i8") for each in arrays))
    np.testing.assert_array_equal(getattr(blas, name)(*arrays), exact.astype("i1"), strict=True)


def test_a_real_factor_keeps_the_parts_apart(device):
    x = np.array([complex(np.inf, 1)], "c8")
    np.testing.assert_array_equal(run("scal", device, x, alpha=2.0), [complex(np.inf, 2)])


def test_factors_may_be_arrays_with_one_number_for_each_item(device):
    a, x, alpha = noise((2, 7, 7), "c8"), np.stack([X, Y]), np.array([[2], [0.5]])
    result = run("hemv", device, a, x, alpha=on(device, alpha))
    assert result.dtype == np.complex64
    assert_close(result, alpha * models.hemv(in_double(a), x))
    with pytest.raises(ValueError, match=r"alpha has shape \(2,\).* broadcast to \(2, 1\)"):
        run("hemv", device, a, x, alpha=on(device, alpha[:, 0]))


@pytest.mark.parametrize("name", ["axpy", "ger", "hemv", "syrk"])
def test_alpha_of_zero_reads_only_the_addend(name, device):
    vector, matrix, upper = np.full_like(X, np.nan), np.full_like(A, np.nan), np.triu(C)
    *arrays, addend = {
        "axpy": (vector, Y),
        "ger": (vector, vector, C),
        "hemv": (matrix, vector, Y),
        "syrk": (matrix, upper),
    }[name]
    beta = {} if name in ("axpy", "ger") else {"beta": 1}
    np.testing.assert_array_equal(run(name, device, *arrays, addend, alpha=0, **beta), addend)


@pytest.mark.parametrize("name", ["gemv", "symv", "hemm", "herk", "syr2k"])
def test_beta_of_zero_does_not_read_the_addend(name, device):
    arrays = {"hemm": (A, B), "herk": (A,), "syr2k": (A, B)}.get(name, (A, X))
    clean = run(name, device, *arrays)
    np.testing.assert_array_equal(run(name, device, *arrays, clean * np.nan, beta=0.0), clean)


@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    [
        ("hemv", 7, "c8"),
        ("hemv", 150, "c8"),
        ("symv", 65, "c8"),
        ("symv", 200, "f4"),
        *(
            pytest.param("hemv", n, dtype, marks=pytest.mark.exhaustive)
            for n, dtype in ((33, "c16"), (128, "c16"), (1100, "f8"), (100, "f2"))
        ),
    ],
)
@pytest.mark.parametrize("lower", [False, True])
def test_only_one_triangle_is_used(name, n, dtype, lower, device):
    a, x = noise((n, n), dtype), noise((n,), dtype, 1)
    expected = getattr(models, name)(in_double(a), in_double(x), lower=lower)
    a[(np.triu_indices if lower else np.tril_indices)(n, 1 if lower else -1)] = np.nan
    if name == "hemv" and a.dtype.kind == "c":
        a.imag[range(n), range(n)] = np.nan
    vector = on(device, x)
    for matrix in (on(device, a), on(device, a.T.copy()).T):
        assert ("sweep" in fn.explain(getattr(blas, name), matrix, vector).algorithm) == (n > 32)
        assert_close(getattr(blas, name)(matrix, vector, lower=lower), expected, terms=n)


@pytest.mark.parametrize("name", ["syr", "syrk", "herk", "syr2k"])
def test_the_other_triangle_is_zero_unless_out_is_c(name, device):
    arrays = {"syr": (X,), "syr2k": (A, B)}.get(name, (A,))
    options = {"lower": True} | ({} if name == "syr" else {"beta": 0.5})
    expected = getattr(models, name)(*map(in_double, (*arrays, C)), **options)
    spoiled, unused = C.copy(), np.triu_indices(7, 1)
    spoiled[unused] = np.nan
    if name == "herk":
        spoiled.imag[range(7), range(7)] = np.nan
    elsewhere = on(device, np.full_like(C, np.nan))
    assert_close(run(name, device, *arrays, spoiled, **options, out=elsewhere), expected)
    for out_of in (lambda c: c, lambda c: c[:]):
        c = on(device, spoiled.copy())
        getattr(blas, name)(*(on(device, x) for x in arrays), c, **options, out=out_of(c))
        assert np.isnan(on_host(c)[unused]).all()
        assert_close(np.tril(on_host(c)), expected)
        assert name != "herk" or not on_host(c).diagonal().imag.any()


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    ("n", "dtype", "gap"),
    [
        (150, "f4", 1),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in ((33, "c16", 1), (256, "f2", 1), (65, "c8", 2), (1000, "f8", 2))
        ),
    ],
)
def test_syr_in_place(n, dtype, gap, lower, device):
    x, start, alpha = noise((n,), dtype), noise((2, n, n * gap), dtype, 1), [[[2.0]], [[-0.5]]]
    factors = on(device, np.array(alpha))
    for view in (lambda m: m[..., ::gap], lambda m: m[..., ::gap].mT):
        whole, expected, changed = (
            on(device, start.copy()),
            in_double(start),
            np.zeros(start.shape, bool),
        )
        a, used = view(whole), np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T
        blas.syr(on(device, x), a, alpha=factors, lower=lower, out=a)
        view(expected)[...] += used * np.outer(in_double(x), x) * alpha
        view(changed)[...] = used
        assert_close(whole, expected)
        np.testing.assert_array_equal(on_host(whole)[~changed], start[~changed])


def test_one_step_of_cholesky_within_one_matrix(device):
    """The blocks interleave in memory, and the upper triangle holds something else."""
    lower = np.tril(models.well_conditioned(noise((14, 14), "c8")))
    lower.imag[range(14), range(14)] = 0
    start = np.tril(lower @ lower.conj().T) + np.triu(np.full_like(lower, 9), 1)
    start[:7, :7] = lower[:7, :7]
    m = on(device, start.copy())
    blas.trsm(m[:7, :7], m[7:, :7], side="right", lower=True, trans="C", out=m[7:, :7])
    blas.herk(m[7:, :7], m[7:, 7:], alpha=-1, beta=1, lower=True, out=m[7:, 7:])
    rest = in_double(lower[7:, 7:])
    assert_close(on_host(m)[7:, :7], in_double(lower[7:, :7]), 1.0)
    assert_close(np.tril(on_host(m)[7:, 7:]), np.tril(rest @ rest.conj().T))
    np.testing.assert_array_equal(np.triu(on_host(m), 1), np.triu(start, 1))


def test_the_addend_may_have_the_batch(device):
    y = np.stack([X, Y])
    assert_close(run("gemv", device, A, X, y, beta=2), in_double(A) @ X + 2 * y)


def test_no_terms_to_sum(device):
    np.testing.assert_array_equal(run("syrk", device, A[:, :0], C, beta=2), np.triu(2 * C))
    assert run("dot", device, X[:0], Y[:0]) == 0


def test_a_composite_is_offloaded_whole(gpu):
    with fn.offload(gpu):
        assert fn.explain(blas.hemm, A, B).backend == "cuda"
        assert_close(blas.hemm(A, B), models.hemm(in_double(A), in_double(B)))
