"""BLAS levels 1 to 3. Each has tests of its own too, so only `trsm` is in the default run."""

import numpy as np
from hypothesis import strategies as st

from tests.blas import level_models as models
from tests.operations.records import Array, Mistake, Operation, Sample

DTYPES = ("float32", "complex128", "float64", "complex64")
_COMPLEX_FIRST = ("complex64", "float64", "complex128", "float32")

_SIZES = st.sampled_from([1, 2, 5, 12, 40])
_BATCHES = st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)])
_OPTIONS = {
    "alpha": st.sampled_from([1, -0.5, 0]),
    "beta": st.sampled_from([0, 1, 0.25]),
    "lower": st.booleans(),
    "unit_diagonal": st.booleans(),
    "conjugate": st.booleans(),
}


def _solvable(shape):
    return Array(shape, domain=models.well_conditioned, broadcasts=False)


def _upper(shape):
    """Such a `c` gives one result, whether or not it is `out` and keeps its other triangle."""
    return Array(shape, domain=np.triu, broadcasts=False)


@st.composite
def _draws(draw, axes, options, first=Array):
    """`axes` has a letter for each of the last axes of each array. Their batches differ."""
    sizes = {letter: draw(_SIZES) for letter in sorted(set(axes) - {" "})}
    shapes = [(*draw(_BATCHES), *map(sizes.get, letters)) for letters in axes.split()]
    options = {name: draw(_OPTIONS[name]) for name in options.split()}
    if options.get("beta") == 0:
        shapes.pop()
    return Sample(first(shapes[0]), *shapes[1:], **options)


def _record(name, samples, mistakes, draws, dtypes=DTYPES, routine=False, **traits):
    def terms(first, *_, **__):
        return max(first.shape[-2:])

    reference = getattr(models, name)
    return Operation(
        f"blas.{name}", reference, dtypes, samples, mistakes, draws,
        terms=terms, routine=routine, **traits,
    )  # fmt: skip


def _refused(message, *arguments, **options):
    return Mistake(Sample(*arguments, **options), ValueError, message, only_ours=True)


def _unfit(*arguments, **options):
    return Mistake(Sample(*arguments, **options), ValueError, "the shapes must be")


V, W, SQUARE, WIDE, TALL = (3, 12), (3, 7), (3, 12, 12), (3, 12, 7), (3, 7, 12)
_LONG, _LARGE = (3, 40), (3, 40, 40)
_SCALAR = _refused(r"x has shape \(\); the shapes must be x \(\.\.\., n\)", ())
_LENGTHS = [_unfit(V, W), Mistake(Sample(V, (2, 12)), ValueError, "broadcast")]
_ON_VECTOR = [_unfit(WIDE, W), _unfit(SQUARE, W), _refused("lower must be", SQUARE, V, lower="U")]
_ON_MATRIX = [_unfit(WIDE, TALL), _unfit(SQUARE, TALL), _refused("side must", SQUARE, WIDE, side=2)]
_NO_C = Mistake(Sample(WIDE, beta=2), ValueError, "there is no c")
_TRIANGLE = "lower unit_diagonal"


def _measure(name, **traits):
    samples = [Sample((3, 6, 12)), Sample((3000,))]
    return _record(name, samples, [_SCALAR], _draws("n", ""), **traits)


def _dot(name, dtypes):
    samples = [Sample(V, V), Sample((3000,), (3000,)), Sample((3, 1, 12), (2, 12))]
    return _record(name, samples, _LENGTHS, _draws("n n", ""), dtypes)


def _symv(name, dtypes, routine=False):
    samples = [
        Sample(_LARGE, _LONG, _LONG, alpha=0.5, beta=-2.0),
        Sample(SQUARE, V, lower=True),
        Sample((40, 40), (5, 40), lower=True),
    ]
    return _record(name, samples, _ON_VECTOR, _draws("nn n n", "alpha beta lower"), dtypes, routine)


def _symm(name, dtypes):
    samples = [
        Sample(SQUARE, WIDE, WIDE, alpha=0.5, beta=-2.0),
        Sample(SQUARE, TALL, side="right", lower=True),
        Sample((40, 40), (2, 40), side="right"),
    ]
    return _record(name, samples, _ON_MATRIX, _draws("mm mn mn", "alpha beta lower"), dtypes)


