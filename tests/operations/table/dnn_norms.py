"""Softmax, the norms, cross entropy, the activations, the linear layer and the embedding."""

from functools import partial, wraps

import numpy as np
import scipy.special
from hypothesis import strategies as st

from tests.operations.records import Array, Mistake, Operation, Sample, indices

DTYPES = ("float32", "bfloat16", "float16", "float64")

_SHAPES = st.lists(st.sampled_from([2, 4, 5, 12]), min_size=2, max_size=4).map(tuple)


def _in_double(reference):
    """Computed in float64, and rounded to the first argument's dtype."""

    @wraps(reference)
    def rounded(x, *arguments, **options):
        def widened(each):
            is_real = isinstance(each, np.ndarray) and each.dtype.kind not in "iu"
            return each.astype(np.float64) if is_real else each

        with np.errstate(invalid="ignore"):
            return np.asarray(reference(*map(widened, (x, *arguments)), **options)).astype(x.dtype)

    return rounded


def _log_softmax(x, dim):
    shifted = x - x.max(dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def _standardized(x, axes, eps=1e-5):
    x = x - x.mean(axes, keepdims=True)  # twice, or equal values would leave a rounding error
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def _layer_norm(x, shape, weight=1.0, bias=0.0):
    return _standardized(x, tuple(range(-len(shape), 0))) * weight + bias


def _rms_norm(x, shape, weight=1.0, eps=None):
    return x / np.sqrt((x * x).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps) * weight


def _added_rms_norm(x, shape, weight, eps, residual):
    return _in_double(_rms_norm)(x + residual, shape, weight, eps), x + residual


def _by_channel(x, parameter):
    return np.reshape(parameter, (-1, *[1] * (x.ndim - 2)))


def _group_norm(x, groups, weight=1.0, bias=0.0):
    grouped = x.reshape(len(x), groups, np.prod(x.shape[1:]) // groups)
    return _standardized(grouped, 2).reshape(x.shape) * _by_channel(x, weight) + _by_channel(
        x, bias
    )


def _batch_norm(x, *parameters):
    mean, variance, weight, bias = (_by_channel(x, each) for each in parameters)
    return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias


def _train(x, mean, variance, training):
    wide, axes = x.astype(np.float64), (0, *range(2, x.ndim))
    if x.size:
        mean[...] = 0.9 * mean.astype(np.float64) + 0.1 * wide.mean(axes)
        variance[...] = 0.9 * variance.astype(np.float64) + 0.1 * wide.var(axes, ddof=1)
    return (_standardized(wide, axes) if x.size else x).astype(x.dtype)


def _cross_entropy(x, target, weight=1.0, reduction="mean", label_smoothing=0.0):
    classes = x.shape[1]
    chances = target if target.dtype.kind == "f" else np.moveaxis(np.eye(classes)[target], -1, 1)
    smoothed = chances * (1 - label_smoothing) + label_smoothing / classes
    losses = -(_log_softmax(x, 1) * smoothed * _by_channel(x, weight)).sum(1)
    count = losses.size if target.dtype.kind == "f" else (chances * _by_channel(x, weight)).sum()
    return losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)


def _gelu(x, approximate="none"):
    if approximate == "none":
        return x * scipy.special.ndtr(x)
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def _silu(x):
    return x * scipy.special.expit(x)


def _positive(shape, **traits):
    return Array(shape, domain=lambda values: 0.5 + np.abs(values), **traits)


# PyTorch's exceptions, which NumPy does not raise.
_mistake = partial(Mistake, only_ours=True)


def _of_integers(sample):
    return _mistake(sample, NotImplementedError, "has dtype int32", "int32")


def _record(name, reference, samples, mistakes, draws, routine=False, **traits):
    mistakes = (
        [*mistakes]
        if name in ("relu", "sigmoid", "linear")
        else [*mistakes, _of_integers(samples[0])]
    )
    return Operation(
        f"dnn.{name}", reference, DTYPES, samples, mistakes, draws, routine=routine, **traits
    )


def _along_dim(name, reference, **traits):
    mistakes = [
        _mistake(Sample((3, 4), dim=2), IndexError, "dim is 2"),
        _mistake(Sample((3, 4), dim=0.5), TypeError, "dim must be an integer"),
    ]
    samples = [Sample((3, 6, 12), dim=-1), Sample((3, 6, 12), dim=1)]
    draws = st.builds(Sample, _SHAPES, dim=st.integers(-2, 1))
    # Minus infinity gives a finite result, and changes the others.
    return _record(
        name, _in_double(reference), samples, mistakes, draws, hides_non_finite=True, **traits
    )


def _activation(name, reference, *others, mistakes=(), **traits):
    samples, draws = [Sample((3, 6, 12)), *others], _SHAPES.map(Sample)
    return _record(
        name, _in_double(reference), samples, mistakes, draws, hides_non_finite=True, **traits
    )


_TRAILING = [
    _mistake(Sample((3, 4), [3]), RuntimeError, "normalized_shape is"),
    _mistake(Sample((3, 4), 4), TypeError, "normalized_shape must be a tuple"),
    _mistake(Sample((3, 4), [4], (3,)), RuntimeError, "weight has shape"),
]
_CHANNELS = [(8,), _positive((8,)), (8,), (8,)]
_RUNNING = [Array((8,), written=True), _positive((8,), written=True)]
_CLASSES = indices((3,), 12)

RECORDS = [
    _along_dim("softmax", lambda x, dim: np.exp(_log_softmax(x, dim))),
    _along_dim("log_softmax", _log_softmax),
    _record(
        "layer_norm",
        _in_double(_layer_norm),
        [Sample((3, 6, 12), [12], (12,), (12,)), Sample((3, 6, 12), [6, 12])],
        _TRAILING,
        _SHAPES.map(lambda shape: Sample(shape, [*shape[1:]], shape[1:])),
        routine=True,
    ),
    _record(
        "rms_norm",
        _in_double(_rms_norm),
        [Sample((3, 6, 12), [12], (12,), eps=1e-6), Sample((3, 6, 12), [6, 12], eps=0.5)],
        _TRAILING,
        _SHAPES.map(lambda shape: Sample(shape, [*shape[1:]], eps=1e-6)),
        hides_non_finite=True,
    ),
    _record(
        "rms_norm:residual",
        _added_rms_norm,
        [Sample((3, 6, 12), [12], (12,), 1e-6, residual=Array((3, 6, 12)))],
        [_mistake(Sample((3, 4), [4], residual=Array((4,))), RuntimeError, "residual has shape")],
        _SHAPES.map(lambda s: Sample(s, [s[-1]], s[-1:], 1e-6, residual=Array(s))),
        hides_non_finite=True,
    ),
    _record(
        "group_norm",
        _in_double(_group_norm),
        [Sample((3, 8, 5, 4), 2, (8,), (8,)), Sample((3, 8), 1)],
        [
            _mistake(Sample((3, 4), 3), RuntimeError, "num_groups is 3"),
            _mistake(Sample((4,), 1), RuntimeError, "a channel axis"),
            _mistake(Sample((1, 4), 4), ValueError, "more than one value"),
        ],
        _SHAPES.map(lambda shape: Sample((3, 8, *shape[1:]), 2, (8,))),
    ),
    _record(
        "batch_norm",
        _in_double(_batch_norm),
        [Sample((3, 8, 5, 4), *_CHANNELS), Sample((3, 8), *_CHANNELS)],
        [
            _mistake(Sample((3, 4), None, None), RuntimeError, "unless training"),
            _mistake(Sample((3, 4), (3,), (3,)), RuntimeError, "running_mean has shape"),
            _mistake(Sample((3, 4), (4,), (4,), eps=-1), ValueError, "eps is -1"),
        ],
        _SHAPES.map(lambda shape: Sample((3, 8, *shape[1:]), *_CHANNELS)),
    ),
    _record(
        "batch_norm:training",
        _train,
        [Sample((3, 8, 5, 4), *_RUNNING, training=True)],
        [
            _mistake(Sample((1, 8), *_RUNNING, training=True), ValueError, "more than one value"),
            _mistake(Sample((3, 4), (4,), None, training=True), ValueError, "both be arrays"),
        ],
        _SHAPES.map(lambda shape: Sample((3, 8, *shape[1:]), *_RUNNING, training=True)),
    ),
    _record(
        "cross_entropy",
        _in_double(_cross_entropy),
        [
            Sample((3, 12), _CLASSES, _positive((12,)), reduction="none"),
            Sample((3, 12, 5), indices((3, 5), 12), label_smoothing=0.1),
            Sample((3, 12), _positive((3, 12)), reduction="sum"),
        ],
        [
            _mistake(Sample((3, 4), indices((3,), 5, 4)), IndexError, "target holds 4"),
            _mistake(Sample((3, 4), indices((3,), 0, -1)), IndexError, "target holds -1"),
            _mistake(Sample((4, 12), _CLASSES), ValueError, "a batch of 4"),
            _mistake(Sample((3, 12), (3,)), RuntimeError, "must have shape"),
            _mistake(Sample((3, 12), _CLASSES, (3,)), RuntimeError, "weight has shape"),
            _mistake(Sample((3, 12), _CLASSES, reduction="max"), ValueError, "reduction must"),
            _mistake(Sample((3, 12), _CLASSES, label_smoothing=2), RuntimeError, "from 0 to 1"),
        ],
        _SHAPES.map(lambda shape: Sample(shape, indices((shape[0], *shape[2:]), shape[1]))),
        hides_non_finite=True,
    ),
    _activation("relu", lambda x: np.maximum(x, 0)),
    _activation("silu", _silu),
    _activation("sigmoid", scipy.special.expit),
    _activation(
        "gelu",
        _gelu,
        Sample((3, 6), approximate="tanh"),
        mistakes=[_mistake(Sample((3,), approximate="erf"), RuntimeError, "approximate must")],
    ),
    _record(
        "swiglu",
        _in_double(lambda gate, up: _silu(gate) * up),
        [Sample((3, 6, 12), (3, 6, 12))],
        [Mistake(Sample((3, 4), (3,)), ValueError, "could not be broadcast")],
        _SHAPES.map(lambda shape: Sample(shape, shape[1:])),
    ),
    _record(
        "linear",
        _in_double(lambda x, weight, bias=0.0: x @ weight.T + bias),
        [Sample((3, 6, 12), (5, 12), (5,)), Sample((12,), (5, 12)), Sample((3, 12), (12,))],
        [
            _mistake(Sample((3, 4), (4, 3)), RuntimeError, "in_features"),
            _mistake(Sample((3, 4), (5, 4), (4,)), RuntimeError, "bias has shape"),
            _mistake(Sample((3, 4), Array((5, 4), "float64")), RuntimeError, "weight has dtype"),
        ],
        _SHAPES.map(lambda shape: Sample(shape, (5, shape[-1]))),
        terms=lambda x, *others: x.shape[-1],
    ),
    Operation(
        "dnn.embedding",
        lambda index, weight: weight[index],
        DTYPES,
        [Sample(indices((3, 6), 9), (9, 12))],
        [
            Mistake(Sample(indices((3,), 10, 9), (9, 4)), IndexError, "holds the index 9"),
            _mistake(Sample(indices((3,), 0, -1), (9, 4)), IndexError, "holds the index -1"),
            _mistake(Sample((3,), (9, 4)), RuntimeError, "indices must be integers"),
            _mistake(Sample(indices((3,), 9), (9,)), RuntimeError, "weight has shape"),
            _mistake(Sample(indices((3,), 9), (9, 4), 9), AssertionError, "padding_idx is 9"),
            _mistake(Sample(indices((3,), 9), (9, 4), max_norm=1), NotImplementedError, "max_norm"),
        ],
        _SHAPES.map(lambda shape: Sample(indices(shape[1:], shape[0]), shape[:2])),
        exact=True,
        routine=False,
    ),
]
