"""Making sparse arrays, and converting them."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import ferrum_numba as fn
from ferrum_numba.sparse import bsr_array, coo_array, csc_array, csr_array, ell_array, sparray
from tests.sparse.matrices import assert_same, ragged, whole_numbers

CLASSES = [csr_array, csc_array, coo_array, bsr_array, ell_array]
PLACES = ["cpu", pytest.param("cuda", marks=pytest.mark.exhaustive)]
SOURCES = {
    "csr": lambda model: model,
    "csc": lambda model: model.tocsc(),
    "coo": lambda model: model.tocoo(),
    "bsr": lambda model: model.copy().tobsr((2, 3)),
    "lil": lambda model: sp.lil_matrix(model.toarray()),
    "dense": lambda model: np.asfortranarray(model.toarray()),
}


def check(ours, model):
    assert isinstance(ours, sparray)
    assert (ours.shape, ours.dtype) == (model.shape, model.dtype)
    assert_same(ours, model)
    assert_same(ours.toarray(), model)
    assert_same(ours.T, model.T)
    x = whole_numbers(model.shape[1])
    assert_same(ours @ fn.asarray(x, device=ours.device), model @ x)
    for k in (0, 2, -5, 99):
        assert_same(ours.diagonal(k), model.toarray().diagonal(k))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("cls", CLASSES)
def test_from_any_source(cls, source, place):
    model = ragged()
    check(cls(SOURCES[source](model), device=place), model)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (4, 0), (3, 5)])
@pytest.mark.parametrize("cls", CLASSES)
def test_no_entries(cls, shape, place):
    model = sp.csr_array(shape, dtype="f4")
    for ours in (cls(shape, dtype="f4", device=place), cls(model.toarray(), device=place)):
        check(ours, model)
        assert_same(ours @ ours.T, model @ model.T)
        assert_same(ours + ours, model)


@pytest.mark.parametrize("cls", CLASSES)
def test_conversions(cls):
    model = ragged()
    ours = cls(model, device="cpu")
    for name in ("csr", "csc", "coo", "bsr", "ell"):
        converted = getattr(ours, f"to{name}")()
        assert converted.format == name
        assert_same(converted, model)
    blocks, expected = ours.tobsr((3, 2)), sp.bsr_array(model.toarray(), blocksize=(3, 2))
    assert (blocks.blocksize, blocks.T.blocksize) == ((3, 2), (2, 3))
    check(blocks, expected)
    assert_same(pickle.loads(pickle.dumps(ours)), model)
    assert_same(ours.with_data(-ours.data), -model)
    assert_same(2 * ours / 4 - ours, -0.5 * model)


def test_to_another_device(gpu):
    model = ragged()
    there = coo_array(model, device="cpu").to_device(gpu)
    assert there.device is there.data.device is gpu
    assert coo_array((there.data, there.coords), model.shape).device is gpu
    assert_same(there.to_device("cpu"), model)


def test_stored_entries_are_scipys():
    model = ragged()
    ours = csr_array(model, device="cpu")
    assert (ours.nnz, ours.has_canonical_format) == (model.nnz, False)
    assert coo_array(model.tocoo(), device="cpu").nnz == model.nnz
    for change in ("sum_duplicates", "eliminate_zeros"):
        getattr(ours, change)(), getattr(model, change)()
        for part in ("data", "indices", "indptr"):
            assert getattr(ours, part).tolist() == getattr(model, part).tolist()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("width", [42, 10**6])
@pytest.mark.parametrize("repeats", [False, True])
def test_coordinates_in_any_order(repeats, width, place):
    random = np.random.default_rng(0)
    rows, columns = np.divmod(random.choice(60 * 42, 300, replace=repeats), 42)
    given = (whole_numbers(300), (rows, columns)), (60, width)
    ours, model = csr_array(*given, device=place), sp.csr_array(*given)
    for part in ("data", "indices", "indptr"):
        assert getattr(ours, part).tolist() == getattr(model, part).tolist()


@pytest.mark.parametrize(
    ("indices", "expected"), [([1, 2, 0, 1], True), ([1, 1, 0, 1], False), ([0, 1, 2, 1], False)]
)
def test_only_a_new_row_may_go_back(indices, expected):
    given = np.ones(4), indices, [0, 0, 2, 2, 2, 4, 4]
    assert csr_array(given, device="cpu").has_canonical_format == expected


def test_from_parts():
    dense = np.array([[0.0, 3, 0], [0, 0, 0], [4, 0, 5]])
    data, wide = [1.0, 2, 5, 4], np.array([1, 1, 2, 0], np.uint64)
    assert_same(csr_array((data, wide, [0, 2, 2, 4]), device="cpu"), dense)
    assert_same(csc_array((data, wide, [0, 2, 2, 4]), device="cpu"), dense.T)
    assert_same(
        csr_array((data, wide, [0, 2, 2, 2]), (3, 3), device="cpu"), dense * [[1], [0], [0]]
    )
    for cls in CLASSES:
        assert_same(cls((data, ([0, 0, 2, 2], wide)), device="cpu"), dense)
    padded = ell_array(([[3, np.nan], [9, 9], [5, 4]], [[1, -1], [-1, -1], [2, 0]]), device="cpu")
    assert padded.nnz == 3
    assert_same(padded, dense)
    assert_same(csr_array([[0, 1], [2, 0]], device="cpu"), np.array([[0.0, 1], [2, 0]]))


ONES = np.ones(2, "f4")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("cls", "given", "shape", "message"),
    [
        (csr_array, (ONES, [0, 3], [0, 1, 2]), (2, 3), "index 3, which is out of range for size 3"),
        (csr_array, (ONES, [0, -1], [0, 1, 2]), None, "index -1"),
        (csr_array, (ONES, [0, 2**32], [0, 1, 2]), (2, 3), "index 4294967296"),
        (csr_array, (ONES, np.array([0, 2**63], "u8"), [0, 1, 2]), (2, 3), "out of range"),
        (csc_array, (ONES, [0, 2], [0, 1, 2, 2]), (2, 3), "index 2"),
        (csr_array, (ONES, [0, 1], [0, 2, 1, 2]), (3, 3), "never decrease"),
        (csr_array, (ONES, [0, 1], [1, 1, 2]), (2, 3), "start with 0"),
        (csr_array, (ONES, [0, 1], [0, 1, 3]), (2, 3), "ends with 3"),
        (csr_array, (ONES, [0, 1], [0, 2]), (2, 3), "it should have 3"),
        (csr_array, (ONES, [0, 1, 1], [0, 1, 3]), (2, 3), "data has 2"),
        (coo_array, (ONES, ([0, 2], [0, 0])), (2, 3), "row has the index 2"),
        (coo_array, (ONES, ([0, 1], [0, -2])), (2, 3), "col has the index -2"),
        (coo_array, (ONES, ([0], [0, 1])), (2, 3), "one length"),
        (coo_array, (ONES[:0], ([], [])), None, "cannot infer the shape"),
        (coo_array, (ONES, [0, 1], [0, 1, 2]), None, "expected"),
        (bsr_array, (np.ones((1, 2, 2), "f4"), [2], [0, 1]), (2, 4), "index 2"),
        (bsr_array, (np.ones((1, 2, 2), "f4"), [0], [0, 1]), (2, 5), "multiple of the blocksize"),
        (ell_array, (ONES[None], [[0, -2]]), (1, 3), "index -2"),
        (ell_array, (ONES[None], [[0, 1]]), (2, 3), "the matrix has shape"),
        (csr_array, (2, -1), None, "two sizes"),
        (csr_array, ONES, None, "2 dimension"),
    ],
)
def test_bad_parts_are_refused(cls, given, shape, message, place):
    with pytest.raises(ValueError, match=message):
        cls(given, shape, device=place)


def test_bad_dtypes_and_sizes_are_refused():
    with pytest.raises(TypeError, match="indices must be integers"):
        csr_array((ONES, [0.0, 1.0], [0, 2]), device="cpu")
    with pytest.raises(NotImplementedError, match="complex128"):
        csr_array(np.eye(2, dtype=complex), device="cpu")
    huge = coo_array((ONES, ([0, 2**50], [0, 2**50])), device="cpu")
    for densify in (huge.toarray, huge.tocsr):
        with pytest.raises(MemoryError):
            densify()


def test_the_callers_arrays_may_change_afterwards(device):
    model, x = ragged(), whole_numbers(42)
    given = model.data, model.indices.astype("i4"), model.indptr.astype("i4")
    parts = [fn.array(part, device=device) for part in given]
    matrix = csr_array(tuple(parts), model.shape)
    with pytest.raises(ValueError, match="read-only"):
        matrix.data[...] = 0
    lent = matrix.indices
    lent._writable = True  # as it is to a library that ignores the flag
    for part in (*parts, lent):
        part[...] = 10**9
    assert_same(matrix @ fn.asarray(x, device=device), model @ x)
