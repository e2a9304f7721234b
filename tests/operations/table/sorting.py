"""Sorting, and what is built on it."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.records import Mistake, Operation, Sample, elsewhere

_DTYPES = ("float32", "int32")
_BAD_AXIS = Mistake(Sample((3, 4), axis=2), np.exceptions.AxisError, "axis 2 is out of bounds")


@st.composite
def _draw(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 5]), max_size=3))
    axis = draw(st.integers(0, len(shape)))
    return Sample((*shape[:axis], 100, *shape[axis:]), axis=axis)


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
    *elsewhere("sorting/test_sort.py", "top_k"),
    *elsewhere("sorting/test_derived.py", "searchsorted", "isin", "quantile", "percentile"),
    *elsewhere("sorting/test_derived.py", "unique", "unique_values", "unique_counts"),
    *elsewhere("sorting/test_derived.py", "unique_inverse", "unique_all"),
]
