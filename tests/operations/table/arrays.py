"""Views, rearrangements, indexing, creation and dtypes."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.records import Mistake, Operation, Sample, elsewhere

_DTYPES = ("float32", "complex128", "uint8", "bfloat16")
_SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple)
_BAD_AXIS = {"exception": np.exceptions.AxisError, "message": "axis 2 is out of bounds"}


def _moving(name, reference, options, mistake):
    draws = _SHAPES.map(lambda shape: Sample(shape, **options))
    samples = [Sample((3, 6), **options)]
    return Operation(name, reference, _DTYPES, samples, [mistake], draws, exact=True)


RECORDS = [
    _moving("flip", np.flip, {"axis": -1}, Mistake(Sample((3, 6), axis=2), **_BAD_AXIS)),
    _moving(
        "roll",
        np.roll,
        {"shift": 2, "axis": -1},
        Mistake(Sample((3, 6), shift=1, axis=2), **_BAD_AXIS),
    ),
    _moving(
        "repeat",
        np.repeat,
        {"repeats": 2, "axis": -1},
        Mistake(Sample((3, 6), repeats=-1), ValueError, "repeats must not be negative"),
    ),
    *elsewhere(
        "tensor/test_views.py",
        *("array_split", "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "diagonal"),
        *("broadcast_arrays", "broadcast_shapes", "broadcast_to", "expand_dims", "fliplr"),
        *("flipud", "imag", "matrix_transpose", "moveaxis", "permute_dims", "ravel", "real"),
        *("reshape", "rot90", "sliding_window_view", "split", "squeeze", "swapaxes"),
        *("transpose", "unstack"),
    ),
    *elsewhere(
        "tensor/test_indexing.py",
        *("ix_", "put_along_axis", "scatter_add", "take", "take_along_axis", "unravel_index"),
    ),
    *elsewhere(
        "tensor/test_manipulation.py",
        *("allclose", "append", "array", "array_equal", "ascontiguousarray", "asnumpy"),
        *("column_stack", "concat", "concatenate", "copy", "diag", "diff", "dot", "dstack"),
        *("empty_like", "from_dlpack", "full_like", "hstack", "identity", "inner", "meshgrid"),
        *("ndarray", "ones", "ones_like", "outer", "pad", "ptp", "stack", "tile", "trace"),
        *("vdot", "vecdot", "vstack", "zeros", "zeros_like"),
    ),
    *elsewhere(
        "tensor/test_standard.py",
        *("bfloat16", "bool", "bool_", "can_cast", "complex64", "complex128", "complexfloating"),
        *("dtype", "e", "finfo", "float16", "float32", "float64", "floating", "iinfo", "inf"),
        *("int8", "int16", "int32", "int64", "integer", "intp", "iscomplexobj", "isdtype"),
        *("isrealobj", "isscalar", "issubdtype", "nan", "ndim", "newaxis", "pi", "result_type"),
        *("shape", "size", "uint8", "uint16", "uint32", "uint64"),
    ),
]
