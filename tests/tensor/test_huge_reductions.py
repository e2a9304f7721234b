"""Reductions, scans and counts past 2**32 elements, as one test so that they share an array."""

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.tensor.views import narrow

ROWS, COLUMNS = 50_000, 100_000
PERIOD = 251  # an offset that wraps at a power of two lands on another value


@pytest.mark.parametrize(
    "place",
    [
        pytest.param("cpu", marks=pytest.mark.exhaustive),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.usefixtures("whole_card")
def test_five_billion_elements(place):
    device = fn.empty(0, device=place).device
    if device.memory_bytes < 4 * ROWS * COLUMNS:
        pytest.skip(f"{device} has too little memory")
    values = (np.arange(ROWS) % PERIOD).astype(np.uint8)
    x = fn.empty((ROWS, COLUMNS), dtype=np.uint8, device=device)
    fn.copyto(x, fn.asarray(values[:, None], device=device))
    flat, counts = fn.reshape(x, -1), np.bincount(values) * COLUMNS

    np.testing.assert_array_equal(fn.sum(x, 1).numpy(), values.astype(np.uint64) * COLUMNS)
    assert (fn.sum(x, 0).numpy() == values.sum()).all()
    assert fn.count_nonzero(x).numpy() == x.size - counts[0]
    np.testing.assert_array_equal(fn.bincount(flat).numpy(), counts)

    peak = 2**32 + 12_345
    fn.copyto(narrow(flat, 0, peak, 1), 255)
    assert fn.argmax(flat).numpy() == fn.argmax(x).numpy() == peak

    fn.copyto(flat, 0)
    marks = [5, 2**31 + 1, peak, x.size - 1]
    for mark in marks:
        fn.copyto(narrow(flat, 0, mark, 1), 3)
    assert fn.argwhere(x).numpy().tolist() == [list(divmod(mark, COLUMNS)) for mark in marks]

    fn.cumulative_sum(flat, dtype=np.uint8, out=flat)
    for count, mark in enumerate(marks):
        assert narrow(flat, 0, mark - 1, 2).numpy().tolist() == [3 * count, 3 * count + 3]
    assert fn.sum(flat).numpy() == sum(3 * (x.size - mark) for mark in marks)
