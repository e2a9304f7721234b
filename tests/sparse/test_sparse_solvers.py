"""Triangular solves, incomplete factors and the iterative solvers."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import ferrum_numba as fn
from ferrum_numba.sparse import IncompleteFactors, csr_array, ic0, ilu0, spsolve_triangular
from tests.comparing import assert_close, noise, on, on_host, relative_error
from tests.sparse.matrices import assert_same, dominant, poisson

exhaustive = pytest.mark.exhaustive
SOLVERS = ["cg", "bicgstab", "gmres"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=exhaustive)])
def place(request):
    """The default run leaves out the GPU, whose kernels for these are also run elsewhere."""
    return next(each for each in fn.devices() if each.type == request.param)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize(
    ("columns", "per_row", "dtype"),
    [
        ((), 4, "f4"),
        *(
            pytest.param(*case, marks=exhaustive)
            for case in [((3,), 4, "f8"), ((), 60, "f8"), ((2,), 60, "f4")]
        ),
    ],
)
def test_triangular_solve(columns, per_row, dtype, unit, lower, device):
    model = (dominant(70, per_row=per_row) / per_row).astype(dtype)
    b = noise((70, *columns), dtype)
    x = spsolve_triangular(
        csr_array(model, device=device), on(device, b), lower, unit_diagonal=unit
    )
    dense = model.toarray().astype("f8")
    assert x.dtype == dtype
    assert_close(
        x, scipy.linalg.solve_triangular(dense, b, lower=lower, unit_diagonal=unit), terms=60
    )


def test_a_nan_with_every_bit_set_is_not_taken_for_an_unsolved_row(device):
    model, b = poisson(4, "f4"), np.ones(16, "f4")
    b.view("i4")[14] = -1
    x = on_host(spsolve_triangular(csr_array(model, device=device), on(device, b)))
    assert np.isnan(x).tolist() == [False] * 14 + [True] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("make", [lambda: poisson(700), lambda: dominant(20_000, per_row=200)])
def test_rows_that_wait_for_each_other_always_give_the_same_bits(make, gpu):
    """Two right sides alternate, so that an unknown left by the call before is wrong."""
    model = sp.tril(make(), format="csr")
    matrix, b = csr_array(model, device=gpu), noise(model.shape[0], np.float64)
    sides = on(gpu, b), on(gpu, -b)
    first = spsolve_triangular(matrix, sides[0])
    np.testing.assert_allclose(model @ on_host(first), b, atol=1e-12)
    expected = first, -first
    for turn in range(200):
        assert (spsolve_triangular(matrix, sides[turn % 2]) == expected[turn % 2]).all()


def test_triangular_mistakes():
    with pytest.raises(np.linalg.LinAlgError, match="in row 1"):
        spsolve_triangular(sp.csr_array(np.diag(np.array([1, 0, 1], "f4"))), np.ones(3, "f4"))
    with pytest.raises(ValueError, match="square"):
        spsolve_triangular(sp.csr_array(np.ones((2, 3), "f4")), np.ones(2))
    with pytest.raises(ValueError, match="b has shape"):
        spsolve_triangular(poisson(2, "f4"), np.ones(5))


def arrow(size, dtype):
    dense = np.eye(size) * size
    dense[0, 1:] = dense[1:, 0] = dense[-1, :-1] = dense[:-1, -1] = 0.5
    return sp.csr_array(dense.astype(dtype))


def symmetric(size, dtype, per_row=6):
    half = dominant(size, dtype, per_row=per_row)
    return sp.csr_array(half + half.T)


@pytest.mark.parametrize(
    ("factor", "make"),
    [
        (ilu0, lambda dtype: dominant(40, dtype, per_row=9)),
        (ilu0, lambda dtype: arrow(30, dtype)),
        (ic0, lambda dtype: symmetric(40, dtype)),
        (ic0, lambda dtype: symmetric(45, dtype, 45)),
        (ic0, lambda dtype: poisson(6, dtype)),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=exhaustive)])
def test_the_factors_give_every_stored_entry(factor, make, dtype, place):
    model = make(dtype)
    factors, dense = factor(csr_array(model, device=place)), model.toarray().astype("f8")
    lower, upper = (each.to_scipy().toarray().astype("f8") for each in (factors.L, factors.U))
    assert isinstance(factors, IncompleteFactors)
    assert_same(lower != 0, np.tril(dense) != 0)
    assert_same(upper != 0, np.triu(dense) != 0)
    assert np.array_equal(lower, upper.T) if factor is ic0 else (lower.diagonal() == 1).all()
    assert_close((lower @ upper)[dense != 0].astype(dtype), dense[dense != 0])
    b = noise(len(dense), dtype)
    assert_close(factors @ on(place, b), np.linalg.solve(lower @ upper, b), terms=45)


@pytest.mark.parametrize(
    ("factor", "dense", "message"),
    [
        (ilu0, [[1, 1, 0], [1, 1, 1], [0, 1, 1]], "zero pivot in row 1"),
        (ilu0, [[1, 1], [1, 0]], "no diagonal entry in row 1"),
        (ilu0, [[0, 1], [1, 1]], "no diagonal entry in row 0"),
        (ic0, [[1, 2, 0], [2, 1, 1], [0, 1, 1]], "not positive in row 1"),
    ],
)
def test_a_bad_pivot_is_named(factor, dense, message, place):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        factor(csr_array(dense, dtype="f4", device=place))


def problem(name, size=9):
    model = poisson(size)
    if name != "cg":
        model = sp.csr_array(model + sp.diags_array([0.7], offsets=[1], shape=model.shape))
    return model, noise(size**2, "f8")


def run_both(name, place, model, b, ours=None, theirs=None, **options):
    """Ours and SciPy's must agree on the result, and on all that the callback sees."""
    seen, extra = ([], []), {"callback_type": "pr_norm"} if name == "gmres" else {}
    options = extra | options
    matrix, solve = csr_array(model, device=place), getattr(fn.sparse, name)
    x, info = solve(
        matrix,
        on(place, b),
        callback=lambda x: seen[0].append(on_host(x)),
        **options | (ours or {}),
    )
    expected, expected_info = getattr(spl, name)(
        model, b, callback=lambda x: seen[1].append(np.copy(x)), **options | (theirs or {})
    )
    assert (info, len(seen[0]), x.dtype) == (expected_info, len(seen[1]), expected.dtype)
    np.testing.assert_allclose(seen[0], seen[1], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(on_host(x), expected, rtol=1e-6, atol=1e-9)
    if options.get("callback_type") != "legacy":
        unwatched, unwatched_info = solve(matrix, on(place, b), **options | (ours or {}))
        assert (on_host(unwatched).tobytes(), unwatched_info) == (on_host(x).tobytes(), info)
    return len(seen[0])


@pytest.mark.parametrize("name", SOLVERS)
def test_the_iterations_are_scipys(name, place):
    model, b = problem(name)
    count = run_both(name, place, model, b, rtol=1e-4)
    for maxiter in (1, 2) if name == "gmres" else (1, count, count + 1):
        run_both(name, place, model, b, rtol=1e-4, maxiter=maxiter)
    start = noise(b.shape, "f8", seed=3)
    run_both(name, place, model, b[:, None], {"x0": on(place, start)}, {"x0": start}, atol=0.1)


def test_cg_on_the_gpu_stops_as_if_it_had_looked_every_time(gpu):
    model, b = poisson(12, "f4"), noise(144, "f4")
    matrix, seen = csr_array(model, device=gpu), []
    watched, _ = fn.sparse.cg(matrix, on(gpu, b), rtol=1e-3, callback=seen.append)
    with mock.patch.object(gpu, "copy_bytes", wraps=gpu.copy_bytes) as waits:
        x, info = fn.sparse.cg(matrix, on(gpu, b), rtol=1e-3)
    assert (info, x.tobytes()) == (0, watched.tobytes())
    assert waits.call_count < len(seen) / 2
    assert (
        relative_error(model @ x.numpy(), b) < 1.01e-3 < relative_error(model @ seen[-2].numpy(), b)
    )


def test_cg_sums_over_many_blocks(device):
    model, b = poisson(131, "f4"), noise(131**2, "f4")
    x, info = fn.sparse.cg(csr_array(model, device=device), on(device, b), maxiter=3)
    assert info == 3
    assert_close(x, spl.cg(model.astype("f8"), b.astype("f8"), maxiter=3)[0])


@exhaustive
def test_more_rows_than_there_are_threads_to_poll(any_gpu):
    model, b = dominant(5000, "f4"), noise(5000, "f4")
    x = spsolve_triangular(csr_array(model, device=any_gpu), on(any_gpu, b), lower=False)
    upper = sp.triu(model, format="csr").astype("f8")
    assert_close(x, spl.spsolve_triangular(upper, b, lower=False))


@pytest.mark.parametrize("name", SOLVERS)
def test_preconditioners(name, place):
    model, b = problem(name)
    jacobi = sp.diags_array(1 / (4 + np.linspace(0, 1, 81)))
    plain = run_both(name, place, model, b)
    run_both(name, place, model, b, {"M": csr_array(jacobi, device=place)}, {"M": jacobi}, x0="Mb")
    factors = (ic0 if name == "cg" else ilu0)(csr_array(model, device=place))
    inverse = np.linalg.inv((factors.L.to_scipy() @ factors.U.to_scipy()).toarray())
    assert run_both(name, place, model, b, {"M": factors}, {"M": inverse}) < 0.6 * plain


@pytest.mark.parametrize("callback_type", ["x", "pr_norm", "legacy"])
@pytest.mark.parametrize(("restart", "maxiter"), [(1, 7), (4, 6), (5, None), (200, None)])
def test_gmres_restarts(callback_type, restart, maxiter, place):
    model, b = problem("gmres", 5)
    run_both(
        "gmres", place, model, b, restart=restart, maxiter=maxiter, callback_type=callback_type
    )


@pytest.mark.parametrize("name", SOLVERS)
def test_any_operator(name):
    model, b = problem(name)
    solve = getattr(fn.sparse, name)
    expected, _ = solve(csr_array(model, device="cpu"), b, rtol=1e-10)
    for operator in (model, model.toarray(), spl.aslinearoperator(model), lambda x: model @ x):
        x, info = solve(operator, b, rtol=1e-10, M=lambda r: r / 4)
        assert (type(x), info) == (np.ndarray, 0)
        assert relative_error(x, expected) < 1e-8


@pytest.mark.parametrize("name", SOLVERS)
def test_degenerate_systems(name, place):
    identity, b = sp.eye_array(4, format="csr"), np.arange(4.0)
    run_both(name, place, identity, b)
    run_both(name, place, identity, 0 * b, {"x0": on(place, b)}, {"x0": b})
    run_both(name, place, identity, b, {"x0": on(place, b)}, {"x0": b})
    if name != "cg":  # a breakdown for one, and a zero pivot for the other
        run_both(name, place, sp.csr_array([[0.0, 1], [-1, 0]]), np.array([1.0, 0]))
        run_both(name, place, sp.csr_array([[0.0, 1], [0, 0]]), np.array([1.0, 0]))


@pytest.mark.parametrize("name", SOLVERS)
def test_a_nan_gives_scipys_result_without_running_every_iteration(name, place):
    model, b = problem(name, 3)
    b[4] = np.nan
    x, info = getattr(fn.sparse, name)(csr_array(model, device=place), on(place, b), maxiter=10**9)
    assert info == 10**9
    assert np.isnan(on_host(x)).all()


@pytest.mark.parametrize("name", SOLVERS)
def test_an_offloaded_solve_iterates_on_the_gpu(name, place):
    (model, b), kinds = problem(name, 4), set()
    with fn.offload(place):
        x, info = getattr(fn.sparse, name)(model, b, M=lambda r: kinds.add(type(r)) or r)
    assert (type(x), info, kinds) == (np.ndarray, 0, {np.ndarray})
    assert relative_error(model @ x, b) < 1e-5


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_mistakes(name, gpu):
    (model, b), solve = problem(name), getattr(fn.sparse, name)
    for arguments, options, message in [
        ((model[:5], b[:5]), {}, "square"),
        ((model, b[:5]), {}, "incompatible"),
        ((model, b, b[:5]), {}, "x0 has shape"),
        ((model, b), {"M": np.eye(2)}, "M has shape"),
        ((model, b), {"atol": -1}, "atol"),
        ((lambda x: x[1:], b), {}, "the result of A has shape"),
        ((model, on(gpu, b)), {}, "b is on cuda:0"),
    ]:
        with pytest.raises(ValueError, match=message):
            solve(*arguments, **options)


def test_the_example(place, monkeypatch, capsys):
    monkeypatch.setenv("FERRUM_DEVICE", str(place))
    monkeypatch.setattr(sys, "argv", ["poisson.py", "15"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "poisson.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-8
