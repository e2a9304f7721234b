"""Products with vectors, dense matrices and sparse matrices, and `sddmm`."""

import numpy as np
import pytest
import scipy.sparse as sp

import ferrum_numba as fn
from ferrum_numba.sparse import arrangements, combining, compressed, structure
from tests.comparing import assert_close, noise, on, on_host
from tests.sparse.matrices import assert_same, poisson, ragged, whole_numbers, with_lengths

exhaustive = pytest.mark.exhaustive
DTYPES = ["f4", pytest.param("f8", marks=exhaustive)]


def banded(shape, offsets, dtype="f4"):
    data = whole_numbers((len(offsets), shape[1]), dtype) + 5
    return sp.csr_array(sp.dia_array((data, offsets), shape))


def products_to_settle(device):
    """The last but one arranges the matrix, and the last takes a shorter way."""
    return 2 + compressed.UNARRANGED_PRODUCTS * (device.type == "cpu")


VECTOR_CASES = {
    "stencil": ("diagonals", lambda: poisson(23)),
    "tall band": ("diagonals", lambda: banded((301, 270), [-31, -2, 0, 1, 9])),
    "wide band": ("diagonals", lambda: banded((130, 170), [-1, 0, 2, 3, 5, 8, 13, 21, 40])),
    "ragged": ("segmented stream", lambda: ragged(2500, 300)),
    "mostly empty": ("segmented stream", lambda: with_lengths([0] * 4200 + [3] + [0] * 99, 50)),
    "gaps": ("segmented stream", lambda: with_lengths([0, 9, *[0] * 255, 300, 0, 7] * 9, 50)),
    "dense row": ("segmented stream", lambda: with_lengths([2, 0, 9000, 1, 2047, 2048, 5], 999)),
    "whole tiles": ("segmented stream", lambda: with_lengths([2048, 4096, 1024, 1024], 99)),
    "far columns": ("segmented stream", lambda: ragged(900, 70_000)),
    "near columns": ("segmented stream", lambda: sp.block_diag([ragged(700, 9000)] * 9, "csr")),
    "one entry": ("segmented stream", lambda: with_lengths([1], 1, seed=2)),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", VECTOR_CASES)
def test_times_a_vector(case, dtype, device):
    algorithm, make = VECTOR_CASES[case]
    model = make().astype(dtype, copy=False)
    matrix, x = fn.sparse.csr_array(model, device=device), whole_numbers(model.shape[1], dtype)
    for scale in range(1, products_to_settle(device) + 1):
        assert_same(matrix @ on(device, scale * x), model @ (scale * x))
    assert fn.explain(matrix.dot, on(device, x)).algorithm == algorithm


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", VECTOR_CASES)
def test_the_first_products_on_the_cpu_arrange_nothing_and_give_the_same_bits(case, dtype):
    model = VECTOR_CASES[case][1]().astype(dtype, copy=False)
    model.data, x = noise(model.nnz, dtype), noise(model.shape[1], dtype, 1)
    matrix = fn.sparse.csr_array(model, device="cpu")
    assert fn.explain(matrix.dot, x).algorithm == "rows in turn"
    assert len({(matrix @ x).tobytes() for _ in range(products_to_settle(matrix.device))}) == 1


@exhaustive
def test_a_block_walks_several_tiles(gpu):
    model = with_lengths([3, 200_000, *[0, 1, 9] * 20_000], 5000)
    x = whole_numbers(5000)
    assert_same(fn.sparse.csr_array(model, device=gpu) @ on(gpu, x), model @ x)


@exhaustive
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scattered_columns_are_spread_out_first(dtype, any_gpu, monkeypatch):
    """Some tiles have no entry, and some bands have none."""
    monkeypatch.setattr(arrangements, "_FEWEST_SPREAD", 0)
    model = with_lengths([3, 20_000, *[0] * 17_000, *[0, 1, 9] * 2000], 1_000_003, dtype)
    model.indices[model.indices // 100_000 == 4] = 7
    model.indices[-1] = model.shape[1] - 1
    matrix, x = fn.sparse.csr_array(model, device=any_gpu), whole_numbers(model.shape[1], dtype)
    x[[0, 2**15, model.indices[0]]] = np.nan
    for scale in 1, 2, 3:
        assert_same(matrix @ on(any_gpu, scale * x), model @ (scale * x))
    assert fn.explain(matrix.dot, on(any_gpu, x)).algorithm == "spread by bands, segmented stream"


@pytest.mark.parametrize("case", ["stencil", "ragged"])
def test_what_is_not_finite_spoils_the_rows_that_store_its_column(case, device):
    model = VECTOR_CASES[case][1]().astype("f4", copy=False)
    model.data[::7] = 0
    x = whole_numbers(model.shape[1])
    x[[0, 22, 100]] = np.nan, np.inf, -np.inf
    matrix = fn.sparse.csr_array(model, device=device)
    for _ in range(products_to_settle(device) - 1):
        assert_same(matrix @ on(device, x), model @ x)


def test_a_long_row_is_accurate_and_gives_the_same_bits(device):
    model = with_lengths([5, 30_000, 5], 500)
    model.data, x = noise(model.nnz, "f4") + 2, noise(500, "f4") + 2
    first, second = (fn.sparse.csr_array(model, device=device) @ on(device, x) for _ in range(2))
    assert on_host(first).tobytes() == on_host(second).tobytes()
    assert_close(on_host(first), model.astype("f8") @ x, terms=256)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "width", [0, 1, 12, *(pytest.param(n, marks=exhaustive) for n in (2, 3, 32, 70))]
)
def test_times_a_matrix(width, dtype, device):
    model = with_lengths([0, 3, 9000, 0, 0, *range(40), 0], 77, dtype)
    x = whole_numbers((77, width), dtype)
    assert_same(fn.sparse.csr_array(model, device=device) @ on(device, x), model @ x)


def test_dense_on_the_left_and_any_layout():
    model = ragged()
    matrix, x = fn.sparse.csr_array(model, device="cpu"), whole_numbers((12, 60))
    assert_same(x @ matrix, x @ model)
    assert_same(on(matrix.device, x[0]) @ matrix, x[0] @ model)
    misaligned = np.frombuffer(b"\0" + x[0, :42].tobytes(), "f4", offset=1)
    for vector in (x[0, :42][::-1], x[0, :42].astype(">f4"), misaligned, x.T[:42]):
        assert_same(matrix @ vector, model @ vector.astype("f4"))


@exhaustive
def test_dtypes_promote_and_kinds_stay():
    torch, model = pytest.importorskip("torch"), ragged()
    matrix = fn.sparse.csr_array(model, device="cpu")
    for dtype in ("f8", "i8", "i1", "?"):
        assert_same(matrix @ whole_numbers(42, dtype), model @ whole_numbers(42, dtype))
    assert_same(matrix @ ([1.0] * 42), model @ np.ones(42))
    for shape in (42, (42, 1), (42, 3)):
        result = matrix @ torch.from_numpy(whole_numbers(shape))
        assert isinstance(result, torch.Tensor)
        assert_same(result.numpy(), model @ whole_numbers(shape))


@pytest.mark.parametrize("shape", [(42,), (42, 1), (42, 12)])
def test_out(shape):
    model = ragged(42, 42)
    matrix, x = fn.sparse.csr_array(model, device="cpu"), whole_numbers(shape)
    for out in (np.full(shape, np.nan, "f4"), np.full(shape, np.nan, "f4")[::-1], x):
        expected = model @ x
        assert matrix.dot(x, out=out) is out
        assert_same(out, expected)
    with pytest.raises(ValueError, match="out has shape"):
        matrix.dot(x, out=x[1:])


def test_mistakes(gpu):
    matrix = fn.sparse.csr_array(ragged(), device="cpu")
    for x in (np.ones(41), np.ones((42, 2, 2)), np.float32(2), matrix):
        with pytest.raises(ValueError, match="dimension mismatch"):
            matrix @ x
    with pytest.raises(NotImplementedError, match="complex64"):
        matrix @ np.ones(42, "c8")
    with pytest.raises(ValueError, match="is on cuda:0 but the sparse array is on cpu"):
        matrix @ on(gpu, np.ones(42, "f4"))


def test_offloaded(gpu):
    model, x = ragged(), whole_numbers(42)
    with fn.offload(gpu):
        matrix = fn.sparse.csr_array(model, device="cpu")
        assert fn.explain(matrix.dot, x).backend == "cuda"
        result = matrix @ x
    assert type(result) is np.ndarray
    assert_same(result, model @ x)


def test_a_graph_needs_one_earlier_product(gpu):
    model, x = ragged(), whole_numbers(42)
    matrix = fn.sparse.csr_array(model, device=gpu)
    with pytest.raises(fn.CaptureError, match="first use of a sparse array"):
        fn.capture(matrix.dot, on(gpu, x))
    coordinates = on(gpu, np.zeros(42, "i4"))
    with pytest.raises(fn.CaptureError, match="checking a sparse array's indices"):
        fn.capture(lambda x, i: fn.sparse.coo_array((x, (i, i)), (1, 1)), on(gpu, x), coordinates)
    matrix @ on(gpu, x)
    assert_same(fn.capture(matrix.dot, on(gpu, x))(on(gpu, 2 * x)), model @ (2 * x))


@exhaustive
def test_wide_indices_in_every_kernel(device, monkeypatch):
    monkeypatch.setattr(structure, "LARGEST_NARROW", 0)
    for model in (poisson(9, "f4"), with_lengths([2, 0, 4500, 1], 81)):
        matrix, x = fn.sparse.csr_array(model, device=device), whole_numbers((81, 4))
        assert matrix.indices.dtype == np.int64
        for _ in range(products_to_settle(device) - 1):
            assert_same(matrix @ on(device, x[:, 0]), model @ x[:, 0])
        assert_same(matrix + matrix, model + model)
        assert_same(matrix @ on(device, x), model @ x)
        assert_same(matrix @ matrix.T, model @ model.T)


@exhaustive
def test_columns_past_32_bits():
    width = 2**31 + 9
    try:
        x = np.zeros(width, "f4")  # only the pages that are touched take memory
    except MemoryError:
        pytest.skip("no room for the vector")
    x[[3, -1]] = 2, 5
    matrix = fn.sparse.csr_array(
        (np.ones(3, "f4"), [width - 1, 3, width - 1], [0, 2, 3]), device="cpu"
    )
    assert_same(matrix @ x, np.array([7, 5], "f4"))


def check_product(a, b, place):
    product = fn.sparse.csr_array(a, device=place) @ fn.sparse.csr_array(b, device=place)
    found, expected = product.to_scipy(), a @ b
    expected.sort_indices()
    assert found.shape == expected.shape
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=exhaustive)])
@pytest.mark.parametrize("width", [31, 4096, 60_000])
def test_times_a_sparse_matrix(place, width):
    check_product(ragged(), ragged(42, width, seed=1), place)


