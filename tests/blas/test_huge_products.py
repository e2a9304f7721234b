"""Tiny batches and vectors past 2**32 elements, as one test so that they share an array."""

import pytest

import ferrum_numba as fn

SIDE = 70_000
PERIOD = 7  # an offset that wraps at a power of two lands on another value


@pytest.mark.gpu
@pytest.mark.usefixtures("whole_card")
def test_five_billion_elements(gpu):
    row = (fn.arange(SIDE, device=gpu) % PERIOD).astype("int8")
    matrix, ones = fn.broadcast_to(row, (SIDE, SIDE)).copy(), fn.ones_like(row)
    total, wide = SIDE // PERIOD * sum(range(PERIOD)), {"dtype": "int64"}
    assert fn.all(fn.matmul(matrix, ones, **wide) == total)
    assert fn.all(fn.matmul(ones, matrix, **wide) == SIDE * row.astype("int64"))

    flat, squares = matrix.reshape(-1), row * row
    assert fn.matmul(flat, flat, **wide) == SIDE * fn.sum(squares)
    items = matrix.reshape(-1, 1, 1)
    assert fn.all((items @ items).reshape(SIDE, SIDE) == squares)
    pairs = matrix.reshape(-1, 2) @ fn.asarray([[0, 1], [1, 0]], dtype="int8", device=gpu)
    assert fn.all(pairs.reshape(SIDE, -1, 2) == row.reshape(-1, 2)[:, ::-1])
