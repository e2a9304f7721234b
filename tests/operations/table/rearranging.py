"""Functions that copy elements into a new arrangement."""

import numpy as np
from hypothesis import strategies as st

from tests.operations.drawing import MOVED, axes, bad_axis, samples, shapes, with_size
from tests.operations.records import Array, Mistake, Sample, indices, like_numpy

X, MATRIX, VECTOR = Array((3, 4, 6)), Array((4, 6)), Array((6,))
_ANY_SHAPE = shapes().map(Sample)
_UNEQUAL = "may differ only along axis"
_JOIN_MISTAKES = [Mistake(Sample([X, Array((2, 5, 7))]), ValueError, "shape")]
_NARROWING = Mistake(Sample([MATRIX, MATRIX], dtype="int32"), TypeError, "array 0 has dtype")
_PAD_MODES = ("edge", "reflect", "symmetric", "wrap", "maximum", "minimum")


def _moving(name, *parts, **traits):
    return like_numpy(name, MOVED, *parts, **traits)


def _draw_parts(draw, shape):
    axis, sizes = draw(axes(shape)), draw(st.lists(st.integers(0, 4), min_size=1, max_size=3))
    return Sample([Array(with_size(shape, axis, size)) for size in sizes], axis=axis)


def _concat(name, routine):
    calls = [
        Sample([X, Array((3, 4, 2)), X], axis=-1),
        Sample((X, X)),
        Sample([X, VECTOR], axis=None),
        Sample([MATRIX, Array((2, 6), "int32")]),
        Sample([MATRIX, MATRIX], dtype="complex128"),
        Sample([[0.5], VECTOR]),
        Sample(X),
    ]
    mistakes = [
        Mistake(Sample([MATRIX, VECTOR]), ValueError, _UNEQUAL),
        Mistake(Sample([Array(()), Array(())]), ValueError, "use stack"),
        bad_axis([MATRIX, MATRIX], axis=2),
        _NARROWING,
        *_JOIN_MISTAKES,
    ]
    return _moving(name, calls, mistakes, samples(_draw_parts, 1), routine=routine)


def _stacking(name, *others, mistakes=()):
    calls = [*(Sample([x, x]) for x in (X, MATRIX, VECTOR, Array(()))), *others]
    draws = samples(lambda draw, x: Sample([Array(x)] * draw(st.integers(1, 3))))
    return _moving(name, calls, [*_JOIN_MISTAKES, *mistakes], draws)


def _draw_pad(modes):
    def make(draw, shape):
        widths = [draw(st.tuples(st.integers(0, 11), st.integers(0, 11))) for _ in shape]
        return Sample(shape, np.array(widths), draw(st.sampled_from(modes)))

    return samples(make, 1, least_size=1)


