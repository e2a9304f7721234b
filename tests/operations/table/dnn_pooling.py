"""Pooling and interpolation. PyTorch's exception types are compared in tests/dnn."""

import math
from functools import partial

import numpy as np
from hypothesis import strategies as st

from tests.operations.records import Mistake, Operation, Sample

_DTYPES = ("float32", "float16", "bfloat16", "float64")


def _over_windows(x, windows, reduce):
    """`windows` lists, for each axis, the places that each result reads."""
    sizes = [len(each) for each in windows]
    result = np.empty((*x.shape[: -len(sizes)], *sizes), x.dtype)
    for at in np.ndindex(*sizes):
        patch = x[(..., *np.ix_(*(own[i] for own, i in zip(windows, at, strict=True))))]
        result[(..., *at)] = reduce(patch.astype(np.float64), tuple(range(-len(sizes), 0)))
    return result


def _pool(rank, reduce, x, kernel_size, stride=None, padding=0):
    fill = -np.inf if reduce is np.max else 0
    padded = np.full((*x.shape[:-rank], *(n + 2 * padding for n in x.shape[-rank:])), fill, x.dtype)
    padded[(..., *(slice(padding, padding + n) for n in x.shape[-rank:]))] = x
    starts = [range(0, n - kernel_size + 1, stride or kernel_size) for n in padded.shape[-rank:]]
    windows = [[range(at, at + kernel_size) for at in own] for own in starts]
    return _over_windows(padded, windows, reduce)


def _adaptive(rank, reduce, x, m):
    windows = [
        [range(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m)] for n in x.shape[-rank:]
    ]
    return _over_windows(x, windows, reduce)


def _global(reduce, x, keepdim=False):
    axes = tuple(range(2, x.ndim))
    return reduce(x.astype(np.float64), axes, keepdims=keepdim).astype(x.dtype)


def _interpolate(x, size, mode="nearest"):
    result = x.astype(np.float64)
    for axis in range(2, x.ndim):
        n = x.shape[axis]
        if mode == "nearest":
            result = result.take(np.arange(size) * n // size, axis)
        elif n != size:
            source = np.maximum((np.arange(size) + 0.5) * n / size - 0.5, 0)
            low = source.astype(int)
            near, far = result.take(low, axis), result.take(low + 1, axis, mode="clip")
            share = (source - low).reshape(-1, *[1] * (x.ndim - 1 - axis))
            result = near * (1 - share) + far * share
    return result.astype(x.dtype)


def _bad(exception, message, *arguments, dtype=None, **options):
    return Mistake(Sample(*arguments, **options), exception, message, dtype, only_ours=True)


def _planes(rank):
    return st.tuples(st.integers(0, 2), st.integers(1, 5), *[st.integers(3, 6)] * rank)


def _record(name, reference, samples, mistakes, draws, routine):
    integers = _bad(
        NotImplementedError,
        "dtype int32",
        *samples[0].arguments,
        dtype="int32",
        **samples[0].options,
    )
    return Operation(
        f"dnn.{name}", reference, _DTYPES, samples, [*mistakes, integers], draws,
        exact="max" in name, routine=routine,
    )  # fmt: skip


def _records(name, reduce, rank):
    x = (3, 4, *(5, 6, 7)[-rank:])
    yield _record(
        f"{name}_pool{rank}d",
        partial(_pool, rank, reduce),
        [Sample(x, 3, 2, 1), Sample(x[1:], 2)],
        [
            _bad(RuntimeError, "window of 9 elements", x, 9),
            _bad(RuntimeError, "half of kernel_size 2, got 2", x, 2, 1, 2),
            _bad(RuntimeError, "stride must be positive", x, 2, 0),
            _bad(RuntimeError, "kernel_size is .* one number", x, [2] * 4),
            _bad(TypeError, "kernel_size must be an integer", x, 2.0),
            _bad(RuntimeError, "input has shape", (7,), 2),
        ],
        st.builds(Sample, _planes(rank), st.integers(2, 3), st.integers(1, 3), st.integers(0, 1)),
        routine=(name, rank) == ("max", 2),
    )
    yield _record(
        f"adaptive_{name}_pool{rank}d",
        partial(_adaptive, rank, reduce),
        [Sample(x, 4), Sample(x[1:], 1)],
        [
            _bad(RuntimeError, "output_size must not be negative", x, -1),
            _bad(RuntimeError, "only its batch may be empty", (*x[:-1], 0), 2),
        ],
        st.builds(Sample, _planes(rank), st.integers(1, 7)),
        routine=False,
    )
    if rank == 2:
        yield _record(
            f"global_{name}_pool",
            partial(_global, reduce),
            [Sample(x), Sample(x[1:], keepdim=True)],
            [_bad(RuntimeError, "input has shape", (3, 4))],
            st.builds(Sample, _planes(rank), st.booleans()),
            routine=False,
        )


RECORDS = [
    *(
        record
        for name, reduce in (("max", np.max), ("avg", np.mean))
        for rank in (1, 2, 3)
        for record in _records(name, reduce, rank)
    ),
    _record(
        "interpolate",
        _interpolate,
        [Sample((3, 4, 5, 6), 8, mode="bilinear"), Sample((3, 4, 5), 8)],
        [
            _bad(ValueError, "exactly one", (3, 4, 5)),
            _bad(ValueError, "exactly one", (3, 4, 5), 8, 2.0),
            _bad(ValueError, "size is .* 1 axes", (3, 4, 5), [8, 8]),
            _bad(ValueError, "align_corners is only for", (3, 4, 5), 8, align_corners=False),
            _bad(ValueError, "antialias is for", (3, 4, 5), 8, antialias=True),
            _bad(NotImplementedError, "mode is 'bicubic'", (3, 4, 5), 8, mode="bicubic"),
            _bad(NotImplementedError, "3, 4 or 5 axes", (3, 4), 8),
            _bad(RuntimeError, "above 0", (3, 4, 5), scale_factor=0.1),
        ],
        st.builds(Sample, _planes(2), st.sampled_from([2, 8]), mode=st.just("bilinear")),
        routine=True,
    ),
]
