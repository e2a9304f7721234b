"""Matrix products."""

import numpy as np
import scipy.special
from hypothesis import strategies as st

from tests.operations.drawing import samples, shapes
from tests.operations.records import Array, Mistake, Operation, Sample, like_numpy

_DTYPES = ("float32", "complex128", "float16", "uint8", "bool")
_FLOATS = ("float32", "complex128", "float16", "float64", "complex64")
_UNEQUAL = Mistake(Sample((3, 6), (5, 4)), ValueError, "sizes to sum over, 6 and 5")
_UNEVEN = Mistake(Sample((2, 3, 6), (4, 6, 6)), ValueError, "batch axes must broadcast")
_ACTIVATIONS = {
    None: np.asarray,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "silu": lambda x: x * scipy.special.expit(x),
}


def gemm(a, b, c=None, *, alpha=1, beta=0, bias=0, epilogue=None):
    total = alpha * np.matmul(a, b) + (beta * c if beta else 0) + bias
    return np.asarray(_ACTIVATIONS.get(epilogue, epilogue)(total)).astype(total.dtype)


def grouped_gemm(a, b, bias=None, **options):
    triples = zip(a, b, bias or [0] * len(a), strict=True)
    return [gemm(x, y, bias=z, **options) for x, y, z in triples]


def _depth(*arguments, **options):
    """No sum is longer than the largest matrix."""
    arrays = [x for each in arguments for x in (each if type(each) is list else [each])]
    return max(np.prod(np.shape(x)[-2:]) for x in arrays)


@st.composite
def _matrices(draw):
    batch, (m, k, n) = draw(shapes(0, 2)), draw(shapes(3, 3))
    other = draw(st.sampled_from([batch, batch[1:], (1,) * len(batch)]))
    return Sample((*batch, m, k), (*other, k, n))


def _arrays(*sizes):
    return list(map(Array, sizes))


def _product(name, *parts, routine=False):
    return like_numpy(name, _DTYPES, *parts, exact=False, terms=_depth, routine=routine)


