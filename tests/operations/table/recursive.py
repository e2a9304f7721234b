"""Recursive filters. Their designs here are wide, so that rounding is not amplified."""

import numpy as np
from hypothesis import strategies as st
from scipy import signal

from tests.operations.drawing import with_size
from tests.operations.records import Mistake, Operation, Sample

_DTYPES = ("float32", "float64", "complex64", "complex128", "int16")


class _Coefficients(np.ndarray):
    def __str__(self):
        return f"{self.size}coefficients"


def _single(values):
    return np.asarray(values, np.float32).view(_Coefficients)


_SOS = _single(signal.butter(4, 0.4, output="sos"))
_B, _A = map(_single, signal.butter(3, 0.4))
_TAPS, _ONE = _single(signal.firwin(20, 0.4)), _single([1])
_ECHO = _single([1, *[0] * 18, 0.3])


def _model(function, designs):
    """SciPy finds a steady state in its coefficients' precision, and pads in its data's."""

    def reference(*arguments, **options):
        x = arguments[designs]
        dtype = np.result_type(*map(np.asarray, arguments[: designs + 1]))
        widened = [np.asarray(each, dtype) for each in (*arguments[:designs], x)]
        return function(*widened, *arguments[designs + 1 :], **options)

    return reference


def _lines(make, shortest):
    @st.composite
    def sample(draw):
        batch = draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
        axis = draw(st.integers(-len(batch), len(batch) - 1))
        return make(with_size(batch, axis, draw(st.integers(shortest, 150))), axis)

    return sample()


def _record(name, reference, samples, mistakes, draws, routine=False, terms=64):
    return Operation(
        f"signal.{name}", reference, _DTYPES, samples, mistakes, draws,
        terms=lambda *_, **__: terms, routine=routine,
    )  # fmt: skip


def _bad(exception, message, *arguments, dtype=None, only_ours=False, **options):
    return Mistake(Sample(*arguments, **options), exception, message, dtype, only_ours)


def _detrend(data, axis=-1, **options):
    """SciPy's lines refuse an empty batch, and values that are not finite."""
    if not data.size and data.shape[axis]:
        return data.copy()
    finite = np.isfinite(data)
    result = signal.detrend(np.where(finite, data, 0).astype(data.dtype), axis, **options)
    return np.where(finite.all(axis, keepdims=True), result, np.nan).astype(result.dtype)


RECORDS = [
    _record(
        "sosfilt",
        _model(signal.sosfilt, 1),
        [
            Sample(_SOS, (3, 131)),
            Sample(_SOS, (3, 70, 5), 1, (2, 3, 2, 5)),
            Sample(_SOS, (1,)),
        ],
        [
            _bad(ValueError, r"shape \(n_sections, 6\)", _SOS[:, :5], (9,)),
            _bad(ValueError, "should be all ones", 2 * _SOS, (9,)),
            _bad(ValueError, "at least 1-D", _SOS, ()),
            _bad(ValueError, "no samples", _SOS, (3, 0)),
            _bad(IndexError, "axis 2 is out of bounds", _SOS, (3, 9), 2),
            _bad(ValueError, r"zi must have shape \(2, 3, 2\)", _SOS, (3, 9), -1, (2, 2)),
            _bad(NotImplementedError, "int64", [1, 0, 0, 1, 0, 0], (9,), dtype="int64"),
        ],
        _lines(lambda shape, axis: Sample(_SOS, shape, axis), 1),
        routine=True,
    ),
    _record(
        "lfilter",
        _model(signal.lfilter, 2),
        [
            Sample(_B, _A, (3, 131)),
            Sample(_B[:2], 2 * _A, (70, 5), 0, (3, 1)),
            Sample(_TAPS, _ONE, (3, 50)),
            Sample(_TAPS, _A, (3, 50), -1, (3, 19)),
            Sample(_B, _ECHO, (10, 3), 0, (19, 3)),
        ],
        [
            _bad(ValueError, r"a\[0\] is 0", _B, [0.0, 1.0], (9,)),
            _bad(ValueError, "b must be a non-empty 1d array", [], _A, (9,)),
            _bad(ValueError, "a must be a non-empty 1d array", _B, [[1.0, 0.5]], (9,)),
            _bad(ValueError, "axis 2 is out of bounds", _B, _A, (3, 9), 2),
            _bad(ValueError, r"expected \(3, 3\), found \(3, 1\)", _B, _A, (3, 9), -1, (3, 1)),
            _bad(ValueError, r"expected \(19,\)", _TAPS, _ONE, (9,), -1, (20,)),
            _bad(NotImplementedError, "int64", [1], [1, 1], (9,), dtype="int64"),
        ],
        _lines(lambda shape, axis: Sample(_B, _A, shape, axis), 1),
    ),
    _record(
        "sosfiltfilt",
        _model(signal.sosfiltfilt, 1),
        [
            Sample(_SOS, (3, 131)),
            Sample(_SOS, (40, 3), 0, "even"),
            Sample(_SOS, (40,), padtype="constant", padlen=39),
            Sample(_SOS, (2, 3), padtype=None),
        ],
        [
            _bad(ValueError, "greater than padlen, 15", _SOS, (15,)),
            _bad(ValueError, "padtype must be", _SOS, (40,), padtype="wrap"),
            _bad(ValueError, "no steady state", [1, 0, 0, 1, -1, 0], (40,)),
        ],
        _lines(lambda shape, axis: Sample(_SOS, shape, axis), 16),
    ),
    _record(
        "filtfilt",
        _model(signal.filtfilt, 2),
        [
            Sample(_B, _A, (3, 131)),
            Sample(_B, _A, (40, 3), 0, "even", 1),
            Sample(_TAPS, _ONE, (3, 70)),
            Sample(_TAPS, _ONE, (30, 2), 0, "constant", 5),
            Sample(_TAPS, _ECHO, (70,), padtype=None),
        ],
        [
            _bad(ValueError, "greater than padlen, 12", _B, _A, (12,)),
            _bad(ValueError, "method must be", _B, _A, (40,), method="mirror"),
            _bad(NotImplementedError, "gust", _B, _A, (40,), method="gust", only_ours=True),
        ],
        _lines(lambda shape, axis: Sample(_B, _A, shape, axis), 13),
    ),
    _record(
        "decimate",
        signal.decimate,
        [
            Sample((3, 131), 2, 2),
            Sample((41, 3), 3, 2, axis=0, zero_phase=False),
            Sample((3, 50), 3, ftype="fir"),
            Sample((50, 3), 4, 10, "fir", 0, False),
        ],
        [
            _bad(ValueError, "invalid ftype", (40,), 2, ftype="comb"),
            _bad(TypeError, "integer", (40,), 2.5),
            _bad(ValueError, "greater than padlen, 27", (27,), 2),
        ],
        _lines(lambda shape, axis: Sample(shape, 2, 2, axis=axis), 10),
    ),
    _record(
        "detrend",
        _detrend,
        [
            Sample((3, 131)),
            Sample((40, 3), 0, bp=[30, 4, 5, 40]),
            Sample((3, 9, 2), 1, type="constant"),
        ],
        [
            _bad(ValueError, "Trend type must be", (9,), type="cubic"),
            _bad(ValueError, "Breakpoints must lie within", (9,), bp=[10]),
            _bad(TypeError, "bp must hold integers", (9,), bp=[2.0]),
            _bad(IndexError, "axis 2 is out of bounds", (3, 9), 2),
        ],
        _lines(Sample, 3),
    ),
]
