"""Elementwise functions. They share one engine, so a few stand for the rest in the default run."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

from ferrum_numba.tensor.elementwise import table
from tests.operations.records import Array, Mistake, Operation, Sample, like_numpy

_ON_BITS = ("bitwise", "invert", "shift")
# A rounding can move these by a step.
_EXACT = ("divmod", "floor_divide", "fmod", "mod", "modf", "nextafter", "remainder")
_ARCS = ("arccos", "arcsin", "arctanh")
_ABOVE_ONE = ("acosh", "arccosh", "log", "log1p", "log2", "log10", "sqrt")
# Noise is moved away from poles and the ends of domains, where any rounding is magnified.
_DOMAINS = {
    **dict.fromkeys(
        ("acos", "asin", "atanh", "tan", *_ARCS), lambda x: np.tanh(x) * x.dtype.type(0.9)
    ),
    **dict.fromkeys(_ABOVE_ONE, lambda x: abs(x) + 1.5),
    **dict.fromkeys(
        ("pow", "power", "divide", "true_divide", "reciprocal"), lambda x: abs(x) + 0.5
    ),
}


def _elementwise(name, routine=False):
    reference = getattr(np, {"fix": "trunc"}.get(name, name))
    inputs = getattr(reference, "nin", 1)
    dtypes = (
        ["int32", "uint8"] if any(word in name for word in _ON_BITS) else ["float32", "float64"]
    )
    samples = [Sample(*[(5, 36), (36,)][:inputs]), Sample(*[(3, 1, 7), (5, 1)][:inputs])]
    return Operation(
        name,
        reference,
        [*dtypes, "complex128"] if routine else dtypes,
        samples,
        [Mistake(Sample((3,), (4,)), ValueError, "could not be broadcast")] * (inputs - 1),
        _draw_broadcast(inputs),
        exact=name in _EXACT or reference(*[np.empty(0, dtypes[0])] * inputs).dtype.kind != "f",
        hides_non_finite=not routine,
        domain=(lambda x: x % 8) if "shift" in name else _DOMAINS.get(name, lambda x: x),
        routine=routine,
    )


def _triangle(name, routine):
    return Operation(
        name,
        getattr(np, name),
        ["float32", "int8", "bool", "float16"],
        [Sample((3, 6, 20)), Sample((19, 5), k=-2), Sample((6,), k=1)],
        [Mistake(Sample(()), ValueError, "no axes", only_ours=True)],
        st.builds(Sample, array_shapes(min_dims=2, max_side=20), k=st.integers(-21, 21)),
        exact=True,
        routine=routine,
    )


def _draw_broadcast(inputs, **options):
    draws = mutually_broadcastable_shapes(num_shapes=inputs, max_dims=3, max_side=20)
    return draws.map(lambda shapes: Sample(*shapes.input_shapes, **options))


def _spoiled(values):
    """Every third element is NaN or infinite."""
    if values.dtype.kind in "fc":
        values.flat[::3] = np.resize([np.nan, np.inf, -np.inf], values.flat[::3].size)
    return values


def _huge(dtype):
    """Integers that a detour through floats would round."""
    return Array(X, dtype, lambda values: values + 2**62)


def _blend(a, b):
    return a * 2 + b, a if a > b else b


X, ROW, MASK = (5, 36), (36,), Array((5, 1), "bool")
TARGET = Array(X, written=True)
_UNEQUAL = {"exception": ValueError, "message": "could not be broadcast"}
_REALS = ("float32", "float64", "int16")
RECORDS = [
    *(
        _elementwise(name, routine=name == "subtract")
        for name in sorted({*table.__all__, "pow", "power", "angle", "round", "around"})
    ),
    _triangle("triu", routine=True),
    _triangle("tril", routine=False),
    like_numpy(
        "where",
        ("float32", "complex128", "uint8"),
        [Sample(MASK, X, ROW), Sample(MASK, ROW, 0), Sample(X, 1.5, Array(ROW, "int8"))],
        [
            Mistake(Sample(MASK, X, (4,)), **_UNEQUAL),
            Mistake(Sample(MASK, X), ValueError, "both of x1 and x2"),
        ],
        _draw_broadcast(3),
        domain=np.round,
    ),
    like_numpy(
        "clip",
        _REALS,
        [
            Sample(X, ROW, (5, 1)),
            Sample(X, -1, 1),
            Sample(X, min=Array(ROW)),
            Sample(X, None, 0),
            Sample(X),
            Sample(_huge("uint64"), -1, 2**70),
            Sample(_huge("uint64"), -1, 2**62 + 99),
            Sample(_huge("int64"), -(2**70), 2**63),
            Sample(_huge("uint64"), Array(ROW, "int64"), 2**62),
        ],
        [
            Mistake(Sample(X, (4,), 1), **_UNEQUAL),
            Mistake(Sample(X, 0, 1, a_min=0), ValueError, "each bound once", only_ours=True),
        ],
        _draw_broadcast(3),
    ),
    like_numpy(
        "isclose",
        ("float32", "complex128", "int16"),
        [
            Sample(X, ROW, 0.25, 0.5),
            Sample(X, 0),
            Sample(*[Array(X, None, _spoiled)] * 2, equal_nan=True),
        ],
        [Mistake(Sample(X, (4,)), **_UNEQUAL)],
        _draw_broadcast(2, rtol=0.5),
    ),
    like_numpy(
        "nan_to_num",
        ("float32", "complex128", "int16"),
        [Sample(X), Sample(X, nan=1, posinf=2, neginf=-3), Sample(TARGET, copy=False)],
        [],
        _draw_broadcast(1),
        domain=_spoiled,
    ),
    like_numpy(
        "astype",
        ("float32", "int16", "bfloat16", "bool"),
        [Sample(X, "float16"), Sample(X, "int32"), Sample(X, "float32", copy=False)],
        [Mistake(Sample(X, "no dtype"), TypeError, "no dtype")],
        st.builds(Sample, array_shapes(min_dims=0), st.sampled_from(["complex128", "bool"])),
    ),
    like_numpy(
        "copyto",
        ("float32", "complex128", "int16"),
        [
            Sample(TARGET, ROW, where=MASK),
            Sample(TARGET, Array(ROW, "int16")),
            Sample(TARGET, (1, 1, *ROW)),
            Sample(TARGET, 7, where=MASK),
            Sample(TARGET, Array(X, "float64"), "unsafe"),
        ],
        [
            Mistake(Sample(TARGET, Array(X, "float64")), TypeError, "casting='unsafe'", "int32"),
            Mistake(Sample(TARGET, (4,)), ValueError, "shape"),
            Mistake(Sample(TARGET, X, "maybe"), ValueError, "casting must be"),
        ],
        array_shapes().map(lambda x: Sample(Array(x, written=True), x[1:], where=Array(x, "bool"))),
    ),
    like_numpy(
        "fuse",
        _REALS,
        [Sample(X, ROW), Sample(X, 1)],
        [Mistake(Sample(X, (4,)), **_UNEQUAL)],
        _draw_broadcast(2),
        reference=lambda a, b: (a * 2 + b, np.where(a > b, a, b)),
        through=lambda fuse, a, b, out=None: fuse(_blend)(a, b, out=out),
        routine=True,
    ),
]
