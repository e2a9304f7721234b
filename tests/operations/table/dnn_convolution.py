"""Convolutions. PyTorch's exception types are compared in tests/dnn."""

import math

import numpy as np
from hypothesis import strategies as st

from tests.comparing import in_double
from tests.dnn.convolving import convolved, per_channel, spread
from tests.operations.records import Array, Mistake, Operation, Sample

_DTYPES = ("float32", "float16", "bfloat16", "float64")
_IMAGES, _FILTERS, _VECTOR = (2, 4, 5, 6), (9, 4, 3, 3), Array((9,))
_VARIANCE = Array((9,), domain=lambda x: abs(x) + 0.5)


def _fused(x, weight, mean, variance, gain, offset, residual, activation, **options):
    assert activation == "silu"
    mean, variance, gain, offset = (per_channel(each, 2) for each in (mean, variance, gain, offset))
    normalized = (convolved(in_double(x), weight, **options) - mean) / np.sqrt(variance + 1e-5)
    total = normalized * gain + offset + in_double(residual)
    return (total / (1 + np.exp(-total))).astype(x.dtype)


def _layer(batch, width):
    residual, statistics = Array((batch, 9, 5, width)), (_VECTOR, _VARIANCE, _VECTOR, _VECTOR)
    options = {"padding": 1, "residual": residual, "activation": "silu"}
    return Sample((batch, 4, 5, width), _FILTERS, *statistics, **options)


def _bad(message, *arguments, exception=RuntimeError, dtype=None, **options):
    return Mistake(Sample(*arguments, **options), exception, message, dtype, only_ours=True)


@st.composite
def _draws(draw, rank, is_transposed):
    groups, channels, filters = (draw(st.sampled_from(x)) for x in ((1, 3), (1, 4), (1, 9)))
    sizes, taps = (draw(st.tuples(*[st.integers(*x)] * rank)) for x in ((3, 7), (1, 3)))
    first = (groups * channels, filters) if is_transposed else (groups * filters, channels)
    options = {"stride": draw(st.integers(1, 2)), "padding": draw(st.integers(0, 1))}
    return Sample((2, groups * channels, *sizes), (*first, *taps), groups=groups, **options)


def _terms(x, weight, *others, **options):
    return math.prod(weight.shape[1:])


def _record(rank, is_transposed, mistakes=()):
    image, taps = (2, 4, *(3, 5, 6)[-rank:]), (3,) * rank
    weight = (4, 9, *taps) if is_transposed else (9, 4, *taps)
    samples = [
        Sample(image, weight, (9,), padding=1),
        Sample(image, (4, 1, *taps), stride=2, padding=2, dilation=2, groups=4),
    ]
    mistakes = [_bad("must have 4 channels", (2, 3, *image[2:]), weight), *mistakes]
    return Operation(
        f"dnn.conv{'_transpose' * is_transposed}{rank}d", spread if is_transposed else convolved,
        _DTYPES, samples, mistakes, _draws(rank, is_transposed), terms=_terms,
        routine=rank == 2 and not is_transposed,
    )  # fmt: skip


_PLAIN_MISTAKES = [
    _bad("input has shape .* 4 axes", (5, 6), _FILTERS),
    _bad("weight has shape .* 4 axes", _IMAGES, (9, 4, 3)),
    _bad("too small for a kernel that spans", _IMAGES, _FILTERS, dilation=3),
    _bad("only its batch may be empty", (2, 4, 0, 6), _FILTERS, padding=2),
    _bad("groups is 2", _IMAGES, _FILTERS, groups=2),
    _bad("stride is 0", _IMAGES, _FILTERS, stride=0),
    _bad("padding is -1", _IMAGES, _FILTERS, padding=-1),
    _bad("one number, or 2", _IMAGES, _FILTERS, dilation=(1, 1, 1)),
    _bad("'same', 'valid' or integers", _IMAGES, _FILTERS, padding="full"),
    _bad("needs a stride of 1", _IMAGES, _FILTERS, padding="same", stride=2),
    _bad("bias has shape", _IMAGES, _FILTERS, (4,)),
    _bad("weight has dtype float64", _IMAGES, Array(_FILTERS, "float64")),
    _bad("stride must be an integer", _IMAGES, _FILTERS, stride=1.5, exception=TypeError),
    _bad("input has dtype int32", _IMAGES, _FILTERS, dtype="int32", exception=TypeError),
]
_TRANSPOSED_MISTAKES = [
    _bad("output_padding is 1", _IMAGES, (4, 9, 3, 3), output_padding=1),
    _bad("padding must be an integer", _IMAGES, (4, 9, 3, 3), padding="same", exception=TypeError),
]
_FUSED_MISTAKES = [
    _bad("running_var has shape", _IMAGES, _FILTERS, (9,), (4,)),
    _bad("residual has shape", _IMAGES, _FILTERS, residual=Array(_IMAGES)),
    _bad("needs both running_mean", _IMAGES, _FILTERS, (9,), exception=ValueError),
    _bad("activation must be", _IMAGES, _FILTERS, activation="tanh", exception=ValueError),
]

RECORDS = [
    _record(2, False, _PLAIN_MISTAKES),
    _record(2, True, _TRANSPOSED_MISTAKES),
    *(_record(rank, is_transposed) for rank in (1, 3) for is_transposed in (False, True)),
    Operation(
        "dnn.conv_bn_act", _fused, _DTYPES, [_layer(2, 6)], _FUSED_MISTAKES,
        st.builds(_layer, st.integers(1, 3), st.integers(1, 7)), terms=_terms, routine=False,
    ),
]  # fmt: skip
