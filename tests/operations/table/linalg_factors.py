"""LU, Cholesky and QR. Their backward errors have tests of their own."""

import math

import numpy as np
import scipy.linalg
from hypothesis import strategies as st
from numpy.linalg import LinAlgError

from tests.blas.level_models import well_conditioned
from tests.linalg.factor_models import needs_pivots, positive_definite
from tests.operations.records import Array, Mistake, Operation, Sample, elsewhere

DTYPES = ("float32", "complex128", "float64", "complex64")
SQUARES, COLUMNS = (3, 6, 6), (3, 6, 2)

_SIZES = st.sampled_from([1, 2, 6, 13])
_SIXES = st.sampled_from([(6,), (2, 3), (3, 1, 2)])
_BATCHES = st.sampled_from([(), (1,), (9,), (2, 3)])


def _matrix(shape, domain=needs_pivots):
    return Array(shape, domain=domain, broadcasts=False)


def _triangle(shape):
    return _matrix(shape, well_conditioned)


def _definite(shape):
    return _matrix(shape, positive_definite)


def _oblong(shape):
    def dominant(values):
        return values / 8 + 2 * np.eye(*values.shape[-2:])

    return _matrix(shape, dominant)


def _tensor(rows, columns):
    def invertible(values):
        n = math.isqrt(values.size)
        return needs_pivots(values.reshape(n, n)).reshape(values.shape) if n else values

    return _matrix((*rows, *columns), invertible)


def _factors(shape):
    """Any triangles will do, and pivots that name a later row."""

    def later(values):
        rows = np.arange(values.shape[-1])
        return rows + values % (values.shape[-1] - rows)

    return _triangle(shape), Array(shape[:-1], "int32", later, broadcasts=False)


@st.composite
def _draws(draw, first, has_b=False, **options):
    n, batch = draw(_SIZES), draw(_BATCHES)
    b = draw(st.sampled_from([(n,), (*batch, n, 3), (n, 40)])) if has_b else None
    chosen = {name: draw(st.sampled_from(values)) for name, values in options.items()}
    return Sample(first((*batch, n, n)), *[b] * has_b, **chosen)


def _not_square(*others, exception=LinAlgError):
    return Mistake(Sample((3, 4), *others), exception, "must be square")


def _record(name, samples, mistakes, draws, reference=None, **traits):
    model = getattr(np.linalg, name, None) or getattr(scipy.linalg, name)
    traits = {"routine": False, "hides_non_finite": True, **traits}
    return Operation(
        f"linalg.{name}", reference or model, DTYPES, samples, mistakes, draws, **traits
    )


def _rows(a, *others, **options):
    return np.shape(a[0] if isinstance(a, tuple) else a)[-2]


def _of_one_matrix(name, first=_matrix, *more, **options):
    samples = [Sample(first(SQUARES)), Sample(first((70, 70))), *more]
    mistakes = [
        _not_square(),
        Mistake(Sample((3,)), LinAlgError, "at least two-dimensional"),
        Mistake(Sample((2, 2)), TypeError, "float16 is unsupported", "float16"),
    ]
    return _record(
        name, samples, mistakes, _draws(first, **options), terms=lambda a, **_: 4 * _rows(a)
    )


def _batched(model):
    """SciPy refuses an empty batch, which gives empty results here as it does in NumPy."""

    def reference(first, *others, **options):
        a = first[0] if isinstance(first, tuple) else first
        if a.ndim < 3 or len(a):
            result = model(first, *others, **options)
            return result if others else tuple(result)  # a batch's factors come in a list
        if others:
            return np.linalg.solve(a, *others)
        return a.copy(), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)

    return reference


def _scipy(name, samples, mistakes, draws):
    reference = _batched(getattr(scipy.linalg, name))
    return _record(name, samples, mistakes, draws, reference, terms=_rows)


def _with_flag(lower):
    return lambda shape: (_triangle(shape), lower)