RECORDS = [
    _concat("concat", routine=True),
    _concat("concatenate", routine=False),
    _stacking("stack", Sample([X, X], -1), mistakes=[bad_axis([VECTOR], 2), _NARROWING]),
    _stacking("vstack", Sample([MATRIX, VECTOR]), mistakes=[_NARROWING]),
    _stacking("hstack", Sample([np.float32(0), VECTOR]), mistakes=[_NARROWING]),
    _stacking("dstack", Sample([MATRIX, Array((4, 6, 2))])),
    _stacking("column_stack", Sample([Array((6, 2)), VECTOR])),
    _moving(
        "append",
        [Sample(X, (3, 2, 6), axis=1), Sample(X, VECTOR), Sample(VECTOR, [7]), Sample((), 2.5)],
        [Mistake(Sample(MATRIX, VECTOR, 0), ValueError, _UNEQUAL), bad_axis(MATRIX, MATRIX, 2)],
        st.builds(Sample, shapes(), shapes()),
    ),
    _moving("copy", [Sample(X), Sample(())], [], _ANY_SHAPE),
    _moving(
        "ascontiguousarray",
        [Sample(X), Sample(()), Sample(X, "complex128")],
        [Mistake(Sample(X, "no dtype"), TypeError, "no dtype")],
        _ANY_SHAPE,
    ),
    _moving(
        "roll",
        [
            Sample((3, 6), shift=2, axis=-1),
            Sample(X, 5),
            Sample(X, [1, -1, 9], [0, 1, 1]),
            Sample(X, 1, [0, 1]),
        ],
        [bad_axis(MATRIX, 1, 2), Mistake(Sample(X, [1, 2, 3], [0, 1]), ValueError, "one for each")],
        samples(lambda draw, x: Sample(x, draw(st.integers(-7, 7)), draw(axes(x))), 1),
        routine=True,
    ),
    _moving(
        "tile",
        [Sample(X, 2), Sample(VECTOR, [2, 1, 2]), Sample(MATRIX, [0, 2]), Sample((), 3)],
        [
            Mistake(Sample(X, -1), ValueError, "reps must not"),
            Mistake(Sample(X, 1.5), TypeError, "reps must be an integer"),
        ],
        st.builds(Sample, shapes(), st.lists(st.integers(0, 3), max_size=4)),
    ),
    _moving(
        "repeat",
        [
            Sample((3, 6), repeats=2, axis=-1),
            Sample(X, 2),
            Sample(X, [2, 0, 1], axis=0),
            Sample(X, indices((4,), 3), axis=1),
        ],
        [
            Mistake(Sample(X, -1), ValueError, "repeats must not be negative"),
            Mistake(Sample(VECTOR, indices((6,), 0, -2)), ValueError, "must not be negative"),
            Mistake(Sample(X, [1, 2], axis=0), ValueError, "one count or 3 of them"),
            Mistake(Sample(VECTOR, VECTOR), TypeError, "repeats must be integers"),
            bad_axis(MATRIX, 2, 2),
        ],
        samples(lambda draw, x: Sample(x, indices(x[-1:], 4), -1), 1),
        routine=True,
    ),
    _moving(
        "meshgrid",
        [
            Sample((3,), VECTOR),
            Sample(VECTOR, MATRIX, (2,), indexing="ij"),
            Sample((3,), VECTOR, sparse=True),
            Sample((3,), VECTOR, sparse=True, copy=False),
            Sample(VECTOR),
        ],
        [Mistake(Sample(VECTOR, indexing="yx"), ValueError, "indexing must be")],
        st.builds(Sample, shapes(), shapes(1, 1), sparse=st.booleans()),
        reference=lambda *arrays, **options: tuple(np.meshgrid(*arrays, **options)),
    ),
    _moving(
        "diag",
        [Sample(VECTOR), Sample(VECTOR, -2), Sample(MATRIX, k=1)],
        [Mistake(Sample(X), ValueError, "a vector or a matrix")],
        st.builds(Sample, shapes(1, 2), st.integers(-6, 6)),
    ),
    like_numpy(
        "diff",
        ("float32", "complex128", "uint8", "bool"),
        [
            Sample(X),
            *(Sample(X, n, axis=1) for n in (0, 2, 5)),
            Sample(X, prepend=np.float32(7), append=Array((3, 4, 2))),
            Sample(VECTOR, prepend=0),
        ],
        [
            Mistake(Sample(X, -1), ValueError, "n must not be negative"),
            Mistake(Sample(()), ValueError, "at least one axis"),
            Mistake(Sample(X, append=VECTOR), ValueError, _UNEQUAL),
            bad_axis(MATRIX, axis=2),
        ],
        samples(lambda draw, x: Sample(x, draw(st.integers(0, 3)), draw(axes(x))), 1),
    ),
    _moving(
        "pad",
        [
            Sample(MATRIX, [[1, 0], [2, 7]], "reflect"),
            Sample(MATRIX, [[1, 0], [2, 3]], constant_values=((7, 8), (9, 5))),
            Sample(X, 1),
            Sample(MATRIX, {-1: (1, 2)}),
            *(Sample(MATRIX, [1, 7], mode) for mode in _PAD_MODES),
        ],
        [
            Mistake(Sample(X, -1), ValueError, "must not be negative"),
            Mistake(Sample(X, 1.5), TypeError, "must be integers"),
            Mistake(Sample(X, [1, 2, 3]), ValueError, "a pair for each of 3 axes"),
            Mistake(Sample(X, 1, "mirror"), ValueError, "mode must be one of"),
            Mistake(Sample((0, 6), 1, "edge"), ValueError, "cannot extend an empty axis"),
            Mistake(Sample(X, 1, "edge", constant_values=1), ValueError, "needs mode 'constant'"),
        ],
        _draw_pad(("constant", *_PAD_MODES)),
    ),
    like_numpy(
        "pad:statistics",
        ("float32", "float64", "int16"),
        [Sample(MATRIX, [1, 2], "mean"), Sample(MATRIX, [1, 2], "median")],
        [],
        _draw_pad(("mean", "median")),
        reference=np.pad,
        exact=False,
    ),
]