RECORDS = [
    Operation(
        "blas.gemm",
        gemm,
        _FLOATS,
        [
            Sample((3, 6), (6, 5), (3, 5), alpha=0.5, beta=-2.0, bias=Array((5,))),
            Sample((3, 6), (6, 5)),
            Sample((2, 3, 6), (6, 5), (3, 1), beta=1),
            Sample((3, 6), (6,), bias=Array((3,))),
            Sample((3, 0), (0, 5), (3, 5), beta=2),
            Sample((3, 6), (6, 5), epilogue=lambda x: x * x + 1),
        ],
        [
            _UNEQUAL,
            Mistake(Sample((3, 6), (6, 5), (3, 4), beta=1), ValueError, r"c has shape \(3, 4\)"),
            Mistake(Sample((3, 6), (6, 5), bias=Array((3,))), ValueError, r"broadcast to \(3, 5\)"),
            Mistake(Sample((3, 6), (6, 5), beta=1), ValueError, "there is no c", only_ours=True),
            Mistake(Sample((3, 6), (6, 5), epilogue=3), TypeError, "epilogue must be"),
        ],
        _matrices(),
        terms=_depth,
    ),
    Operation(
        "blas.grouped_gemm",
        grouped_gemm,
        _FLOATS,
        [
            Sample(_arrays((3, 6), (7, 2)), _arrays((6, 5), (2, 4))),
            Sample(_arrays((3, 6)), _arrays((6, 5)), alpha=2.0),
            Sample(_arrays((0, 6), (3, 0), (2, 3, 6)), _arrays((6, 5), (0, 5), (6,))),
            Sample(_arrays((3, 6), (7, 2)), _arrays((6, 5), (2, 4)), bias=_arrays((5,), (4,))),
        ],
        [
            Mistake(Sample(_arrays((3, 6), (7, 2)), _arrays((6, 5))), ValueError, "b has 1 arrays"),
            Mistake(Sample(_arrays((3, 6), (7, 2)), _arrays((6,), (6,))), ValueError, "product 1"),
            Mistake(Sample((3, 6), (6, 5)), TypeError, "a must be a list", only_ours=True),
        ],
        st.lists(shapes(3, 3), min_size=1, max_size=3).map(
            lambda sizes: Sample([Array(x[:2]) for x in sizes], [Array(x[1:]) for x in sizes])
        ),
        terms=_depth,
        routine=False,
    ),
    _product(
        "matmul",
        [
            Sample((3, 4, 6), (3, 6, 5)),
            Sample((3, 6), (6, 5)),
            Sample((6,), (2, 6, 5)),
            Sample((2, 3, 6), (6,)),
            Sample((6,), (6,)),
            Sample((2, 1, 3, 6), (4, 6, 5)),
            Sample((3, 0), (0, 5)),
        ],
        [_UNEQUAL, _UNEVEN, Mistake(Sample((3, 6), 2.0), ValueError, "b has 0 dimensions")],
        _matrices(),
        routine=True,
    ),
    _product(
        "matvec",
        [Sample((3, 4, 6), (3, 6)), Sample((4, 6), (2, 3, 6))],
        [
            Mistake(Sample((3, 6), (5,)), ValueError, "sizes to sum over, 6 and 5"),
            Mistake(Sample((6,), (6,)), ValueError, "a has 1 dimensions"),
        ],
        samples(lambda draw, x: Sample(x, (*x[:-2], x[-1])), 2),
    ),
    _product(
        "vecmat",
        [Sample((3, 6), (3, 6, 4)), Sample((2, 3, 6), (6, 4))],
        [_UNEQUAL, Mistake(Sample((6,), (6,)), ValueError, "b has 1 dimensions")],
        samples(lambda draw, x: Sample(x[:-1], x), 2),
    ),
    _product(
        "tensordot",
        [
            Sample((3, 4, 6), (4, 6, 5)),
            Sample((3, 4, 6), (6, 2, 4), axes=([1, -1], [2, 0])),
            Sample((3, 4, 6), (2, 4, 5), axes=(1, 1)),
            Sample((3, 4), (2,), axes=0),
            Sample((), (2,), axes=0),
        ],
        [
            Mistake(Sample((3, 4, 6), (6, 4, 5)), ValueError, r"\[4, 6\] and \[6, 4\]"),
            Mistake(Sample((3, 6), (6, 5), axes=([0, 1], [0])), ValueError, "as many axes"),
            Mistake(Sample((3, 6), (6, 5), axes=(2, 0)), IndexError, "axis 2 is out of bounds"),
        ],
        samples(lambda draw, x: Sample(x, (*x[1:], *draw(shapes(0, 1))), axes=len(x) - 1), 1),
    ),
    _product(
        "einsum",
        [
            Sample("bij,bkj->bik", (3, 4, 6), (3, 5, 6)),
            Sample("...ij,jk", (2, 3, 6), (6, 5)),
            Sample("ijk,kjl->li", (3, 4, 6), (6, 4, 5)),
            Sample("ij,ij->ji", (3, 6), (3, 1)),
            Sample("ii,ij", (3, 3), (3, 5)),
            Sample("ij,jk,kl->il", (3, 6), (6, 5), (5, 2)),
            Sample("iij->j", (3, 3, 5)),
        ],
        [
            Mistake(Sample("ij,jk", (3, 6), (5, 4)), ValueError, r"shape \(5, 4\) of operand 1"),
            Mistake(Sample("ij,jk", (3, 6)), ValueError, "2 operand"),
            Mistake(Sample("ij,jk->il", (3, 6), (6, 4)), ValueError, "must name axes"),
            Mistake(Sample("...j,j->", (3, 6), (6,)), ValueError, "must name axes"),
            Mistake(Sample("i1", (3, 6)), ValueError, "must be letters"),
        ],
        _matrices().map(lambda x: Sample("...ik,...kj->j...i", *x.arrays)),
    ),
]
