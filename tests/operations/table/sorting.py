"""Sorting, and what is built on it."""

from collections import namedtuple

import numpy as np
from hypothesis import strategies as st

from tests.operations.drawing import bad_axis, shapes
from tests.operations.records import Array, Mistake, Operation, Sample, like_numpy

_DTYPES = ("float32", "int32")
_BAD_AXIS = bad_axis((3, 4), axis=2)
_TopK = namedtuple("TopK", "values indices")


def _with_ties(values):
    """Without negative zeros, since NumPy does not say which of two equal values it keeps."""
    return np.round(values * 4) + 0


_ASCENDING = Array((100,), None, lambda x: np.sort(_with_ties(x)))
_DESCENDING = Array((100,), None, lambda x: np.sort(x)[::-1], broadcasts=False)
_BACKWARDS = Array((100,), "int64", lambda x: np.arange(x.size)[::-1], broadcasts=False)


@st.composite
def _draw(draw, **options):
    shape = draw(st.lists(st.sampled_from([1, 2, 5]), max_size=3))
    axis = draw(st.integers(0, len(shape)))
    return Sample(
        (*shape[:axis], 100, *shape[axis:]), axis=axis, **draw(st.fixed_dictionaries(options))
    )


def _ordering(name):
    samples = [Sample((3, 2, 100)), Sample((100, 3), axis=0), Sample((4, 25), axis=None)]
    mistakes = [_BAD_AXIS, Mistake(Sample((3,), kind="bogus"), ValueError, "kind must be one of")]

    def reference(x, kind="stable", **options):
        return getattr(np, name)(x, kind=kind, **options)

    return Operation(
        name,
        reference,
        _DTYPES,
        samples,
        mistakes,
        _draw(),
        exact=True,
    )


def _top_k(x, k, axis=-1, largest=True):
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    order = np.argsort(-x if largest else x, axis, kind="stable").take(range(k), axis)
    return _TopK(np.take_along_axis(x, order, axis), order)


def _quantile(name, whole):
    q = Array((2, 2), "float32", lambda x: abs(x) % 1 * whole)
    return like_numpy(
        name,
        ("float32", "float64", "int32"),
        [
            Sample((3, 2, 100), 0.3 * whole, -1),
            Sample((4, 3, 25), q, axis=(0, 2), keepdims=True),
            Sample((4, 25), [0, 0.25 * whole, whole], 1, method="lower"),
        ],
        [
            Mistake(Sample((3,), 1.5 * whole), ValueError, f"q must be from 0 to {whole},"),
            Mistake(Sample((3,), [0, np.nan]), ValueError, "q must be from 0"),
            Mistake(Sample((3,), 0.5, method="mean"), ValueError, "method must be one of"),
            Mistake(Sample((3,), 0.5), TypeError, "x must be real", "complex64"),
            Mistake(Sample((0,), 0.5), IndexError, "no element"),
            bad_axis((3, 4), 0.5, 2),
        ],
        _draw(q=st.floats(0, whole), keepdims=st.booleans()),
        exact=False,
        hides_non_finite=True,
    )


def _distinct(name, *others, mistakes=(), **traits):
    calls, draws = [Sample((4, 25)), Sample(()), *others], shapes().map(Sample)
    return like_numpy(name, _DTYPES, calls, mistakes, draws, domain=_with_ties, **traits)


RECORDS = [
    _ordering("sort"),
    _ordering("argsort"),
    Operation(
        "median",
        np.median,
        ("float32", "float64"),
        [Sample((3, 2, 100), axis=-1), Sample((4, 3, 25), axis=(0, 2), keepdims=True)],
        [_BAD_AXIS, Mistake(Sample((3, 4), axis=(1, -1)), ValueError, "repeated axis")],
        _draw(),
        hides_non_finite=True,
    ),
    _quantile("quantile", 1),
    _quantile("percentile", 100),
    like_numpy(
        "top_k",
        _DTYPES,
        [Sample((3, 2, 100), 5), Sample((100, 3), 100, 0, largest=False), Sample((4, 25), 0, None)],
        [
            Mistake(Sample((3,), 4), ValueError, "k is 4; it must be from 0 to 3", only_ours=True),
            Mistake(Sample((3,), -1), ValueError, "k is -1", only_ours=True),
            Mistake(Sample((3,), 1.0), TypeError, "k must be an integer"),
            Mistake(Sample((3,), 1), TypeError, "x has dtype complex64", "complex64", True),
            bad_axis((3, 4), 1, 2),
        ],
        _draw(k=st.integers(0, 100), largest=st.booleans()),
        reference=_top_k,
        domain=_with_ties,
    ),
    like_numpy(
        "searchsorted",
        _DTYPES,
        [
            Sample(_ASCENDING, (3, 31)),
            Sample(_ASCENDING, (3, 31), "right"),
            Sample(_ASCENDING, Array((31,), "int16")),
            Sample(_ASCENDING, 0.5),
            Sample([-1, 0, 1], (31,)),
            Sample(_DESCENDING, (31,), sorter=_BACKWARDS),
        ],
        [
            Mistake(Sample((3,), 1, side="up"), ValueError, "side must be"),
            Mistake(Sample((3,), 1, sorter=[0, 1]), ValueError, "sorter must have the shape"),
            Mistake(Sample((3,), 9, sorter=[0, 1, 3]), ValueError, "sorter: .*out of bounds"),
            Mistake(Sample((3,), 1, sorter=[0.0, 1.0, 2.0]), TypeError, "must hold integers"),
            Mistake(Sample((1, 3), 1), ValueError, "x1 must have one axis"),
        ],
        st.builds(Sample, st.just(_ASCENDING), shapes(), st.sampled_from(["left", "right"])),
        domain=_with_ties,
        hides_non_finite=True,  # one among the others would leave them unsorted
        routine=True,
    ),
    like_numpy(
        "isin",
        _DTYPES,
        [
            Sample((3, 31), (2, 5)),
            Sample((3, 31), (100,), invert=True),
            Sample((31,), [0, 2.5, 1 + 1e-9]),
        ],
        [Mistake(Sample((3,), {1, 2}), TypeError, "dtype", only_ours=True)],
        st.builds(Sample, shapes(), shapes(0, 2), invert=st.booleans()),
        domain=_with_ties,
    ),
    _distinct(
        "unique",
        Sample((4, 25), True, True, True),
        Sample((4, 25), return_counts=True, equal_nan=False),
        Sample(Array((100, 3), None, lambda x: x > 0), True, True, True, 0),
        mistakes=[_BAD_AXIS],
    ),
    _distinct("unique_all", routine=True),
    *map(_distinct, ["unique_counts", "unique_inverse"]),
    _distinct("unique_values", reference=lambda x: np.unique(x, equal_nan=False)),
]