RECORDS = [
    *elsewhere("linalg/test_factors.py", "linalg.LinAlgError"),
    _record(
        "solve",
        [
            Sample(_matrix(SQUARES), COLUMNS),
            Sample(_matrix((2, 1, 6, 6)), COLUMNS),
            Sample(_matrix(SQUARES), (6,)),
        ],
        [
            _not_square((3,)),
            Mistake(Sample(SQUARES, (3, 6)), ValueError, r"b must be \(6,\) or"),
            Mistake(Sample(SQUARES, (2, 6, 1)), ValueError, "must broadcast"),
        ],
        _draws(_matrix, has_b=True),
        routine=True,
    ),
    _of_one_matrix("inv"),
    _record(
        "tensorsolve",
        [
            Sample(_tensor((2, 3), (3, 2)), (2, 3)),
            Sample(_tensor((6,), (2, 3)), (2, 3), axes=(0,)),
        ],
        [Mistake(Sample((2, 3, 4), (2, 3)), LinAlgError, "must be square")],
        st.builds(lambda rows, columns: Sample(_tensor(rows, columns), rows), _SIXES, _SIXES),
        terms=lambda *_, **__: 24,
    ),
    _record(
        "tensorinv",
        [Sample(_tensor((2, 3), (3, 2))), Sample(_tensor((6,), (2, 3)), 1)],
        [
            Mistake(Sample((2, 3, 4)), LinAlgError, "must be square"),
            Mistake(Sample((3, 3), 0), ValueError, "Invalid ind argument"),
        ],
        st.builds(lambda rows, columns: Sample(_tensor(rows, columns), len(rows)), _SIXES, _SIXES),
        terms=lambda *_, **__: 24,
    ),
    _of_one_matrix("det"),
    _of_one_matrix("slogdet"),
    _of_one_matrix(
        "cholesky", _definite, Sample(_definite(SQUARES), upper=True), upper=[False, True]
    ),
    _record(
        "qr",
        [
            Sample(_oblong((3, 7, 4))),
            *(
                Sample(_oblong(shape), mode)
                for shape in ((3, 7, 4), (4, 7), (40, 18))
                for mode in ("complete", "r", "raw")
            ),
        ],
        [
            Mistake(Sample((3,)), LinAlgError, "at least two-dimensional"),
            Mistake(Sample((3, 3), "thin"), ValueError, "Unrecognized mode 'thin'"),
        ],
        _draws(_oblong, mode=["reduced", "complete", "r", "raw"]),
    ),
    _record(
        "matrix_power",
        [Sample(_matrix(SQUARES), n) for n in (5, 0, 2, -1, -3)],
        [_not_square(2), Mistake(Sample((2, 2), 1.5), TypeError, "must be an integer")],
        _draws(_matrix, n=[0, 2, 3, -2]),
        terms=lambda a, n: abs(n) * _rows(a),
    ),
    _scipy(
        "lu_factor",
        [Sample(_matrix(SQUARES)), Sample(_oblong((7, 4))), Sample(_oblong((2, 4, 7)))],
        [Mistake(Sample((3,)), ValueError, "at least two-dimensional", only_ours=True)],
        _draws(_matrix),
    ),
    _scipy(
        "lu_solve",
        [
            Sample(_factors(SQUARES), COLUMNS),
            *(Sample(_factors((6, 6)), b, trans=t) for b in ((6,), (2, 6, 40)) for t in (0, 1, 2)),
        ],
        [
            Mistake(Sample(_factors((6, 6)), (5,)), ValueError, "incompatible"),
            Mistake(
                Sample((Array((3, 3)), Array((3,))), (3,)), TypeError, "integers", only_ours=True
            ),
        ],
        _draws(_factors, has_b=True, trans=[0, 1, 2]),
    ),
    _scipy(
        "cho_solve",
        [Sample(_with_flag(True)(SQUARES), COLUMNS), Sample(_with_flag(False)((6, 6)), (6,))],
        [Mistake(Sample((Array((3, 4)), True), (3,)), ValueError, "must be square")],
        _draws(_with_flag(False), has_b=True),
    ),
    _scipy(
        "solve_triangular",
        [
            Sample(_triangle(SQUARES), COLUMNS),
            Sample(_triangle((6, 6)), (6,), "C", lower=True, unit_diagonal=True),
        ],
        [_not_square((3,), exception=ValueError)],
        _draws(_triangle, has_b=True, trans=[0, 1, 2], lower=[False, True]),
    ),
]
