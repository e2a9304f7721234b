"""fn.fft. Samples share the lengths 6 and 12 where they can, since each length is a new kernel."""

from functools import partial

import numpy as np
import scipy.fft
from hypothesis import strategies as st

import ferrum_numba as fn
from tests.operations.records import Mistake, Operation, Sample, elsewhere

REAL = ("float32", "float64", "float16", "bfloat16", "int16", "uint8", "int64", "bool")
COMPLEX = ("complex64", "complex128")

_NORMS = st.sampled_from([None, "backward", "ortho", "forward"])
_SIZES = st.sampled_from([1, 2, 5, 6, 12, 17])


def _readable(x):
    return x.astype(np.float32) if x.dtype.name == "bfloat16" else x


def _scipy(name):
    def reference(x, centered=False, **options):
        transform = getattr(scipy.fft, name)
        if not centered:
            return transform(_readable(x), **options)
        axes = options.get("axes", options.get("axis", -1))
        return np.fft.fftshift(transform(np.fft.ifftshift(_readable(x), axes), **options), axes)

    return reference


def _filter(x, response, axes=-1, real=False):
    x, response, axes = _readable(x), _readable(response), tuple(np.atleast_1d(axes))
    spectrum = (scipy.fft.rfftn if real else scipy.fft.fftn)(x, axes=axes)
    spectrum *= response
    inverse = scipy.fft.irfftn if real else scipy.fft.ifftn
    return inverse(spectrum, [x.shape[axis] for axis in axes], axes)


@st.composite
def _shapes_and_axes(draw, most_axes=3):
    shape = tuple(draw(st.lists(_SIZES, min_size=1, max_size=4)))
    order = draw(st.permutations(range(len(shape))))
    axes = order[: draw(st.integers(1, most_axes))]
    return shape, tuple(axis - len(shape) * draw(st.booleans()) for axis in axes)


@st.composite
def _draw_transform(draw, one_axis, half_spectrum, trigonometric):
    shape, axes = draw(_shapes_and_axes(1 if one_axis else 3))
    sizes = draw(st.none() | st.tuples(*[_SIZES] * len(axes)))
    lengths = sizes or tuple(shape[axis] for axis in axes)
    if half_spectrum and lengths[-1] == 1:
        sizes = lengths  # the default, 2 * (1 - 1), is no length
    options = {"n": sizes and sizes[0], "axis": axes[0]} if one_axis else {"s": sizes, "axes": axes}
    if trigonometric:
        options["type"] = draw(st.integers(2 if 1 in lengths else 1, 4))
    return Sample(shape, norm=draw(_NORMS), **options)


@st.composite
def _draw_filter(draw):
    shape, axes = draw(_shapes_and_axes())
    response = tuple(draw(st.sampled_from([size, 1])) for size in shape)
    return Sample(shape, response[draw(st.integers(0, len(shape))) :], axes=axes)


def _line_samples(last):
    return [
        Sample((3, 6, last)),
        Sample((3, last, 6), axis=1, norm="ortho"),
        Sample((5, 7), n=12, norm="forward"),
        Sample((17,), n=12),
        Sample((2, 15), n=15),
        Sample((1, 1), n=1),
        Sample((2, 134), n=134),
    ]


def _block_samples(last):
    return [
        Sample((3, 6, last), axes=(-2, -1)),
        Sample((last, 2, 6), axes=(2, 0), norm="ortho"),
        Sample((2, 5, 17), s=(6, 12), axes=(1, 2), norm="forward"),
        Sample((6, last)),
        Sample((5, 6, 5), s=(5, -1, 5), axes=(0, 1, 2)),
        Sample((1, 1), s=(1, 1)),
    ]