def _rank_k(name, trans, wrong, dtypes, *mistakes):
    samples = [
        Sample(WIDE, _upper(SQUARE), alpha=0.5, beta=-2.0),
        Sample(WIDE, lower=True, trans=trans),
    ]
    refused = Mistake(Sample(WIDE, trans=wrong), ValueError, "trans is", "complex64", True)
    mistakes = [_unfit(TALL, SQUARE, beta=1), _NO_C, refused, *mistakes]
    return _record(name, samples, mistakes, _draws("nk nn", "alpha beta lower"), dtypes)


def _triangular_vector(name, **traits):
    samples = [
        Sample(_solvable(_LARGE), _LONG),
        Sample(_solvable(SQUARE), V, lower=True, trans="C", unit_diagonal=True),
        Sample(_solvable((12, 12)), (2, 5, 12), lower=True),
    ]
    return _record(name, samples, _ON_VECTOR, _draws("nn n", _TRIANGLE, _solvable), **traits)


def _triangular_matrix(name, **traits):
    samples = [
        Sample(_solvable(SQUARE), WIDE),
        Sample(_solvable((12, 12)), TALL, side="right", lower=True, trans="C", alpha=-0.5),
    ]
    draws = _draws("mm mn", f"alpha {_TRIANGLE}", _solvable)
    return _record(name, samples, _ON_MATRIX, draws, **traits)


_SWAPPED = Array(V, written=True)
RECORDS = [
    _record("axpy", [Sample(V, V, alpha=0.5), Sample((12,), V)], _LENGTHS, _draws("n n", "alpha")),
    _record(
        "scal", [Sample(V, alpha=0.5)], [_refused("x has shape", (), alpha=2)], _draws("n", "alpha")
    ),
    _record("copy", [Sample(V)], [], _draws("n", ""), exact=True),
    _record(
        "swap",
        [Sample(_SWAPPED, _SWAPPED)],
        [Mistake(Sample(V, W), ValueError, "they must be equal")],
        _SIZES.map(lambda n: Sample(*[Array((2, n), written=True)] * 2)),
        exact=True,
    ),
    _record(
        "rot",
        [Sample(V, V, c=0.6, s=0.8), Sample(V, (12,), c=0.6, s=0.8j)],
        [_unfit(V, W, c=1, s=0)],
        _SIZES.map(lambda n: Sample((2, n), (n,), c=0.6, s=-0.8)),
    ),
    _dot("dot", DTYPES),
    _dot("dotc", _COMPLEX_FIRST),
    _measure("nrm2"),
    _measure("asum"),
    _measure("iamax", exact=True),
    _record(
        "gemv",
        [Sample(WIDE, W, V, alpha=0.5, beta=-2.0), Sample(WIDE, (12,), trans="C")],
        [_unfit(WIDE, V), _refused("trans must be", WIDE, W, trans="H")],
        _draws("mn n m", "alpha beta"),
    ),
    _record(
        "ger",
        [Sample(V, W, WIDE, alpha=0.5), Sample(V, (7,), conjugate=True)],
        [_unfit(V, W, TALL)],
        _draws("m n mn", "alpha conjugate"),
    ),
    _symv("symv", DTYPES),
    _symv("hemv", _COMPLEX_FIRST),
    _record(
        "syr",
        [Sample(V, _upper(SQUARE), alpha=0.5), Sample(V, lower=True)],
        [_unfit(W, SQUARE)],
        _draws("n nn", "alpha lower"),
    ),
    _triangular_vector("trmv"),
    _triangular_vector("trsv", hides_non_finite=True),
    _symm("symm", DTYPES),
    _symm("hemm", _COMPLEX_FIRST),
    _rank_k("syrk", "T", "C", DTYPES),
    _rank_k(
        "herk",
        "C",
        "T",
        _COMPLEX_FIRST,
        Mistake(Sample(WIDE, alpha=1j), TypeError, "alpha is complex", only_ours=True),
    ),
    _record(
        "syr2k",
        [
            Sample(WIDE, WIDE, _upper(SQUARE), alpha=0.5, beta=-2.0),
            Sample(WIDE, (12, 7), lower=True, trans="T"),
        ],
        [_unfit(WIDE, TALL)],
        _draws("nk nk nn", "alpha beta lower"),
    ),
    _triangular_matrix("trmm"),
    _triangular_matrix("trsm", hides_non_finite=True, routine=True),
]
