"""Elementwise functions. They share one engine, so a few stand for the rest here."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

from ferrum_numba.tensor.elementwise import fills, functions, table
from tests.operations.records import Mistake, Operation, Sample, elsewhere

OPERATIONS = [
    Operation(
        "subtract",
        np.subtract,
        ["float32", "complex128"],
        [Sample((5, 36), (36,)), Sample((3, 1, 7), (5, 1))],
        [Mistake(Sample((3,), (4,)), ValueError, "could not be broadcast")],
        mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=20).map(
            lambda shapes: Sample(*shapes.input_shapes)
        ),
    ),
    Operation(
        "triu",
        np.triu,
        ["float32", "int8"],
        [Sample((3, 6, 20)), Sample((19, 5), k=-2), Sample((6,), k=1)],
        [],
        st.builds(Sample, array_shapes(min_dims=2, max_side=20), k=st.integers(-21, 21)),
        exact=True,
    ),
]
RECORDS = [
    *OPERATIONS,
    *elsewhere("elementwise/test_fuse.py", "fuse"),
    *elsewhere("elementwise/test_fills.py", "copyto", *sorted({*fills.__all__} - {"triu"})),
    *elsewhere(
        "elementwise/test_functions.py",
        *sorted({*table.__all__, *functions.__all__} - {"subtract", "copyto"}),
    ),
]
