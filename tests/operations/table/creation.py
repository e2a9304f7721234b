"""Arrays made from nothing, after another, or from another library's."""

import numpy as np
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.tensor.interchange import is_immutable
from tests.operations.drawing import MOVED, shapes
from tests.operations.records import Mistake, Sample, like_numpy

X = (3, 4, 6)
_DEFAULT_OR_MOVED = (None, *MOVED)
_NUMBERS = (None, "float32", "int32", "complex128")
_SIZES, _DIAGONALS = st.integers(0, 40), st.integers(-41, 41)
_BAD_SHAPES = [(-1, ValueError, "negative"), (2.5, TypeError, "must be an integer")]


def _zeroed(empty, *arguments, **options):
    """What an empty array holds is not defined, but it must take values."""
    array = empty(*arguments, **options)
    if is_immutable(array):
        return fn.zeros_like(array)
    fn.copyto(array, False)
    return array


def _filled(name, *value, others=(), mistakes=(), **traits):
    calls = [Sample(list(X), *value), Sample(7, *value), Sample([], *value), *others]
    bad = [Mistake(Sample(shape, *value), *refusal) for shape, *refusal in _BAD_SHAPES]
    draws = shapes().map(lambda shape: Sample(list(shape), *value))
    return like_numpy(name, _DEFAULT_OR_MOVED, calls, [*bad, *mistakes], draws, **traits)


def _like(name, *value, others=(), **traits):
    calls = [Sample(X, *value), Sample(X, *value, "int32"), Sample(X, *value, shape=2), *others]
    bad = [Mistake(Sample(X, *value, shape=shape), *refusal) for shape, *refusal in _BAD_SHAPES]
    draws = shapes().map(lambda shape: Sample(shape, *value))
    return like_numpy(name, MOVED, calls, bad, draws, **traits)


def _banded(name):
    calls = [Sample(37, 48, k=-3), Sample(5), Sample(1, 4, 2), Sample(0)]
    mistakes = [Mistake(Sample(-1), ValueError, "negative", only_ours=name == "tri")]
    draws = st.builds(Sample, _SIZES, _SIZES, _DIAGONALS)
    return like_numpy(name, ("float32", None, "bool", "complex128"), calls, mistakes, draws)


def _arange(*bounds, dtype=None):
    """Floats are computed in double precision and rounded once."""
    is_integer = dtype is not None and dtype.kind in "iu"
    return np.arange(*bounds, dtype=dtype) if is_integer else np.asarray(np.arange(*bounds), dtype)


def _converting(name, *others, mistakes=(), returns=fn.Tensor, **traits):
    calls, draws = [Sample(X), Sample(()), *others], shapes().map(Sample)
    return like_numpy(name, MOVED, calls, mistakes, draws, returns=returns, **traits)


_NEEDS_A_COPY = Mistake(Sample(X, "complex64", copy=False), ValueError, "copy=False")
RECORDS = [
    _filled("zeros"),
    _filled("ones"),
    _filled("empty", reference=np.zeros, through=_zeroed),
    _filled(
        "full",
        2.5,
        others=[Sample([], True), Sample(7, np.float32(0.1)), Sample([2, 3], [1.5, 2, 3])],
        mistakes=[
            Mistake(Sample(3, 300), OverflowError, "range of uint8", "uint8"),
            Mistake(Sample(3, 1j), TypeError, "complex", "float32", only_ours=True),
            Mistake(Sample(3, [1, 2]), ValueError, "shape"),
        ],
        routine=True,
    ),
    _like("zeros_like"),
    _like("ones_like"),
    _like("full_like", 2.5, others=[Sample(X, (6,))]),
    _like("empty_like", reference=np.zeros_like, through=_zeroed),
    _banded("eye"),
    _banded("tri"),
    like_numpy(
        "identity",
        _DEFAULT_OR_MOVED,
        [Sample(5), Sample(0)],
        [Mistake(Sample(-1), ValueError, "negative")],
        st.builds(Sample, _SIZES),
    ),
    like_numpy(
        "arange",
        _NUMBERS,
        [Sample(1000), Sample(5, 5), Sample(np.int32(3), 250, 7), Sample(0.1, 77, 0.3)],
        [
            Mistake(Sample(0, 5, 0), ZeroDivisionError, "step"),
            Mistake(Sample(300, 305), OverflowError, "300", "uint8"),
            Mistake(Sample(0, np.nan), ValueError, "finite"),
            Mistake(Sample(0, np.inf), ValueError, "finite"),
        ],
        st.builds(Sample, _DIAGONALS, _DIAGONALS, st.sampled_from([1, -3, 0.25])),
        reference=_arange,
        routine=True,
    ),
    like_numpy(
        "linspace",
        _NUMBERS,
        [
            Sample(0.1, 7.3),
            Sample(3, -8, 13, False),
            Sample(-7, 8, 9),
            Sample(np.float32(-1), 1, 9),
            Sample(3, 4, 1),
            Sample(3, 4, 0),
        ],
        [
            Mistake(Sample(0, 1, -1), ValueError, "num must not be negative"),
            Mistake(Sample(0, 1, 2.5), TypeError, "integer"),
            Mistake(Sample([0], 1), TypeError, "must be numbers", only_ours=True),
        ],
        st.builds(Sample, _DIAGONALS, _DIAGONALS, _SIZES, st.booleans()),
    ),
    _converting("asarray", Sample(X, "complex128"), Sample(X, copy=True), mistakes=[_NEEDS_A_COPY]),
    _converting("array", Sample(X, "complex128"), Sample((6,), ndmin=3), mistakes=[_NEEDS_A_COPY]),
    _converting(
        "from_dlpack",
        Sample(X, copy=True),
        reference=np.asarray,
        through=lambda f, x, **options: f(np.array(x) if isinstance(x, list) else x, **options),
    ),
    _converting("asnumpy", reference=np.asarray, returns=np.ndarray),
]