@pytest.mark.parametrize(
    ("place", "longest_merged"),
    [("cpu", 0), *(pytest.param("cuda", longest, marks=exhaustive) for longest in (0, 99))],
)
def test_a_sum_stores_what_scipys_does(place, longest_merged, monkeypatch):
    monkeypatch.setattr(combining, "_LONGEST_MERGED", longest_merged)
    a = ragged()
    a.data[:3] = np.nan, np.inf, 0
    for b in (ragged(seed=1), -a, with_lengths([0] * 59 + [1], 42)):
        total = fn.sparse.csr_array(a, device=place) + fn.sparse.csr_array(b, device=place)
        expected = a + b
        expected.sort_indices()
        for part in ("indptr", "indices", "data"):
            np.testing.assert_array_equal(on_host(getattr(total, part)), getattr(expected, part))


@exhaustive
@pytest.mark.parametrize("longest", [3, 32, 33, 1100])
def test_long_rows_times_a_sparse_matrix(longest, device):
    check_product(
        with_lengths([2, longest, 0, longest - 1], 42, "f8"), ragged(42, 25, "f8"), device
    )


@exhaustive
def test_sparse_products_by_sorting(device, monkeypatch):
    monkeypatch.setattr(combining, "_SORTED_AT_ONCE", 2000)
    check_product(with_lengths([2, 2000, 0, 5, 900, 1], 42), ragged(42, 25), device)
    wide = fn.sparse.csr_array(([2.0, 3.0], [2**40, 1], [0, 1, 2]), device=device)
    product = fn.sparse.csr_array([[1.0, 5.0]], device=device) @ wide
    assert (product.indices.tolist(), product.data.tolist()) == ([1, 2**40], [15, 2])


@exhaustive
def test_large_products_on_the_cpus_threads():
    a = with_lengths(np.arange(300_000) % 7, 300_000)
    check_product(a, a, "cpu")
    matrix = fn.sparse.csr_array(a, device="cpu")
    for x in (whole_numbers(300_000), whole_numbers((300_000, 3))):
        for _ in range(products_to_settle(matrix.device)):
            assert_same(matrix @ x, a @ x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "depth", [20, *(pytest.param(n, marks=exhaustive) for n in (0, 3, 64, 515))]
)
def test_sddmm(depth, dtype, device):
    model = sp.csr_array(whole_numbers((13, 9), dtype).clip(0))
    a, b = whole_numbers((13, depth), dtype), whole_numbers((depth, 9), dtype, seed=2)
    pattern, factors = fn.sparse.csr_array(model, device=device), (on(device, a), on(device, b))
    sampled = np.where(model.toarray() != 0, a @ b, 0)
    assert_same(fn.sparse.sddmm(pattern * np.nan, *factors), sampled)
    assert_same(
        fn.sparse.sddmm(pattern, *factors, alpha=2, beta=3), 2 * sampled + 3 * model.toarray()
    )
