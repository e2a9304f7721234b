"""fn.signal's convolutions, `hilbert` and `resample`."""

from functools import partial

import numpy as np
import scipy.signal
from hypothesis import strategies as st

from tests.operations.records import Array, Mistake, Operation, Sample

FLOATS = ("float32", "complex64", "float64", "complex128")
_MODES = st.sampled_from(["full", "same", "valid"])
_SIZES = st.sampled_from([1, 2, 5, 6, 12, 17])


def _scipy(name, *arguments, **options):
    return getattr(scipy.signal, name)(*arguments, **options)


def _by_sums(name, in1, in2, mode="full", method="auto"):
    """SciPy's FFT does not wrap integers around."""
    return _scipy(name, in1, in2, mode, "direct" if method == "fft" else method)


@st.composite
def _pairs(draw, ndims=(1, 2, 3), **options):
    ndim, mode = draw(st.sampled_from(ndims)), draw(_MODES)
    shapes = [draw(st.tuples(*[_SIZES] * ndim)) for _ in range(2)]
    if mode == "valid":
        shapes = draw(st.permutations([tuple(map(pick, *shapes)) for pick in (min, max)]))
    return Sample(*shapes, mode, **{name: draw(each) for name, each in options.items()})


def _taps(in1, in2, *_, **__):
    return min(in1.size, in2.size)


_BAD_PAIRS = [
    Mistake(Sample((4, 4), (3,)), ValueError, "same dimensionality|must both be 2-D"),
    Mistake(Sample((4, 4), (3, 3), "wide"), ValueError, "mode is 'wide'"),
    Mistake(Sample((4, 2), (3, 3), "valid"), ValueError, "at least as large"),
]


def _by_fft(name, samples, routine):
    mistakes = [
        *_BAD_PAIRS,
        Mistake(Sample((4, 5), (3, 3), axes=0), ValueError, "incompatible shapes"),
        Mistake(Sample((4, 5), (3, 3), axes=()), ValueError, "axes cannot be empty"),
        Mistake(Sample((4, 5), (3, 3), axes=2), ValueError, "axes exceeds"),
    ]
    dtypes = (*FLOATS, "float16", "int16")
    reference = partial(_scipy, name)
    return Operation(
        f"signal.{name}", reference, dtypes, samples, mistakes, _pairs(), routine=routine
    )


def _by_method(name):
    samples = [
        Sample((30,), (4,)),
        Sample((6,), (12,), "same"),
        Sample((6, 12), (2, 5), "valid"),
        Sample((6, 12), (5, 2), "same", method="fft"),
    ]
    mistakes = [
        *_BAD_PAIRS,
        Mistake(Sample((4,), (3,), method="fast"), ValueError, "method is 'fast'"),
        Mistake(Sample((4,), (0,)), ValueError, "in2 cannot be empty"),
    ]
    draws = _pairs(method=st.sampled_from(["direct", "fft"]))
    dtypes = (*FLOATS, "int64", "uint8")
    return Operation(
        f"signal.{name}", partial(_by_sums, name), dtypes, samples, mistakes, draws,
        terms=_taps, routine=False,
    )  # fmt: skip


def _on_planes(name):
    samples = [
        Sample((6, 12), (2, 5), "same"),
        Sample((6, 12), (2, 5), "full", "symm"),
        Sample((6, 12), (2, 5), "same", fillvalue=2),
        Sample((2, 5), (6, 12), "valid", "wrap"),
    ]
    mistakes = [
        *_BAD_PAIRS,
        Mistake(Sample((4, 4), (3, 3), boundary="edge"), ValueError, "boundary is 'edge'"),
        Mistake(Sample((4, 4), (3, 3), fillvalue=[1, 2]), ValueError, "must be scalar"),
    ]
    draws = _pairs((2,), boundary=st.sampled_from(["fill", "wrap", "symm"]))
    dtypes = (*FLOATS, "int64", "uint8")
    return Operation(
        f"signal.{name}", partial(_scipy, name), dtypes, samples, mistakes, draws,
        terms=_taps, routine=False,
    )  # fmt: skip


@st.composite
def _lines(draw, **options):
    shape = tuple(draw(st.lists(_SIZES, min_size=1, max_size=3)))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    return Sample(shape, draw(_SIZES), axis=axis, **{k: draw(v) for k, v in options.items()})


RECORDS = [
    _by_fft(
        "fftconvolve",
        [Sample((3, 12), (3, 5), axes=1), Sample((12, 6), (5, 6), "same", axes=0)],
        routine=True,
    ),
    _by_fft(
        "oaconvolve",
        [Sample((3, 12), (3, 12), axes=1), Sample((3, 900), (1, 100), "valid", axes=1)],
        routine=False,
    ),
    *map(_by_method, ["convolve", "correlate"]),
    *map(_on_planes, ["convolve2d", "correlate2d"]),
    Operation(
        "signal.hilbert",
        scipy.signal.hilbert,
        ("float32", "float64", "float16", "int16"),
        [Sample((3, 12)), Sample((5, 6), 12, axis=0), Sample((3, 12), 5)],
        [
            Mistake(Sample((6,)), ValueError, "x must be real", "complex64"),
            Mistake(Sample((6,), 0), ValueError, "N must be positive"),
            Mistake(Sample((6,), axis=1), IndexError, "axis 1 is out of bounds"),
        ],
        _lines(),
        routine=False,
    ),
    Operation(
        "signal.resample",
        scipy.signal.resample,
        (*FLOATS, "int16"),
        [Sample((3, 6), 12, axis=1), Sample((12, 3), 6), Sample((12, 3), 5, window=Array((12,)))],
        [
            Mistake(Sample((6,), 4, domain="space"), ValueError, "not in"),
            Mistake(Sample((6,), 0), ZeroDivisionError, "num is 0"),
            Mistake(Sample((6,), 4, window=Array((5,))), ValueError, "window length"),
        ],
        _lines(domain=st.sampled_from(["time", "freq"])),
        routine=False,
    ),
    Operation(
        "signal.choose_conv_method",
        scipy.signal.choose_conv_method,
        ("float32", "int64"),
        [Sample((30,), (4,)), Sample((6, 5), (2, 2), "same")],
        [Mistake(Sample((4,), (3,), "wide"), ValueError, "mode is 'wide'")],
        st.builds(Sample, st.tuples(_SIZES), st.tuples(_SIZES), _MODES),
        hides_non_finite=True,
        routine=False,
    ),
    Operation(
        "signal.correlation_lags",
        scipy.signal.correlation_lags,
        (None,),
        [Sample(5, 3), Sample(4, 7, "same"), Sample(4, 7, "valid")],
        [Mistake(Sample(5, 3, "wide"), ValueError, "Mode wide is invalid")],
        st.builds(Sample, _SIZES, _SIZES, _MODES),
        routine=False,
        returns=np.ndarray,
        through=lambda function, *arguments, device: function(*arguments),
    ),
]
