"""Elementwise functions. They share one engine, so two stand for the rest in the default run."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

import ferrum_numba as fn
from ferrum_numba.tensor.elementwise import fills, functions, table
from tests.operations.records import Mistake, Operation, Sample, elsewhere

_ON_BITS = ("bitwise", "invert", "shift")
_EXACT = ("floor_divide", "remainder", "fmod", "nextafter")  # a rounding can move these by a step
# Noise is moved away from poles and the ends of domains, where any rounding is magnified.
_DOMAINS = {
    **dict.fromkeys(("acos", "asin", "atanh", "tan"), lambda x: np.tanh(x) * x.dtype.type(0.9)),
    **dict.fromkeys(("acosh", "log", "log1p", "log2", "log10", "sqrt"), lambda x: abs(x) + 1.5),
    **dict.fromkeys(("pow", "divide", "reciprocal"), lambda x: abs(x) + 0.5),
}


def _elementwise(name, routine=False):
    reference = getattr(np, {"fix": "trunc"}.get(name, name))
    inputs = getattr(reference, "nin", 1)
    dtypes = (
        ["int32", "uint8"] if any(word in name for word in _ON_BITS) else ["float32", "float64"]
    )
    samples = [Sample(*[(5, 36), (36,)][:inputs]), Sample(*[(3, 1, 7), (5, 1)][:inputs])]
    draws = mutually_broadcastable_shapes(num_shapes=inputs, max_dims=3, max_side=20)
    return Operation(
        name,
        reference,
        [*dtypes, "complex128"] if routine else dtypes,
        samples,
        [Mistake(Sample((3,), (4,)), ValueError, "could not be broadcast")] * (inputs - 1),
        draws.map(lambda shapes: Sample(*shapes.input_shapes)),
        exact=name in _EXACT or reference(*[np.empty(0, dtypes[0])] * inputs).dtype.kind != "f",
        hides_non_finite=not routine,
        domain=(lambda x: x % 8) if "shift" in name else _DOMAINS.get(name, lambda x: x),
        routine=routine,
    )


def _triangle(name, routine):
    return Operation(
        name,
        getattr(np, name),
        ["float32", "int8"],
        [Sample((3, 6, 20)), Sample((19, 5), k=-2), Sample((6,), k=1)],
        [],
        st.builds(Sample, array_shapes(min_dims=2, max_side=20), k=st.integers(-21, 21)),
        exact=True,
        routine=routine,
    )


# One name for each function, the standard's where it has one. Those with two results are left out.
_NAMES = sorted({*table.__all__, "pow", "angle", "round"} - {"divmod", "modf"})
_DISTINCT = {getattr(fn, name): name for name in sorted(_NAMES, key=len, reverse=True)}
OPERATIONS = [
    *(_elementwise(name, routine=name == "subtract") for name in sorted(_DISTINCT.values())),
    _triangle("triu", routine=True),
    _triangle("tril", routine=False),
]
_RECORDED = {operation.name for operation in OPERATIONS}
RECORDS = [
    *OPERATIONS,
    *elsewhere("elementwise/test_fuse.py", "fuse"),
    *elsewhere("elementwise/test_fills.py", "copyto", *sorted({*fills.__all__} - _RECORDED)),
    *elsewhere(
        "elementwise/test_functions.py",
        *sorted({*table.__all__, *functions.__all__} - _RECORDED - {"copyto"}),
    ),
]
