"""Pooling and interpolation against PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row

TARGETS = Group("gpu/dnn-pooling", "Pooling on the GPU")
NEIGHBOURS = Group("gpu/dnn-pooling-neighbours", "Other windows and interpolation, with no target")
ON_CPU = Group("cpu/dnn-pooling", "Pooling and interpolation on the CPU, with no target")


class Case(NamedTuple):
    function: str
    arguments: tuple[Any, ...]
    side: int = 56


_CASES = {
    "max-3x3-stride-2": Case("max_pool2d", (3, 2, 1)),
    "max-2x2": Case("max_pool2d", (2,)),
    "avg-3x3-stride-1": Case("avg_pool2d", (3, 1, 1)),
    "adaptive-avg-10": Case("adaptive_avg_pool2d", (10,)),
    "global-avg": Case("adaptive_avg_pool2d", (1,)),
    "nearest-x2": Case("interpolate", (None, 2), 28),
    "bilinear-x2": Case("interpolate", (None, 2, "bilinear"), 28),
    "bicubic-40": Case("interpolate", (40, None, "bicubic")),
}


def _ours(case: Case, x: Any) -> Any:
    return getattr(fn.dnn, case.function)(x, *case.arguments)


def _theirs(case: Case, x: Any) -> Any:
    torch = importlib.import_module("torch")
    result = getattr(torch.nn.functional, case.function)(torch.as_tensor(x), *case.arguments)
    return result if isinstance(x, torch.Tensor) else result.numpy()


def _as_nchw(x: Any, channels_last: bool) -> Any:
    return x.swapaxes(1, 3).swapaxes(2, 3) if channels_last else x


def _row(
    group: Group, name: str, dtype: str, channels_last: bool, must: float | None = None
) -> Row:
    case, on_cpu = _CASES[name], group is ON_CPU
    arrays: ArrayKind = "numpy" if on_cpu else "torch"
    batch, plane = 4 if on_cpu else 64, (case.side, case.side)
    shape = (batch, *plane, 128) if channels_last else (batch, 128, *plane)

    def bind(function: Any, x: Any) -> Call:
        return partial(function, case, _as_nchw(x, channels_last))

    return Row(
        group,
        f"{name}-{dtype}-{'nhwc' if channels_last else 'nchw'}",
        "cpu" if on_cpu else "cuda",
        (Input(shape, dtype),),
        Form(arrays, partial(bind, _ours)),
        lambda x: _theirs(case, _as_nchw(x, channels_last)),
        {"torch": Form(arrays, partial(bind, _theirs))},
        must,
        clock="wall" if on_cpu else "events",
        checked_on_host=on_cpu,
    )


def rows() -> Iterator[Row]:
    target = "max-3x3-stride-2", "float16", True
    yield _row(TARGETS, *target, must=2.5)
    yield _row(NEIGHBOURS, target[0], "float32", True)
    for name in _CASES:
        for layout in ("float16", True), ("float16", False), ("float32", False):
            if (name, *layout) != target:
                yield _row(NEIGHBOURS, name, *layout)
        for channels_last in (False, True):
            yield _row(ON_CPU, name, "float32", channels_last)
