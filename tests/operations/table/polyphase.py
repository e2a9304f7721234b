"""Resampling by FIR filters, and wavelet transforms."""

import numpy as np
import pywt
import scipy.signal
from hypothesis import strategies as st

from tests.operations.records import Array, Mistake, Operation, Sample, elsewhere

_DTYPES = ("float32", "float64", "complex64", "int16")
_TAPS = np.linspace(-1, 2, 11, dtype=np.float32)
_MODES = st.sampled_from(["constant", "wrap", "edge", "symmetric", "reflect", "antisymmetric"])
_WAVELET_MODES = st.sampled_from(["zero", "symmetric", "reflect", "periodic", "periodization"])
_WAVELETS = st.sampled_from(["haar", "db2", "db5"])
_SHAPES = st.lists(st.integers(2, 9), min_size=2, max_size=3).map(tuple)
_RATES, _AXES = st.integers(1, 4), st.integers(-2, 1)


def _bad(exception, message, *arguments, only_ours=False, **options):
    return Mistake(Sample(*arguments, **options), exception, message, only_ours=only_ours)


def _flat(result):
    if isinstance(result, list | tuple):
        return tuple(band for each in result for band in _flat(each))
    return (result,)


def _flattened(function, *arguments, **options):
    return _flat(function(*arguments, **options))


def _owned(argument):
    """PyWavelets refuses arrays that are read-only."""
    if isinstance(argument, list | tuple):
        return type(argument)(map(_owned, argument))
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def _wavelet(name, samples, mistakes, draws, nested=False):
    def reference(*arguments, **options):
        result = getattr(pywt, name)(*_owned(arguments), **options)
        return _flat(result) if nested else result

    unknown = _bad(ValueError, "Unknown wavelet name", *samples[0].arguments[:-1], "db0")
    return Operation(
        f"signal.{name}", reference, _DTYPES, samples, [unknown, *mistakes], draws,
        terms=lambda *_, **__: 40, routine=False, through=_flattened if nested else None,
    )  # fmt: skip


def _planes(shape):
    return [Array(shape)] * 3


