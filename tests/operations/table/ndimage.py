"""Image filters and morphology."""

from functools import partial

import numpy as np
import scipy.ndimage
from hypothesis import strategies as st

from tests.operations.records import Array, Mistake, Operation, Sample

_REAL = ("float32", "float64", "uint8", "int32")
_ANY = (*_REAL, "complex64")
_IMAGE, _VOLUME = (9, 12), (3, 5, 4)
_CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
_SHAPES = st.tuples(st.integers(0, 10), st.integers(1, 12))
_MODES = st.sampled_from(["reflect", "mirror", "wrap", "nearest", "constant"])


def _bad(exception, message, *arguments, dtype=None, only_ours=False, **options):
    return Mistake(Sample(_IMAGE, *arguments, **options), exception, message, dtype, only_ours)


def _on_a_copy(name, x, *arguments, **options):
    """SciPy takes elements for the border if all of an array's strides are zero."""
    return getattr(scipy.ndimage, name)(np.array(x), *arguments, **options)


def _record(name, dtypes, arguments, others, mistakes, **traits):
    """`arguments` follow the input in the usual call."""
    is_binary = name.startswith("binary")
    edges = {"border_value": st.integers(0, 1)} if is_binary else {"mode": _MODES}
    shared = [_bad(RuntimeError, "output has shape", *arguments, output=Array((9,)))]
    if not is_binary:
        shared.append(_bad(RuntimeError, "boundary mode", *arguments, mode="edge"))
    if "complex64" not in dtypes:
        shared.append(_bad(TypeError, "Complex type", *arguments, dtype="complex64"))
    return Operation(
        f"ndimage.{name}", partial(_on_a_copy, name), dtypes,
        [Sample(_IMAGE, *arguments), *others], [*mistakes, *shared],
        st.builds(Sample, _SHAPES, *map(st.just, arguments), **edges),
        **{"routine": False, **traits},
    )  # fmt: skip


def _sums():
    for name in ("correlate", "convolve"):
        weights = [[0.3, -1.0], [0.0, 2.5], [0.7, 0.1]]
        others = [
            Sample(_IMAGE, Array((2, 3)), mode="constant", cval=2.0, origin=[-1, 1]),
            Sample(_VOLUME, weights, axes=[0, 2], mode="wrap"),
        ]
        mistakes = [
            _bad(RuntimeError, "weights must have 2 axes", [1, 2]),
            _bad(ValueError, "invalid origin", weights, origin=2),
            _bad(RuntimeError, "sequence of modes", weights, mode=["wrap", "wrap"]),
            _bad(ValueError, "axes must be unique", weights, axes=[0, 0]),
            _bad(RuntimeError, "complex dtype", [[1j]], output="f4"),
            _bad(ValueError, "cval must be real", [[1j]], cval=1j),
        ]
        yield _record(name, _ANY, [weights], others, mistakes)
        others = [Sample(_VOLUME, Array((4,)), 0, origin=1, mode="mirror")]
        mistakes = [
            _bad(RuntimeError, "no filter weights", []),
            _bad(np.exceptions.AxisError, "axis 2", [1, 2], 2),
        ]
        yield _record(f"{name}1d", _ANY, [[0.3, -1.0, 2.5]], others, mistakes)

    mistakes = [
        _bad(ValueError, "order must be non-negative", 1, order=-1),
        _bad(ValueError, "nonnegative integer", 1, radius=1.5),
        _bad(MemoryError, "too large", 1e12, only_ours=True),
    ]
    others = [Sample(_VOLUME, [0.5, 0, 0.5], [1, 0, 0], mode=["wrap", "reflect", "nearest"])]
    too_many = _bad(RuntimeError, "sigma must be one value", [1, 2, 3])
    yield _record("gaussian_filter", _ANY, [0.5], others, [*mistakes, too_many], routine=True)
    yield _record("gaussian_filter1d", _ANY, [0.5], [Sample(_VOLUME, 2, 1, 2, radius=3)], mistakes)
    for name in ("sobel", "prewitt"):
        mistakes = [_bad(np.exceptions.AxisError, "axis 2", 2)]
        yield _record(name, _ANY, [], [Sample(_VOLUME, 1, mode="constant", cval=1.0)], mistakes)
    mistakes = [_bad(ValueError, "axis 2", axes=2)]
    yield _record("laplace", _ANY, [], [Sample(_VOLUME, axes=[2, 0], mode="wrap")], mistakes)


def _boxes():
    """SciPy's running sum lets a NaN spoil the rest of a line, and its extremes leave NaN open."""
    bad_origin = _bad(ValueError, "invalid origin", 3, origin=2)
    for name in ("uniform", "minimum", "maximum"):
        dtypes = _ANY if name == "uniform" else _REAL
        traits = {"hides_non_finite": True, "exact": name != "uniform"}
        others = [Sample(_VOLUME, [2, 4], origin=[-1, 1], axes=[0, 1])]
        mistakes = [bad_origin]
        if name != "uniform":
            others.append(Sample(_IMAGE, footprint=_CROSS))
            mistakes.append(_bad(RuntimeError, "no footprint"))
            mistakes.append(_bad(ValueError, "All-zero footprint", footprint=[[0]]))
        yield _record(f"{name}_filter", dtypes, [3], others, mistakes, **traits)
        mistakes = [bad_origin, _bad(RuntimeError, "incorrect filter size", 0)]
        yield _record(f"{name}_filter1d", dtypes, [3], [Sample(_VOLUME, 8, 0)], mistakes, **traits)


def _morphology():
    for name in ("erosion", "dilation", "opening", "closing"):
        others = [Sample(_IMAGE, footprint=_CROSS), Sample(_IMAGE, structure=[[1, 0.5], [2, 0]])]
        mistakes = [_bad(ValueError, "size, footprint or structure")]
        yield _record(f"grey_{name}", _REAL, [3], others, mistakes, hides_non_finite=True)
        others = [Sample(_VOLUME, None, 2, mask=Array(_VOLUME, "bool"), border_value=1)]
        mistakes = [
            _bad(TypeError, "iterations should be an integer", iterations=1.5),
            _bad(RuntimeError, "mask has shape", mask=[True]),
            _bad(RuntimeError, "structure must have 2 axes", [[[True]]]),
        ]
        yield _record(
            f"binary_{name}", ("bool", "uint8", "float32"), [], others, mistakes,
            hides_non_finite=True,
        )  # fmt: skip


RECORDS = [
    *_sums(),
    *_boxes(),
    *_morphology(),
    Operation(
        "ndimage.generate_binary_structure",
        scipy.ndimage.generate_binary_structure,
        [None],
        [Sample(2, 1), Sample(3, 2), Sample(0, 1), Sample(2, 0)],
        [Mistake(Sample(2.5, 1), TypeError, "float")],
        st.builds(Sample, st.integers(0, 4), st.integers(0, 5)),
        routine=False,
        returns=np.ndarray,
        through=lambda function, *arguments, device=None: function(*arguments),
    ),
]
