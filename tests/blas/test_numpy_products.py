"""`@`, NumPy's own functions on Tensors, and how a product's axes reach the planners."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.blas.problem import Settings, check_product
from ferrum_numba.blas.product import Product
from ferrum_numba.core.layout import Layout
from tests.blas.test_gemm import A, B, assert_equal
from tests.blas.whole_numbers import whole


def test_the_operator(device):
    a, b = (fn.asarray(x, device=device) for x in (A, B))
    for result in (a @ b, np.matmul(a, b), np.dot(a, b), a.dot(b), np.einsum("ij,jk", a, b)):
        assert (type(result), result.device) == (fn.Tensor, device)
        assert_equal(result.numpy(), A @ B)
    with pytest.raises(ValueError, match="0 dimensions"):
        a @ 2


def test_the_operator_beside_other_kinds():
    b = fn.asarray(B, device="cpu")
    assert_equal((A @ b).numpy(), A @ B)
    assert_equal((A.tolist() @ b).numpy(), A @ B, "float64")
    with pytest.raises(TypeError, match="unsupported operand"):
        b @ "text"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_operator_in_place(device, dtype):
    a = alias = fn.asarray(A, device=device, copy=True)
    a @= fn.asarray(B[:, :7], dtype=dtype, device=device)
    assert a is alias
    assert_equal(a.numpy(), A @ B[:, :7])
    with pytest.raises(ValueError, match="out has shape"):
        a @= fn.asarray(B[:, :1], dtype=dtype, device=device)


def test_a_wider_out_holds_what_numpy_gives():
    a, b = (np.full(x.shape, 100, "i1") for x in (A, B))
    for options in ({}, {"dtype": "i4"}):
        ours, theirs = (xp.matmul(a, b, out=np.empty((9, 10), "i4"), **options) for xp in (fn, np))
        np.testing.assert_array_equal(ours, theirs)
    ours, theirs = (xp.einsum("ij,jk", a, b, out=np.empty((9, 10), "i4")) for xp in (fn, np))
    np.testing.assert_array_equal(ours, theirs)


@st.composite
def contractions(draw):
    sizes = {label: draw(st.integers(1, 3)) for label in "abcde"}
    terms = draw(st.lists(st.text("abcde", max_size=4), min_size=1, max_size=4))
    used = draw(st.permutations(sorted(set("".join(terms)))))
    result = "".join(used[: draw(st.integers(0, len(used)))])
    arrays = []
    for seed, term in enumerate(terms):
        own = sizes | dict.fromkeys(draw(st.text("abcde", max_size=1)), 1)
        arrays.append(whole([own[x] for x in term], "float64", seed))
    return ",".join(terms) + draw(st.sampled_from(["", f"->{result}"])), *arrays


@settings(max_examples=80)
@given(contractions())
def test_einsum(arguments):
    assert_equal(fn.einsum(*arguments), np.einsum(*arguments), "float64")


def test_einsum_multiplies_the_cheapest_pair_first():
    matrix, vector = np.ones((500, 500), "f4"), np.ones(500, "f4")
    both = fn.explain(fn.einsum, "ij,jk,k", matrix, matrix, vector)
    one = fn.explain(fn.dot, matrix, vector)
    assert (both.algorithm, both.launches) == (one.algorithm, 2 * one.launches)


@pytest.mark.parametrize(
    ("a", "b", "sizes"),
    [
        (np.ones((5, 3, 7)), np.ones((7, 40)), (15, 40, (1,))),
        (np.ones((5, 3, 7))[:, :2], np.ones((7, 40)), (5, 40, (2,))),
        (np.ones((5, 7, 3)).mT, np.ones((7, 40)), (3, 40, (5,))),
        (np.ones((3, 7)), np.ones((5, 7, 1)), (5, 3, (1,))),
        (np.ones((2, 5, 3, 7)), np.ones((2, 5, 7, 4)), (3, 4, (10,))),
        (np.ones((2, 5, 3, 7)), np.ones((2, 1, 7, 4)), (15, 4, (2,))),
    ],
)
def test_items_that_share_an_operand_become_one_matrix(a, b, sizes):
    a, b = (Layout(x.shape, x.strides, x.dtype) for x in (a, b))
    problem = check_product({"a": a, "b": b}, Settings())
    layouts = a, b, Layout.contiguous(problem.shape, problem.dtype)
    product = Product.in_slots(problem, layouts, range(3), 3)
    assert (product.m, product.n, product.batch) == sizes
