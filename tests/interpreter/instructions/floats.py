"""Floating-point instructions. The `.approx` ones are computed to full precision."""

import ml_dtypes
import numpy as np

from tests.interpreter.instructions import rounding
from tests.interpreter.operands import F32, F64, FLOATS, U32

MODES = ("rn", "rz", "rm", "rp")
PAIRS = ("f16x2", "bf16x2")


def flush(value):
    tiny = np.abs(value) < ml_dtypes.finfo(value.dtype).tiny
    return np.where(tiny, value * value.dtype.type(0), value)


def saturate(value):
    return np.where(value > 0, np.minimum(value, value.dtype.type(1)), value.dtype.type(0))


def _finish(form, function):
    flushed = (
        (lambda *values: flush(function(*map(flush, values)))) if form.take("ftz") else function
    )
    return form.compute(
        (lambda *values: saturate(flushed(*values))) if form.take("sat") else flushed
    )


def _rounded(exact, nearest):
    """`nearest` maps a dtype to a quicker function for the default rounding."""

    def decode(form):
        dtype, mode = form.types[0], form.take(*MODES) or "rn"

        def general(*values):
            return rounding.round_to(dtype, *exact(*[each.astype(F64) for each in values]), mode)

        return _finish(form, nearest.get(dtype, general) if mode == "rn" else general)

    return decode


def _plain(function):
    def decode(form):
        form.ignore("rn", "approx", "full")
        return _finish(form, function)

    return decode


def _in_float64(function):
    return _plain(lambda value: function(value.astype(F64)).astype(value.dtype))


def _extreme(ignoring_nan, keeping_nan, of_zeros):
    def decode(form):
        choose = keeping_nan if form.take("NaN") else ignoring_nan

        def extreme(a, b):
            bits = f"u{a.itemsize}"
            return np.where(
                a == b, of_zeros(a.view(bits), b.view(bits)).view(a.dtype), choose(a, b)
            )

        return _finish(form, extreme)

    return decode


def _test(form):
    tests = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
    }
    return form.compute(tests.get(form.take(*tests)))


def _both(function):
    return {F32: function, F64: function}


_fma = _rounded(
    rounding.exact_fma, {F32: rounding.fma32, F64: lambda *abc: rounding.exact_fma(*abc)[0]}
)


def fma_of_pairs(form):
    """In each half of three words."""
    form.require(80)
    form.ignore("rn")
    (name,) = form.take_kinds(PAIRS)
    half = FLOATS[name.removesuffix("x2")]

    def fma(*words):
        parts = [np.array(each).view(half).astype(F64) for each in np.broadcast_arrays(*words)]
        return rounding.round_to(half, *rounding.exact_fma(*parts)).view(U32)

    return form.compute(fma, U32, U32, U32)


DECODERS = {
    "add": _rounded(rounding.exact_sum, _both(np.add)),
    "sub": _rounded(lambda a, b: rounding.exact_sum(a, -b), _both(np.subtract)),
    "mul": _rounded(rounding.exact_product, _both(np.multiply)),
    "fma": lambda form: _fma(form) if form.types else fma_of_pairs(form),
    "mad": _fma,
    "div": _plain(np.divide),
    "rcp": _plain(np.reciprocal),
    "sqrt": _plain(np.sqrt),
    "abs": _plain(np.abs),
    "neg": _plain(np.negative),
    "copysign": _plain(lambda sign, magnitude: np.copysign(magnitude, sign)),
    "min": _extreme(np.fmin, np.minimum, np.bitwise_or),
    "max": _extreme(np.fmax, np.maximum, np.bitwise_and),
    "testp": _test,
    "rsqrt": _in_float64(lambda a: 1 / np.sqrt(a)),
    "ex2": _in_float64(np.exp2),
    "lg2": _in_float64(np.log2),
    "sin": _in_float64(np.sin),
    "cos": _in_float64(np.cos),
    "tanh": _in_float64(np.tanh),
}