_ANY_TRANSFORM_MISTAKES = [
    Mistake(Sample((6, 12), norm="unitary"), ValueError, "norm value 'unitary'"),
    Mistake(Sample((6, 12), workers=0), ValueError, "workers must not be zero"),
    Mistake(Sample((6, 12), workers=-100_000), ValueError, "workers .* -100000"),
    Mistake(Sample((6, 0)), ValueError, "number of data points"),
    Mistake(Sample((6, 12)), TypeError, "dtype float8", "float8_e5m2", only_ours=True),
]
_LINE_MISTAKES = [
    # SciPy's irfft reads 0 as its default.
    Mistake(Sample((12,), n=0), ValueError, "number of data points", only_ours=True),
    Mistake(Sample((12,), n=-1), ValueError, "number of data points"),
    Mistake(Sample((12,), n=2.5), TypeError, "integer"),
    Mistake(Sample((6, 12), axis=2), IndexError, "2 dimensions"),
    Mistake(Sample((6, 12), axis=-3), IndexError, "2 dimensions"),
    Mistake(Sample(()), IndexError, "0 dimensions"),
]
_BLOCK_MISTAKES = [
    Mistake(Sample((6, 12), axes=(1, -1)), ValueError, "unique"),
    Mistake(Sample((6, 12), axes=(0, 2)), ValueError, "2 dimensions"),
    Mistake(Sample((6, 12), axes=(0.0, 1.0)), ValueError, "axes must be .* integers"),
    Mistake(Sample((6, 12), s=(6,), axes=(0, 1)), ValueError, "same length"),
    Mistake(Sample((6, 12), s=(6, 0)), ValueError, "number of data points"),
    Mistake(Sample((6, 12), s=(6, -2)), ValueError, "number of data points"),
    Mistake(Sample((6, 12), s=(2, 6, 12)), ValueError, "axes"),
]


def _transform(stem, suffix):
    one_axis, trigonometric = not suffix, stem[-3:] in ("dct", "dst")
    half_spectrum, real_only = stem in ("irfft", "hfft"), stem in ("rfft", "ihfft")
    samples = (_line_samples if one_axis else _block_samples)(7 if half_spectrum else 12)
    mistakes = _ANY_TRANSFORM_MISTAKES + (_LINE_MISTAKES if one_axis else _BLOCK_MISTAKES)
    if trigonometric:
        mistakes.append(Mistake(Sample((6, 12), type=5), ValueError, "type 5"))
    else:
        mistakes.append(Mistake(Sample((6, 12), plan=1), NotImplementedError, "plan must be None"))
    if real_only:
        mistakes.append(Mistake(Sample((6, 12)), TypeError, "real sequence", "complex64"))
    if stem in ("fft", "ifft"):
        where = {} if one_axis else {"axes": (0, 1)}
        samples += [Sample(shape, centered=True, **where) for shape in ((5, 12), (6, 5))]
    if suffix == "2":  # the same code as the n-dimensional form, but for the default axes
        samples = [Sample(samples[0].arrays[0]), samples[1]]

    dtypes = REAL if real_only else REAL + COMPLEX if trigonometric else COMPLEX + REAL
    draws = _draw_transform(one_axis, half_spectrum, trigonometric)
    name = stem + suffix
    return Operation(f"fft.{name}", _scipy(name), dtypes, samples, mistakes, draws)


def _shift(name):
    samples = [
        Sample((3, 5, 12), axes=(1, 2)),
        Sample((3, 5, 12)),
        Sample((5, 12), axes=0),
        Sample((1031,)),
        Sample((1, 1)),
    ]
    mistakes = [
        Mistake(Sample((5, 12), axes=2), IndexError, "axis 2 is out of bounds"),
        Mistake(Sample((5, 12), axes=1.0), TypeError, "integer"),
    ]
    draws = _shapes_and_axes().map(lambda drawn: Sample(drawn[0], axes=drawn[1]))
    model = getattr(np.fft, name)
    return Operation(f"fft.{name}", model, COMPLEX + REAL, samples, mistakes, draws, exact=True)


def _frequencies(name):
    return Operation(
        f"fft.{name}",
        lambda n, d=1.0, dtype=None: np.asarray(getattr(np.fft, name)(n, d), dtype),
        (None, "float32"),
        [Sample(12), Sample(17, d=0.1), Sample(1)],
        [
            Mistake(Sample(2.5), ValueError, "n should be an integer"),
            Mistake(Sample(12), ValueError, "real floating", "int32", only_ours=True),
        ],
        st.builds(Sample, st.integers(1, 99), st.floats(0.01, 9)),
        exact=True,
        routine=False,
    )


def _from_the_host(function, x, *arguments):
    """It takes only host arrays, and is told the device."""
    if isinstance(x, list | np.ndarray):
        return function(x, *arguments, device="cpu")
    return function(fn.asnumpy(x), *arguments, device=fn.from_dlpack(x).device)


