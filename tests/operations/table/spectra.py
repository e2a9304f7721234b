"""Eigenvalues, singular values, norms, and the products of `fn.linalg`."""

from itertools import pairwise

import numpy as np
from hypothesis import strategies as st
from numpy.linalg import LinAlgError

import ferrum_numba as fn
from tests.operations.drawing import axes, bad_axis, samples
from tests.operations.records import Array, Mistake, Operation, Sample

INEXACT = ("float64", "complex64", "float32", "complex128")
ORDERS = (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
sides, batches = st.integers(1, 5), st.sampled_from([(), (2,), (2, 3)])


def _separated(noise):
    """Well conditioned, and with values so far apart that the vectors are too."""
    rows, columns = noise.shape[-2:]
    return noise / 16 + np.eye(rows, columns) * (2 + np.arange(columns))


def matrices(*shape):
    return Array(shape, domain=_separated, broadcasts=False)


def drawn_matrices(square=False, **options):
    def sample(batch, rows, columns, **chosen):
        return Sample(matrices(*batch, rows, rows if square else columns), **chosen)

    return st.builds(sample, batches, sides, sides, **options)


def _moduli(absolute):
    """A vector's phase is arbitrary."""

    def through(function, *arguments, **options):
        result = function(*arguments, **options)
        return type(result)(*map(absolute, result)) if isinstance(result, tuple) else result

    return through


def _rotations(a, *others, **options):
    """An element passes through a few rotations for each value, and its error through them all."""
    return 16 * max(np.shape(a)[-2:], default=1) ** 2


def record(name, dtypes, calls, mistakes, draws, **traits):
    traits = {"routine": False, "reference": getattr(np.linalg, name), **traits}
    reference = traits.pop("reference")
    return Operation(f"linalg.{name}", reference, dtypes, calls, mistakes, draws, **traits)


def spectral(name, calls, mistakes, draws, **traits):
    """These raise for a matrix that is not finite, which tests/linalg checks."""
    mistakes = [Mistake(Sample((3, 3)), TypeError, "float16 is unsupported", "float16"), *mistakes]
    traits = {"terms": _rotations, "hides_non_finite": True, **traits}
    return record(name, INEXACT, calls, mistakes, draws, **traits)


def with_vectors(name, *arguments):
    def reference(*given, **options):
        return _moduli(np.abs)(getattr(np.linalg, name), *given, **options)

    return spectral(name, *arguments, reference=reference, through=_moduli(fn.abs))


VECTOR = Mistake(Sample((3,)), LinAlgError, "at least two-dimensional")
NOT_HERMITIAN = [
    VECTOR,
    Mistake(Sample((3, 4)), LinAlgError, "must be square"),
    Mistake(Sample((3, 3), "X"), ValueError, "UPLO argument must be 'L' or 'U'"),
]
HERMITIAN = [
    Sample(matrices(3, 4, 4)),
    Sample(matrices(5, 5), UPLO="U"),
    Sample((2, 0, 0)),
    Sample(Array((3, 3), "int32")),
]
HERMITIAN_DRAWS = drawn_matrices(True, UPLO=st.sampled_from("LUlu"))
RECTANGLES = [Sample(matrices(3, 5, 4)), Sample(matrices(2, 6)), Sample((2, 0, 3))]
BOTH_SET = "can't be both set"


def _lstsq(a, b, rcond=None):
    """NumPy's, over a batch."""
    if np.ndim(a) < 3:
        return np.linalg.lstsq(a, b, rcond)
    return tuple(map(np.stack, zip(*(np.linalg.lstsq(each, b, rcond) for each in a), strict=True)))


def _norm_sample(draw, shape):
    axis, order = draw(axes(shape)), draw(st.sampled_from([None, 0, 1, 2, 3, -1.5, np.inf]))
    return Sample(shape, ord=order, axis=axis, keepdims=draw(st.booleans()))


VECTOR_NORMS = samples(_norm_sample, 1, least_size=1)
BAD_ORDER = Mistake(Sample((3, 3), ord=3), ValueError, "Invalid norm order for matrices")
PRODUCTS = ("float64", "complex64", "int32")
OFFSETS = samples(lambda draw, shape: Sample(shape, offset=draw(st.integers(-3, 3))), 2)
FEW_AXES = Mistake(Sample((3,)), ValueError, "dimension|axis|axes")

RECORDS = [
    with_vectors("eigh", HERMITIAN, NOT_HERMITIAN, HERMITIAN_DRAWS),
    spectral("eigvalsh", HERMITIAN, NOT_HERMITIAN, HERMITIAN_DRAWS),
    with_vectors(
        "svd",
        [
            Sample(matrices(3, 5, 4), False),
            Sample(matrices(3, 4)),
            Sample(matrices(4, 4), hermitian=True),
            Sample(matrices(2, 6), compute_uv=False),
            Sample((2, 3, 0)),
        ],
        [VECTOR, Mistake(Sample((3, 4), hermitian=True), LinAlgError, "must be square")],
        drawn_matrices(full_matrices=st.just(False)),
    ),
    spectral("svdvals", RECTANGLES, [VECTOR], drawn_matrices()),
    spectral(
        "pinv",
        [
            *RECTANGLES,
            Sample(matrices(4, 4), 0.5, True),
            Sample(
                matrices(2, 4, 4), rtol=Array((2,), "float64", lambda x: [0.1, 0.7], False, False)
            ),
        ],
        [VECTOR, Mistake(Sample((3, 3), 0.1, rtol=0.1), ValueError, BOTH_SET)],
        drawn_matrices(rtol=st.none()),
    ),
    spectral(
        "matrix_rank",
        [
            *RECTANGLES,
            Sample(matrices(2, 4, 4), 3.5),
            Sample(matrices(4, 4), rtol=0.5),
            Sample((3,)),
        ],
        [Mistake(Sample((3, 3), 0.1, rtol=0.1), ValueError, BOTH_SET)],
        drawn_matrices(),
    ),
    spectral(
        "cond",
        [Sample(matrices(3, 5, 4)), *(Sample(matrices(2, 4, 4), p) for p in (-2, "fro", "nuc", 1))],
        [
            VECTOR,
            Mistake(Sample((3, 0)), LinAlgError, "not defined on empty arrays"),
            Mistake(Sample((3, 4), 1), LinAlgError, "must be square"),
        ],
        drawn_matrices(True, p=st.sampled_from(ORDERS)),
    ),
    record(
        "lstsq",
        INEXACT,
        [
            Sample(matrices(6, 3), (6, 2)),
            Sample(matrices(3, 5), (3,)),
            Sample(matrices(2, 6, 3), (6,)),
            Sample(matrices(6, 3), (6,), 0.6),
            Sample((3, 0), (3, 2)),
        ],
        [
            Mistake(Sample((3,), (3,)), LinAlgError, "two-dimensional"),
            Mistake(Sample((4, 3), (3,)), LinAlgError, "Incompatible dimensions"),
        ],
        st.builds(lambda m, n, k: Sample(matrices(m, n), (m, k)), sides, sides, sides),
        reference=_lstsq,
        terms=_rotations,
        hides_non_finite=True,
    ),
    record(
        "norm",
        (*INEXACT, "int32"),
        [
            Sample((3, 7), axis=1),
            Sample((2, 3, 4), keepdims=True),
            Sample((2, 3, 4), -1, 2),
            Sample((3, 4), np.inf),
            Sample((3, 4), 2),
            Sample((0, 4), 1),
        ],
        [
            BAD_ORDER,
            bad_axis((3, 3), axis=2),
            Mistake(Sample((3,), "fro"), ValueError, "Invalid norm order 'fro' for vectors"),
            Mistake(Sample((2, 2, 2), 1), ValueError, "Improper number of dimensions"),
            Mistake(Sample((2, 2), axis=(0, -2)), ValueError, "Duplicate axes"),
            Mistake(Sample((2, 2), axis=[0, 1]), TypeError, "'axis' must be None"),
        ],
        VECTOR_NORMS,
    ),
    record(
        "vector_norm",
        ("float32", "complex128", "int32", "float16"),
        [Sample((3, 7), axis=1), Sample((2, 3, 4), axis=(0, 2), keepdims=True)],
        [bad_axis((3, 3), axis=2)],
        VECTOR_NORMS,
    ),
    record(
        "matrix_norm",
        INEXACT,
        [Sample((3, 4, 5)), *(Sample(matrices(3, 4), ord=p, keepdims=True) for p in ("nuc", -2))],
        [BAD_ORDER, Mistake(Sample((3,)), np.exceptions.AxisError, "out of bounds")],
        drawn_matrices(ord=st.sampled_from(ORDERS)),
        terms=_rotations,
    ),
    record(
        "cross",
        PRODUCTS,
        [Sample((5, 3), (5, 3)), Sample((3, 1, 2), (3, 4, 1), axis=0), Sample((3,), (2, 3))],
        [
            Mistake(Sample((4, 2), (4, 2)), ValueError, "3-dimensional vectors"),
            Mistake(Sample((4, 3), (5, 3)), ValueError, "must broadcast"),
            Mistake(Sample((3,), (3,)), TypeError, "boolean", "bool"),
        ],
        samples(lambda draw, shape: Sample((*shape, 3), (*shape[1:], 3))),
        routine=True,
    ),
    record("diagonal", PRODUCTS, [Sample((2, 3, 4), offset=1)], [FEW_AXES], OFFSETS, exact=True),
    record("trace", PRODUCTS, [Sample((2, 3, 4)), Sample((3, 4), offset=1)], [FEW_AXES], OFFSETS),
    record(
        "matrix_transpose",
        PRODUCTS,
        [Sample((2, 3, 4))],
        [FEW_AXES],
        samples(lambda draw, shape: Sample(shape), 2),
        exact=True,
    ),
    record(
        "outer",
        PRODUCTS,
        [Sample((3,), (4,))],
        [Mistake(Sample((3, 2), (3,)), ValueError, "one-dimensional")],
        st.builds(lambda m, n: Sample((m,), (n,)), sides, sides),
    ),
    record(
        "matmul",
        PRODUCTS,
        [Sample((3, 4), (4, 5))],
        [Mistake(Sample((3, 4), (3, 4)), ValueError, "shape")],
        st.builds(lambda m, k, n: Sample((m, k), (k, n)), sides, sides, sides),
    ),
    record(
        "tensordot",
        PRODUCTS,
        [Sample((3, 4), (4, 5), axes=1)],
        [Mistake(Sample((3, 4), (4, 3)), ValueError, "shape")],
        st.builds(lambda m, k, n: Sample((m, k), (k, n), axes=1), sides, sides, sides),
    ),
    record(
        "vecdot",
        PRODUCTS,
        [Sample((3, 4), (3, 4))],
        [Mistake(Sample((3, 4), (3, 5)), ValueError, "shape")],
        samples(lambda draw, shape: Sample(shape, shape, axis=draw(axes(shape))), 1),
    ),
    record(
        "multi_dot",
        PRODUCTS,
        [
            Sample([Array(shape) for shape in shapes])
            for shapes in (
                [(3, 6), (6, 2), (2, 5), (5, 4)],
                [(6,), (6, 2), (2,)],
                [(3, 6), (6, 2), (2,)],
                [(3, 6), (6, 2)],
            )
        ],
        [
            Mistake(Sample([Array((3, 3))]), ValueError, "at least two arrays"),
            Mistake(Sample([Array((3, 3)), Array((3,)), Array((3, 3))]), LinAlgError, "two-dim"),
        ],
        st.lists(sides, min_size=3, max_size=6).map(
            lambda sizes: Sample([Array(shape) for shape in pairwise(sizes)])
        ),
        terms=lambda arrays: sum(x.shape[0] for x in map(np.asarray, arrays)),
    ),
]
