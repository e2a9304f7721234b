"""Views. They launch nothing, so `reshape`, which may copy, and `flip` stand for the rest."""

import math
from functools import partial

import numpy as np
from hypothesis import strategies as st
from numpy.lib import stride_tricks

import ferrum_numba as fn
from tests.operations.drawing import MOVED, axes, bad_axis, samples, shapes
from tests.operations.records import Array, Mistake, Sample, like_numpy

X, MATRIX = (3, 4, 6), (4, 6)
_ANY_SHAPE = shapes().map(Sample)
_NO_SUCH_AXIS = Mistake(Sample(MATRIX, 2, 2), IndexError, "axis 2 is out of bounds")
_ANY_RANK = [Sample(X), Sample(MATRIX), Sample((6,)), Sample(())]


def _view(name, *parts, dtypes=MOVED, **traits):
    return like_numpy(name, dtypes, *parts, **traits)


def _two_axes(draw, shape):
    return tuple(draw(st.permutations(range(len(shape))))[:2])


def _permuting(name, *others):
    mistakes = [
        Mistake(Sample(X, axes=(0, 1)), ValueError, "each of the 3 axes"),
        Mistake(Sample(X, axes=(0, 1, 1)), ValueError, "repeated axis"),
        bad_axis(MATRIX, axes=(0, 2)),
    ]
    draws = samples(lambda draw, x: Sample(x, axes=draw(st.permutations(range(len(x))))))
    return _view(name, [Sample(X, axes=(2, 0, -2)), *others], mistakes, draws)


def _splitting(name, parts, *mistakes):
    calls = [Sample(X, parts, axis=-1), Sample(X, [1, -1, 2, 9], 1), Sample(X, np.array([2]))]
    cuts = st.lists(st.integers(-6, 6), max_size=3)
    draws = samples(lambda draw, x: Sample(x, draw(cuts), draw(axes(x))), 1)
    return _view(name, calls, [_NO_SUCH_AXIS, *mistakes], draws)


def _at_least(name):
    return _view(name, [*_ANY_RANK[::-1][1:], Sample(()), Sample((6,), (), X)], [], _ANY_SHAPE)


def _part(name):
    return _view(name, _ANY_RANK[:3], [], shapes(1).map(Sample), dtypes=("complex64", *MOVED))


def _neighbours(as_strided, x):
    """Strides are in bytes, so they come from the array."""
    x = np.asarray(x) if isinstance(x, list) else x
    described = fn.asarray(x, device="cpu") if isinstance(x, np.ndarray) else fn.from_dlpack(x)
    *rows, length = described.shape
    return as_strided(x, (*rows, length - 1, 2), (*described.strides, described.strides[-1]))


