"""Quantizing, and the functions of a quantized array, whose parts the samples list one by one."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

from ferrum_numba.dnn import Quantized
from tests.dnn import quantized_models as models
from tests.operations.records import Array, Mistake, Operation, Sample, elsewhere

_DTYPES = ("float32", "float16", "bfloat16")
_SIZES = st.integers(1, 5)


def _bad(exception, message, *arguments, dtype=None, **options):
    return Mistake(Sample(*arguments, **options), exception, message, dtype, only_ours=True)


def _quantized(format, data, scale):
    """Codes that came as a list have lost their dtype."""
    if isinstance(data, list) or data.dtype == np.int64:
        data = np.array(data, np.uint8 if format == "int4" else np.int8)
    return Quantized(format, data, scale)


def _of_parts(function, data, scale, format="int8", **options):
    return function(_quantized(format, data, scale), **options)


def _layer(function, x, data, scale, bias=None, format="int8"):
    return function(x, _quantized(format, data, scale), bias)


def _codes(*shape, dtype="int8"):
    return Array(shape, dtype)


def _scales(*shape):
    return Array(shape, domain=lambda values: np.ones_like(values) / 64)


RECORDS = [
    *elsewhere("dnn/test_quantization.py", "dnn.Quantized"),
    Operation(
        "dnn.quantize",
        models.quantize,
        _DTYPES,
        [Sample((3, 16), "int4", group_size=8), Sample((3, 5), "int8", axis=-1)],
        [
            _bad(ValueError, "format is 'int3'", (3, 16), "int3"),
            _bad(ValueError, "group_size is 5", (3, 16), "int8", group_size=5),
            _bad(ValueError, "not both", (3, 16), "int8", axis=0, group_size=8),
            _bad(ValueError, "an even number", (3, 5), "int4"),
            _bad(ValueError, "groups of 32", (3, 64), "mxfp4", group_size=16),
            _bad(ValueError, "finds its own scales", (3, 64), "nvfp4", scale=1.0),
            _bad(ValueError, "scale has shape", (3, 16), "int8", scale=Array((2, 1))),
            _bad(np.exceptions.AxisError, "axis 2", (3, 16), "int8", axis=2),
            _bad(NotImplementedError, "input has dtype int32", (3, 16), "int8", dtype="int32"),
        ],
        st.builds(Sample, st.tuples(_SIZES, st.just(6)), st.sampled_from(["int4", "int8"])),
        exact=True,
        hides_non_finite=True,
        routine=False,
    ),
    Operation(
        "dnn.dequantize",
        partial(_of_parts, models.dequantize),
        _DTYPES,
        [
            Sample(_codes(3, 8, dtype="uint8"), (3, 2), "int4"),
            Sample(_codes(3, 8), (), dtype="float16"),
        ],
        [
            _bad(TypeError, "int4 is stored as uint8", _codes(3, 8), (3, 1), "int4"),
            _bad(TypeError, "has scales of uint8", _codes(3, 16, dtype="uint8"), (3, 1), "mxfp4"),
            _bad(ValueError, "scale has shape", _codes(3, 8), (3,)),
        ],
        _SIZES.map(lambda n: Sample(_codes(n, 8), (n, 2))),
        exact=True,
        routine=False,
        through=_of_parts,
    ),
    Operation(
        "dnn.quantized_linear",
        partial(_layer, models.linear),
        _DTYPES,
        [
            Sample((3, 32), _codes(5, 32), _scales(5, 2), (5,)),
            Sample((2, 2, 32), _codes(5, 16, dtype="uint8"), _scales(), format="int4"),
            Sample((3, 0), _codes(5, 0), _scales(5, 0)),
        ],
        [
            _bad(RuntimeError, "weight has shape .5, 16", (3, 32), _codes(5, 16), (5, 1)),
            _bad(RuntimeError, "bias has shape", (3, 32), _codes(5, 32), (5, 1), (4,)),
        ],
        st.builds(lambda m, n: Sample((m, 32), _codes(n, 32), _scales(n, 1)), _SIZES, _SIZES),
        terms=lambda x, *others, **options: x.shape[-1],
        routine=False,
        through=_layer,
    ),
]
