"""Questions about arrays and dtypes, whose answers are Python values."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.drawing import shapes
from tests.operations.records import Array, Mistake, Sample, elsewhere, like_numpy

X = (3, 4, 6)
_DTYPES = ("float32", "complex128", "uint8")


def _question(name, *arguments, others=(), mistakes=(), dtypes=_DTYPES, **traits):
    draws = shapes().map(lambda shape: Sample(shape, *arguments))
    calls = [Sample(X, *arguments), Sample((), *arguments), *others]
    return like_numpy(name, dtypes, calls, mistakes, draws, **traits)


def _limits(name, dtypes, other):
    def limits(info):
        return info.bits, float(info.min), float(info.max)

    return _question(
        name,
        mistakes=[Mistake(Sample(X), ValueError, "data type", other)],
        dtypes=dtypes,
        reference=lambda x: limits(getattr(np, name)(x.dtype)),
        through=lambda function, x: limits(function(x)),
    )


def _comparison(name, *others, mistakes=()):
    """Noise is never equal to other noise, so these arrays have values of their own."""
    ramp = Array(X, None, lambda x: np.indices(x.shape).sum(0))
    almost = Array(X, None, lambda x: np.indices(x.shape).sum(0).clip(max=9))
    nans = Array(X, "float32", lambda x: x * np.nan)
    calls = [
        Sample(ramp, ramp),
        Sample(ramp, almost),
        Sample(ramp, 1),
        Sample(Array((2,), None, np.ones_like), [1, 1]),
        *others,
    ]
    calls += [Sample(nans, nans, equal_nan=equal_nan) for equal_nan in (False, True)]
    draws = shapes().flatmap(lambda shape: st.builds(Sample, st.just(shape), st.just(shape)))
    return like_numpy(name, _DTYPES, calls, mistakes, draws)


RECORDS = [
    *map(_question, ["shape", "ndim", "iscomplexobj", "isrealobj"]),
    _question(
        "size",
        others=[Sample(X, -1), Sample(X, axis=(0, 2))],
        mistakes=[Mistake(Sample(X, 3), IndexError, "axis 3 is out of bounds")],
    ),
    _question("result_type", 1.5, others=[Sample(X, "int32", Array((6,), "float16"))]),
    _question(
        "can_cast",
        "float32",
        others=[Sample(X, "float16", casting="same_kind"), Sample(X, "int8", "unsafe")],
        mistakes=[Mistake(Sample(X, "int8", "maybe"), ValueError, "casting must be")],
    ),
    _limits("finfo", ("float32", "complex128"), "int32"),
    _limits("iinfo", ("int32", "uint8"), "float32"),
    _comparison("array_equal", Sample(X, (6,))),
    _comparison(
        "allclose",
        Sample(X, (6,), atol=300),
        mistakes=[Mistake(Sample(X, (5,)), ValueError, "could not be broadcast")],
    ),
    *elsewhere(
        "tensor/test_standard.py",
        *("bfloat16", "bool", "bool_", "complex64", "complex128", "complexfloating", "dtype", "e"),
        *("float16", "float32", "float64", "floating", "inf", "int8", "int16", "int32", "int64"),
        *("integer", "intp", "isdtype", "isscalar", "issubdtype", "nan", "newaxis", "pi"),
        *("uint8", "uint16", "uint32", "uint64"),
    ),
    *elsewhere("tensor/test_views.py", "broadcast_shapes"),
    *elsewhere("tensor/test_manipulation.py", "ndarray"),
]
