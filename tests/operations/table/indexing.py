"""Reading, writing and adding at positions that arrays give, and finding positions."""

import math

import numpy as np
from hypothesis import strategies as st

from tests.operations.drawing import MOVED, axes, bad_axis, samples, shapes, with_size
from tests.operations.records import Array, Mistake, Sample, indices, like_numpy

X, MATRIX = (3, 4, 6), (4, 6)
TARGET = Array(X, written=True)
_BEYOND = {"exception": IndexError, "message": "index 6 is out of bounds"}


def _within(shape, size, dtype="int64"):
    return indices(shape, size, -size, dtype)


def _draw_take(draw, shape):
    axis, mode = draw(axes(shape)), draw(st.sampled_from(["raise", "wrap", "clip"]))
    reach = shape[axis] * (1 if mode == "raise" else 3)
    return Sample(shape, _within(draw(shapes(0, 2)), reach), axis, mode=mode)


def _draw_lines(draw, shape):
    axis = draw(axes(shape))
    return _within(with_size(shape, axis, draw(st.integers(0, 7))), shape[axis]), axis


def _draw_put(draw, shape):
    index, axis = _draw_lines(draw, shape)
    return Sample(Array(shape, written=True), index, index.shape, axis)


def _draw_scatter(draw, shape):
    index = _within(draw(shapes(0, 2)), shape[0])
    return Sample(Array(shape, written=True), index, (*index.shape, *shape[1:]))


def _put_in_c_order(x, index, values, axis):
    """Which of several values NumPy keeps depends on the strides."""
    in_order = values.copy() if isinstance(values, np.ndarray) else values
    np.put_along_axis(x, index.copy(), in_order, axis)


def _eighths(values):
    """Their sums are exact, in whatever order the GPU's atomics take them."""
    return np.round(values * 8) / 8


def _finding(name, *mistakes, least_axes=0, routine=False):
    calls = [Sample(X), Sample((5000,)), Sample(())][: 3 - least_axes]
    dtypes = ("float32", "bool", "complex128", "int8")
    draws = shapes(least_axes).map(Sample)
    return like_numpy(name, dtypes, calls, mistakes, draws, domain=np.round, routine=routine)


RECORDS = [
    like_numpy(
        "take",
        MOVED,
        [
            Sample(X, _within((2, 5), 4), axis=1),
            Sample(X, _within((5,), 50, "int8")),
            Sample(X, [2, -3, 2], -1),
            Sample(X, 1, 0),
            *(Sample(X, _within((9,), 20), 2, mode=mode) for mode in ("wrap", "clip")),
        ],
        [
            Mistake(Sample(X, indices((5,), 7, 6), -1), **_BEYOND),
            Mistake(Sample(X, [0], mode="around"), ValueError, "mode must be"),
            Mistake(Sample((0,), [0], mode="wrap"), IndexError, "out of bounds"),
            Mistake(Sample(X, (5,)), TypeError, "indices must be"),
            bad_axis(MATRIX, [0], 2),
        ],
        samples(_draw_take, 1, least_size=1),
        routine=True,
    ),
    like_numpy(
        "take_along_axis",
        MOVED,
        [
            Sample(X, _within((3, 4, 5), 6), -1),
            Sample((3, 1, 6), _within((2, 4, 1), 3, "int32"), axis=0),
            Sample(X, _within((5,), 72), None),
        ],
        [
            Mistake(Sample(MATRIX, indices((4, 1), 7, 6), 1), **_BEYOND),
            Mistake(Sample(MATRIX, _within((4,), 4), 1), ValueError, "must have 2 axes"),
            Mistake(Sample(MATRIX, _within((3, 2), 4), 1), IndexError, "do not broadcast"),
            Mistake(Sample(MATRIX, MATRIX, 1), IndexError, "indices must be"),
            bad_axis(MATRIX, _within(MATRIX, 4), 2),
        ],
        samples(lambda draw, x: Sample(x, *_draw_lines(draw, x)), 1, least_size=1),
    ),
    like_numpy(
        "put_along_axis",
        MOVED,
        [
            Sample(TARGET, _within((3, 4, 5), 6), (3, 4, 5), -1),
            Sample(TARGET, _within((2, 1, 6), 3), 7, axis=0),
            Sample(TARGET, _within((3, 2, 6), 4), Array((6,), "int16"), 1),
        ],
        [
            Mistake(Sample(TARGET, indices((3, 4, 1), 7, 6), 0, -1), **_BEYOND),
            Mistake(Sample(TARGET, _within((4,), 4), 0, 1), ValueError, "must have 3 axes"),
            Mistake(Sample(TARGET, _within(X, 4), (5,), 1), ValueError, "cannot be broadcast"),
        ],
        samples(_draw_put, 1, least_size=1),
        reference=_put_in_c_order,
    ),
    like_numpy(
        "scatter_add",
        ("float32", "complex128", "int64", "uint8"),
        [
            Sample(TARGET, (slice(None), _within((9,), 4)), (3, 9, 6)),
            Sample(TARGET, (_within((5, 1), 3), ..., _within((7,), 6)), (4,)),
            Sample(TARGET, Array((3, 4), "bool"), 1),
            Sample(TARGET, [0, 0], (6,)),
            Sample(TARGET, 1, MATRIX),
        ],
        [
            Mistake(Sample(TARGET, (..., indices((5,), 7, 6)), 1), **_BEYOND),
            Mistake(Sample(TARGET, [0], (5,)), ValueError, "cannot be broadcast"),
            Mistake(Sample(TARGET, [0], 0.5), TypeError, "cannot hold", "int64", only_ours=True),
        ],
        samples(_draw_scatter, 1, least_size=1),
        reference=np.add.at,
        domain=_eighths,
        routine=True,
    ),
    like_numpy(
        "ix_",
        ("int64", "int32", "bool"),
        [Sample((3,), (5,)), Sample((3,), Array((9,), "bool"), (2,))],
        [Mistake(Sample(MATRIX), ValueError, "vector 0 must have one axis")],
        st.builds(Sample, shapes(1, 1), shapes(1, 1)),
    ),
    like_numpy(
        "unravel_index",
        ("int64", "int32", "uint8"),
        [Sample((3, 5), shape=X), Sample((), 72)],
        [
            Mistake(Sample(indices((5,), 7, 6), [2, 3]), ValueError, "index 6 is out of bounds"),
            Mistake(Sample(indices((5,), 0, -1), [2, 3]), ValueError, "index -1 is out of bounds"),
            Mistake(Sample((5,), shape=X), TypeError, "indices must be integers", "float32"),
        ],
        samples(lambda draw, x: Sample(indices(draw(shapes()), math.prod(x)), shape=x), 1, 3, 1),
        domain=lambda values: values % math.prod(X),
    ),
    _finding("nonzero", Mistake(Sample(()), ValueError, "0-d"), least_axes=1, routine=True),
    _finding("flatnonzero"),
    _finding("argwhere"),
]
