"""NumPy's products of arrays."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.drawing import axes, bad_axis, samples, shapes
from tests.operations.records import Array, Mistake, Sample, like_numpy

_DTYPES = ("float32", "complex128", "float16", "uint8", "bool")
_UNEQUAL = Mistake(Sample((3, 6), (5,)), ValueError, "6.* 5")


def _product(name, *parts, terms=lambda a, *others, **options: max((0, *np.shape(a))), **traits):
    return like_numpy(name, _DTYPES, *parts, exact=False, terms=terms, **traits)


RECORDS = [
    _product(
        "dot",
        [
            Sample((3, 6), (6, 5)),
            Sample((3, 6), (6,)),
            Sample((6,), (6, 5)),
            Sample((300,), (300,)),
            Sample((3, 2, 6), (4, 6, 5)),
            Sample((3, 0), (0, 5)),
            Sample((3, 6), Array((6,), "int32")),
            Sample((3, 6), 2),
            Sample((), (3, 6)),
        ],
        [_UNEQUAL],
        samples(lambda draw, x: Sample(x, (*draw(shapes(0, 1)), x[-1], *draw(shapes(1, 1)))), 1),
    ),
    _product(
        "inner",
        [Sample((3, 6), (5, 6)), Sample((3, 2, 6), (6,)), Sample((3, 6), ())],
        [_UNEQUAL],
        samples(lambda draw, x: Sample(x, (*draw(shapes(0, 2)), x[-1])), 1),
    ),
    _product(
        "vecdot",
        [Sample((3, 4, 6), (6,)), Sample((3, 1, 6), (3, 5, 1), axis=0), Sample((300,), (300,))],
        [
            _UNEQUAL,
            Mistake(Sample((3, 6), (1,)), ValueError, "6.* 1"),
            bad_axis((3, 6), (3, 6), axis=2),
        ],
        samples(lambda draw, x: Sample(x, x, axis=draw(axes(x))), 1),
    ),
    _product(
        "vdot",
        [Sample((3, 6), (6, 3)), Sample((300,), (300,)), Sample((), ())],
        [Mistake(Sample((6,), (5,)), ValueError, "6.* 5")],
        shapes().map(lambda x: Sample(x, x[::-1])),
        terms=lambda a, b: a.size,
    ),
    _product(
        "outer",
        [Sample((3,), (6,)), Sample((3, 2), (2, 4)), Sample((), (6,))],
        [],
        st.builds(Sample, shapes(0, 2), shapes(0, 2)),
        terms=lambda a, b: 0,
    ),
    _product(
        "trace",
        [Sample((3, 4, 6), 0, 1, 2), Sample((4, 6), 1), Sample((4, 6), offset=-5)],
        [bad_axis((4, 6), 0, 0, 2), Mistake(Sample((6,)), ValueError, "out of bounds")],
        st.builds(Sample, shapes(2), st.integers(-3, 3)),
    ),
]