RECORDS = [
    _view(
        "reshape",
        [
            Sample(X, [-1, 6]),
            Sample(X, shape=(6, 2, 6)),
            Sample(X, -1, copy=True),
            Sample((1,), shape=()),
        ],
        [
            Mistake(Sample(X, [5, -1]), ValueError, "cannot reshape"),
            Mistake(Sample(X, [0, -1]), ValueError, "cannot reshape"),
            Mistake(Sample(X, [-1, -1]), ValueError, "only one size of -1"),
            Mistake(Sample(X, 2.5), TypeError, "shape must be an integer"),
        ],
        samples(lambda draw, x: Sample(x, draw(st.permutations([*x[2:], math.prod(x[:2])])))),
        routine=True,
    ),
    _view("ravel", _ANY_RANK, [], _ANY_SHAPE),
    _permuting("permute_dims"),
    _permuting("transpose", Sample(X), Sample(())),
    _view(
        "swapaxes",
        [Sample(X, 0, -1), Sample(X, axis1=1, axis2=1)],
        [bad_axis(MATRIX, 0, 2)],
        samples(lambda draw, x: Sample(x, draw(axes(x)), draw(axes(x))), 1),
    ),
    _view(
        "matrix_transpose",
        _ANY_RANK[:2],
        [Mistake(Sample((6,)), ValueError, "at least two axes")],
        shapes(2).map(Sample),
    ),
    _view(
        "moveaxis",
        [Sample(X, 0, -1), Sample(X, source=(0, 1), destination=(-1, 0))],
        [bad_axis(MATRIX, 2, 0), Mistake(Sample(X, [0, 1], 2), ValueError, "equally long")],
        samples(lambda draw, x: Sample(x, draw(axes(x)), draw(axes(x))), 1),
    ),
    _view(
        "expand_dims",
        [Sample(X, 1), Sample(X, axis=(0, -1)), Sample((), 0)],
        [bad_axis((6,), 2), Mistake(Sample(X, [0, 0]), ValueError, "repeated axis")],
        samples(lambda draw, x: Sample(x, draw(axes((*x, 1))))),
    ),
    _view(
        "squeeze",
        [Sample((3, 1, 6, 1)), Sample((3, 1, 6, 1), axis=-3), Sample((1, 1))],
        [bad_axis(MATRIX, 2), Mistake(Sample(X, 0), ValueError, "must have size one")],
        _ANY_SHAPE,
    ),
    _view(
        "flip",
        [Sample((3, 6), axis=-1), Sample(X), Sample(X, axis=(0, -1))],
        [bad_axis(MATRIX, axis=2)],
        samples(lambda draw, x: Sample(x, draw(axes(x))), 1),
        routine=True,
    ),
    *(
        _view(
            name,
            _ANY_RANK[:2],
            [Mistake(Sample((6,) * axis), ValueError, "out of bounds")],
            shapes(axis + 1).map(Sample),
        )
        for axis, name in enumerate(["flipud", "fliplr"])
    ),
    _view(
        "rot90",
        [Sample(X), *(Sample(X, k, axes=(2, 1)) for k in (-1, 0, 1, 6))],
        [
            Mistake(Sample(X, axes=(1, -2)), ValueError, "repeated axis"),
            Mistake(Sample(X, axes=(0, 1, 2)), ValueError, "axes must name two"),
        ],
        samples(lambda draw, x: Sample(x, draw(st.integers(-4, 4)), axes=_two_axes(draw, x)), 2),
    ),
    _view(
        "broadcast_to",
        [Sample((3, 1, 6), [2, 3, 4, 6]), Sample((), 5), Sample(X, shape=X)],
        [
            Mistake(Sample(X, shape=MATRIX), ValueError, "cannot be broadcast"),
            Mistake(Sample((1,), [-1]), ValueError, "negative size"),
        ],
        samples(lambda draw, x: Sample(x, shape=(*draw(shapes(0, 2)), *x))),
    ),
    _view(
        "broadcast_arrays",
        [Sample((3, 1, 6), (4, 1)), Sample(X, Array((6,), "int16"), ()), Sample(X)],
        [Mistake(Sample((3,), (4,)), ValueError, "cannot be broadcast")],
        samples(lambda draw, x: Sample(x, x[draw(st.integers(0, len(x))) :])),
        # NumPy's are still writable, with a warning that they will not stay so.
        reference=lambda *arrays: tuple(
            x if x.shape == wide.shape else np.broadcast_to(x, wide.shape)
            for x, wide in zip(arrays, np.broadcast_arrays(*arrays), strict=True)
        ),
    ),
    _view(
        "diagonal",
        [Sample(X, 1, 1, 2), Sample(MATRIX), Sample(X, offset=-1, axis1=-1), Sample(MATRIX, 7)],
        [
            bad_axis(MATRIX, 0, 0, 2),
            Mistake(Sample(MATRIX, 0, 1, 1), ValueError, "repeated axis"),
            Mistake(Sample((6,)), ValueError, "out of bounds"),
        ],
        samples(lambda draw, x: Sample(x, draw(st.integers(-6, 6)), *_two_axes(draw, x)), 2),
    ),
    _view(
        "sliding_window_view",
        [Sample(X, 3, axis=-1), Sample(MATRIX, [2, 6]), Sample(X, [2, 3], axis=(2, 2))],
        [
            Mistake(Sample(X, 7, axis=-1), ValueError, "does not fit"),
            Mistake(Sample(X, 2), ValueError, "a size for each of 3 axes"),
            Mistake(Sample((6,), -1), ValueError, "negative size"),
        ],
        samples(lambda draw, x: Sample(x, [draw(st.integers(0, size)) for size in x]), 1),
        reference=stride_tricks.sliding_window_view,
    ),
    _view(
        "as_strided",
        [Sample(X), Sample((6,))],
        [],
        shapes(1, least_size=2).map(Sample),
        reference=partial(_neighbours, stride_tricks.as_strided),
        through=_neighbours,
    ),
    _view(
        "unstack",
        [Sample(X), Sample(X, axis=-2)],
        [bad_axis(MATRIX, axis=2), Mistake(Sample(()), ValueError, "out of bounds")],
        samples(lambda draw, x: Sample(x, axis=draw(axes(x))), 2),
    ),
    _splitting("split", 2, Mistake(Sample(X, 2), ValueError, "2 sections do not divide 3")),
    _splitting("array_split", 4, Mistake(Sample(X, 0), ValueError, "must be positive")),
    *map(_at_least, ["atleast_1d", "atleast_2d", "atleast_3d"]),
    *map(_part, ["real", "imag"]),
]
