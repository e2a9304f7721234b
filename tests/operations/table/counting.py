"""Histograms."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.drawing import samples
from tests.operations.records import Array, Mistake, Sample, like_numpy

X = (3, 4, 50)


def _whole(shape, dtype="float32"):
    """Weights whose sums are exact in any order."""
    return Array(shape, dtype, lambda values: np.round(4 * values))


def _draw_histogram(draw, shape):
    limits, weights = (draw(st.sampled_from([None, x])) for x in ((-1, 2), _whole(shape)))
    return Sample(shape, draw(st.integers(1, 9)), limits and list(limits), weights=weights)


def _bincount(x, weights=None, minlength=0):
    """NumPy forgets that there are weights if there are none of them."""
    return np.bincount(x, weights, minlength).astype(np.int64 if weights is None else np.float64)


RECORDS = [
    like_numpy(
        "histogram",
        ("float32", "uint8", "float64", "int64"),
        [
            Sample(X, 7, weights=_whole(X)),
            Sample(X),
            Sample(X, 20, range=(-2, 2), weights=_whole(X, "int16")),
            Sample(X, [-1, 0, 0.5, 3]),
            Sample(X, Array((9,), None, np.sort)),
        ],
        [
            Mistake(Sample(X, 0), ValueError, "positive"),
            Mistake(Sample(X, 2.5), TypeError, "bins must be an integer"),
            Mistake(Sample(X, "auto"), TypeError, "estimators", only_ours=True),
            Mistake(Sample(X, [2, 1]), ValueError, "monotonically"),
            Mistake(Sample(X, [0, np.nan]), ValueError, "no NaN", only_ours=True),
            Mistake(Sample(X, range=(2, 1)), ValueError, "larger than min"),
            Mistake(Sample(Array(X, None, lambda x: x * np.nan)), ValueError, "not finite"),
            Mistake(Sample(X, weights=Array((2,))), ValueError, "weights has shape"),
            Mistake(Sample(X), TypeError, "real or imaginary", "complex64", only_ours=True),
        ],
        samples(_draw_histogram),
        reference=lambda *given, **options: tuple(map(np.copy, np.histogram(*given, **options))),
        routine=True,
    ),
    like_numpy(
        "bincount",
        ("int64", "uint8", "bool"),
        [Sample((300,), _whole((300,))), Sample((5000,)), Sample((9,), minlength=300)],
        [
            Mistake(Sample(Array((9,), None, lambda x: 0 * x - 1)), ValueError, "x holds -1"),
            Mistake(Sample((3, 4)), ValueError, "one axis"),
            Mistake(Sample((9,)), TypeError, "needs integers", "float32"),
            Mistake(Sample((9,), minlength=-1), ValueError, "minlength"),
            Mistake(Sample((9,), _whole((8,))), ValueError, "weights has shape"),
            Mistake(
                Sample(Array((9,), None, lambda x: x + 2**40)), MemoryError, "bins", None, True
            ),
        ],
        samples(lambda draw, x: Sample(x, draw(st.sampled_from([None, _whole(x)]))), 1, 1),
        reference=_bincount,
        domain=abs,
    ),
]