_BANDS = st.tuples(st.integers(5, 9), st.integers(5, 9))
RECORDS = [
    Operation(
        "signal.resample_poly",
        scipy.signal.resample_poly,
        _DTYPES,
        [
            Sample((3, 50), 2, 3, axis=1),
            Sample((50, 2), 3, 1, window="hann", padtype="symmetric"),
            Sample((3, 50), 2, 3, axis=1, padtype="mean"),
        ],
        [
            _bad(ValueError, "must be integers", (9,), 1.5, 2),
            _bad(ValueError, "must be >= 1", (9,), 0, 2),
            _bad(ValueError, "padtype must be one of", (9,), 1, 2, padtype="mirror"),
            _bad(ValueError, "cval has no effect", (9,), 1, 2, padtype="edge", cval=1),
            _bad(ValueError, "window must be 1-D", (9,), 1, 2, window=np.ones((3, 3))),
            _bad(IndexError, "axis 1 is out of bounds", (9,), 1, 2, axis=1),
        ],
        st.builds(Sample, _SHAPES, _RATES, st.just(5), _AXES, padtype=_MODES),
        terms=lambda *_, **__: 100,
    ),
    Operation(
        "signal.upfirdn",
        scipy.signal.upfirdn,
        _DTYPES,
        [
            Sample(_TAPS, (3, 50), 2, 3),
            Sample(_TAPS, (50, 2), 3, axis=0, mode="reflect"),
            Sample(_TAPS * 1j + 1, (3, 50), down=2, cval=2),
        ],
        [
            _bad(ValueError, "h must be 1-D", [], (9,)),
            _bad(ValueError, "must be >= 1", _TAPS, (9,), down=0),
            _bad(ValueError, "Unknown mode", _TAPS, (9,), mode="mirror"),
            _bad(TypeError, "pass a real number", _TAPS, (9,), cval=1j),
            _bad(MemoryError, "needs", _TAPS, (9,), 2**50, only_ours=True),
            _bad(OverflowError, "upsampled", _TAPS, (9,), 2**61, 2**61, only_ours=True),
        ],
        st.builds(Sample, st.just(_TAPS), _SHAPES, _RATES, _RATES, _AXES, _MODES),
        terms=lambda *_, **__: len(_TAPS),
        routine=False,
    ),
    _wavelet(
        "dwt",
        [Sample((3, 50), "db3"), Sample((21, 3), "db2", "periodization", 0)],
        [
            _bad(ValueError, "Unknown mode", (9,), "haar", "mirror"),
            _bad(ValueError, "needs 2 or more", (3, 1), "db2", "reflect"),
            _bad(ValueError, "length 0", (3, 0), "db2"),
            _bad(np.exceptions.AxisError, "out of bounds", (9,), "haar", axis=1),
        ],
        st.builds(Sample, _SHAPES, _WAVELETS, _WAVELET_MODES, _AXES),
    ),
    _wavelet(
        "idwt",
        [Sample((3, 27), (3, 27), "db3"), Sample(None, (11, 3), "db2", "periodization", 0)],
        [
            _bad(ValueError, "one shape", (9,), (8,), "haar"),
            _bad(ValueError, "too few for a filter of 8", (3,), (3,), "db4"),
        ],
        _BANDS.flatmap(lambda x: st.builds(Sample, *[st.just(x)] * 2, _WAVELETS, _WAVELET_MODES)),
    ),
    _wavelet(
        "wavedec",
        [Sample((3, 50), "db3"), Sample((21, 3), "db2", "periodization", 2, 0)],
        [_bad(ValueError, "level must not be negative", (9,), "haar", level=-1)],
        st.builds(Sample, _SHAPES, st.just("haar"), _WAVELET_MODES, axis=_AXES),
        nested=True,
    ),
    _wavelet(
        "waverec",
        [Sample([Array((3, 16)), Array((3, 16)), Array((3, 27))], "db3")],
        [_bad(ValueError, "one shape", [Array((9,)), Array((5,))], "haar")],
        st.builds(Sample, _BANDS.map(lambda x: [Array(x), Array(x), None]), _WAVELETS),
    ),
    _wavelet(
        "dwt2",
        [Sample((3, 10, 13), "db2"), Sample((9, 2, 8), ["db2", "haar"], "periodic", [2, 0])],
        [
            _bad(ValueError, "at least 2", (9,), "haar"),
            _bad(ValueError, "2 axes", (9, 9), "haar", axes=[0]),
        ],
        st.builds(Sample, _SHAPES, _WAVELETS, _WAVELET_MODES),
        nested=True,
    ),
    _wavelet(
        "idwt2",
        [Sample([Array((3, 6, 8)), _planes((3, 6, 8))], "db2")],
        [_bad(ValueError, "one shape", [Array((6, 7)), _planes((6, 8))], "db2")],
        st.builds(Sample, _BANDS.map(lambda x: [None, _planes(x)]), _WAVELETS, _WAVELET_MODES),
    ),
    _wavelet(
        "wavedec2",
        [Sample((3, 14, 13), "db2")],
        [_bad(ValueError, "different axes", (9, 9), "haar", axes=[0, 0])],
        st.builds(Sample, _SHAPES, st.just("haar"), _WAVELET_MODES),
        nested=True,
    ),
    _wavelet(
        "waverec2",
        [Sample([Array((3, 5, 6)), _planes((3, 5, 6)), _planes((3, 8, 9))], "db2")],
        [_bad(ValueError, "three arrays", [Array((4, 4)), [Array((4, 4))]], "haar")],
        st.builds(Sample, _BANDS.map(lambda x: [Array(x), _planes(x)]), _WAVELETS),
    ),
    *elsewhere("signal/test_wavelets.py", "signal.dwt_max_level"),
]