def _power_of_two(name, arrange, shape):
    def reference(x, log_n, direction="forward", normalize=False):
        inverse = partial(scipy.fft.ifftn, norm="backward" if normalize else "forward")
        transform = {"forward": scipy.fft.fftn, "inverse": inverse}[direction]
        return arrange(x, 2**log_n, transform).astype(np.complex64)

    return Operation(
        f"fft.{name}",
        reference,
        ("complex64", "float32"),
        [
            Sample(shape(8), 3),
            *(Sample(shape(8), 3, "inverse", scaled) for scaled in (False, True)),
        ],
        [
            Mistake(Sample(shape(8), 4), ValueError, "arr has shape"),
            Mistake(Sample(shape(8), 3, "back"), ValueError, "direction must be", only_ours=True),
            Mistake(Sample(shape(8), 3), TypeError, "has dtype complex128", "complex128", True),
        ],
        st.integers(0, 4).map(lambda log_n: Sample(shape(2**log_n), log_n)),
        routine=False,
        returns=np.ndarray,
        through=_from_the_host,
    )


_FILTER_MISTAKES = [
    Mistake(Sample((3, 12), (7,)), ValueError, r"response has shape \(7,\)"),
    Mistake(Sample((12,), (3, 12)), ValueError, "response has shape"),
    Mistake(Sample((3, 12), (12,), real=True), ValueError, "response has shape", "float32"),
    Mistake(Sample((3, 12), (7,), real=True), TypeError, "real input", "complex64"),
    Mistake(Sample((3, 12), (12,), axes=2), ValueError, "2 dimensions"),
    Mistake(Sample((3, 12), (12,), axes=()), ValueError, "axes is empty", only_ours=True),
]

RECORDS = [
    *(
        _transform(stem, suffix)
        for stem in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for suffix in ("", "2", "n")
    ),
    *(_transform(stem, suffix) for stem in ("dct", "idct", "dst", "idst") for suffix in ("", "n")),
    Operation(
        "fft.spectral_filter",
        _filter,
        COMPLEX + REAL,
        [
            Sample((3, 6, 12), (12,)),
            Sample((3, 6, 12), (6, 12), axes=(1, 2)),
            Sample((3, 12, 6), (3, 12, 1), axes=1),
            Sample((2, 17), (2, 17)),
            Sample((1, 1), ()),
        ],
        _FILTER_MISTAKES,
        _draw_filter(),
    ),
    Operation(
        "fft.spectral_filter:real",
        _filter,
        REAL,
        [
            Sample((3, 6, 12), (7,), real=True),
            Sample((3, 6, 12), (6, 7), axes=(1, 2), real=True),
            Sample((3, 6, 12), (4, 12), axes=(2, 1), real=True),
            Sample((2, 15), (2, 8), real=True),
            Sample((1, 1), (), real=True),
        ],
        [],
        _shapes_and_axes().map(lambda drawn: Sample(drawn[0], (), axes=drawn[1], real=True)),
    ),
    _shift("fftshift"),
    _shift("ifftshift"),
    _frequencies("fftfreq"),
    _frequencies("rfftfreq"),
    _power_of_two(
        "fft_1d_c2c_pow2",
        lambda x, n, transform: transform(x.reshape(-1, n), axes=1).ravel(),
        lambda n: (3 * n,),
    ),
    _power_of_two(
        "fft_2d_c2c_pow2", lambda x, n, transform: transform(x.reshape(n, n)), lambda n: (n, n)
    ),
    Operation(
        "fft.plan",
        lambda x, kind, **options: _scipy(kind)(x, **options),
        ("float32", "float64"),
        [Sample((3, 6, 12), "fft"), Sample((3, 6, 12), "rfftn", axes=(1, 2), norm="ortho")],
        [Mistake(Sample((6, 12), "fft", axis=2), IndexError, "2 dimensions")],
        _shapes_and_axes().map(lambda drawn: Sample(drawn[0], "fftn", axes=drawn[1])),
        routine=False,
        through=lambda plan, x, kind, out=None, **options: plan(x, kind, **options)(x, out=out),
    ),
    *elsewhere("fft/test_helpers.py", "fft.next_fast_len", "fft.prev_fast_len"),
    *elsewhere("fft/test_helpers.py", "fft.get_workers", "fft.set_workers"),
    *elsewhere("fft/test_gpu_block_fft.py", "fft.block_fft"),
]
