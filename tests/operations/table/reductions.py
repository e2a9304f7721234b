"""Reductions and scans. One engine serves each kind, so two are in the default run."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.records import Mistake, Operation, Sample, elsewhere

DTYPES = ("float32", "complex128", "float64", "complex64")
_REALS = ("float32", "float64")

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


def _reduction(name, *mistakes, dtypes=DTYPES, routine=False, **traits):
    samples = [Sample((3, 6, 12), axis=-1), Sample((3, 6, 12), axis=(0, 1), keepdims=True)]
    repeated = Mistake(Sample((3, 4), axis=(1, -1)), ValueError, "repeated axis")
    mistakes = [*_BAD_AXES, repeated, *mistakes]
    draws = _draw_reduction()
    return Operation(
        name, getattr(np, name), dtypes, samples, mistakes, draws, routine=routine, **traits
    )


def _along_one_axis(name, **traits):
    samples = [Sample((3, 6, 12), axis=-1), Sample((3, 6, 12), axis=None)]
    draws = _SHAPES.map(lambda shape: Sample(shape, axis=len(shape) // 2))
    return Operation(
        name, getattr(np, name), _REALS, samples, _BAD_AXES, draws, routine=False, **traits
    )


def _scan(name, **traits):
    samples = [Sample((3, 6, 12), axis=-1), Sample((3, 6, 12), axis=1, include_initial=True)]
    mistakes = [*_BAD_AXES, Mistake(Sample((3, 4)), ValueError, "axis must say")]
    return Operation(name, getattr(np, name), DTYPES, samples, mistakes, _draw_scan(), **traits)


def _near_one(values):
    """So that a long product neither vanishes nor overflows."""
    return 1 + values / 16


RECORDS = [
    _reduction(
        "sum",
        Mistake(Sample((3,), dtype="f4"), TypeError, "cannot hold", "complex64", True),
        routine=True,
    ),
    *(_reduction(name) for name in ("mean", "var", "std")),
    _reduction("prod", domain=_near_one),
    *(_reduction(name, hides_non_finite=True) for name in ("nansum", "nanmean")),
    *(_reduction(name, dtypes=_REALS, exact=True) for name in ("min", "max", "nanmin", "nanmax")),
    *(_reduction(name, dtypes=_REALS, exact=True) for name in ("amin", "amax", "ptp")),
    *(_reduction(name, domain=np.round, exact=True) for name in ("any", "all")),
    _reduction("count_nonzero", domain=np.round, exact=True),
    *(_along_one_axis(name, exact=True) for name in ("argmin", "argmax")),
    _scan("cumulative_sum"),
    _scan("cumulative_prod", domain=_near_one, routine=False),
    _along_one_axis("cumsum"),
    _along_one_axis("cumprod", domain=_near_one),
    *elsewhere("backends/test_collectives.py", "cuda.warp_reduce", "cuda.warp_scan", "cuda.where"),
    *elsewhere("backends/test_collectives.py", "cuda.block_reduce", "cuda.block_scan"),
    *elsewhere("backends/test_collectives.py", "cuda.unrolled"),
]
