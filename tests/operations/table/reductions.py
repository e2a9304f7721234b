"""Reductions, scans and counts. One engine serves each kind, so a few stand for the rest here."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.records import Mistake, Operation, Sample, elsewhere

DTYPES = ("float32", "complex128", "float64", "complex64")

_SHAPES = st.lists(st.sampled_from([1, 2, 5, 12]), min_size=1, max_size=4).map(tuple)
_BAD_AXES = [
    Mistake(Sample((3, 4), axis=2), np.exceptions.AxisError, "axis 2 is out of bounds"),
    Mistake(Sample((3, 4), axis=0.5), TypeError, "axis must be an integer"),
]


@st.composite
def _draw_reduction(draw):
    shape = draw(_SHAPES)
    axes = draw(st.sets(st.integers(0, len(shape) - 1)))
    return Sample((3, *shape), axis=tuple(axis + 1 for axis in axes), keepdims=draw(st.booleans()))


@st.composite
def _draw_scan(draw):
    shape = draw(_SHAPES)
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    return Sample(shape, axis=axis, include_initial=draw(st.booleans()))


def _reduction(name, *mistakes):
    samples = [Sample((3, 6, 12), axis=-1), Sample((3, 6, 12), axis=(0, 1), keepdims=True)]
    repeated = Mistake(Sample((3, 4), axis=(1, -1)), ValueError, "repeated axis")
    mistakes = [*_BAD_AXES, repeated, *mistakes]
    return Operation(name, getattr(np, name), DTYPES, samples, mistakes, _draw_reduction())


RECORDS = [
    _reduction(
        "sum", Mistake(Sample((3,), dtype="f4"), TypeError, "cannot hold", "complex64", True)
    ),
    Operation(
        "cumulative_sum",
        np.cumulative_sum,
        DTYPES,
        [Sample((3, 6, 12), axis=-1), Sample((3, 6, 12), axis=1, include_initial=True)],
        [*_BAD_AXES, Mistake(Sample((3, 4)), ValueError, "axis must say")],
        _draw_scan(),
    ),
    *elsewhere("tensor/test_reductions.py", "prod", "mean", "var", "std"),
    *elsewhere("tensor/test_reductions.py", "any", "all", "count_nonzero"),
    *elsewhere("tensor/test_reductions.py", "min", "max", "amin", "amax", "argmin", "argmax"),
    *elsewhere("tensor/test_reductions.py", "nansum", "nanmean", "nanmin", "nanmax"),
    *elsewhere("tensor/test_scans.py", "cumulative_prod", "cumsum", "cumprod"),
    *elsewhere("tensor/test_counting.py", "nonzero", "flatnonzero", "argwhere"),
    *elsewhere("tensor/test_counting.py", "histogram", "bincount"),
    *elsewhere("backends/test_collectives.py", "cuda.warp_reduce", "cuda.warp_scan", "cuda.where"),
    *elsewhere("backends/test_collectives.py", "cuda.block_reduce", "cuda.block_scan"),
    *elsewhere("backends/test_collectives.py", "cuda.unrolled"),
]
