"""Indexing by arrays, against PyTorch on a GPU and NumPy on the CPU. Ours checks its indices."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row

ON_GPU = Group("gpu/indexing", "Gather and scatter-add on the GPU, with no target")
ON_CPU = Group("cpu/indexing", "Gather and scatter-add against NumPy, with no target")

Function = Callable[[Any, Any], Any]


@functools.lru_cache(maxsize=1)
def _positions(count: int, size: int) -> Any:
    return np.random.default_rng(0).integers(size, size=count)


def _form(arrays: ArrayKind, function: Function, count: int, size: int) -> Form:
    def bind(x: Any) -> Call:
        index = _positions(count, size)
        if arrays == "torch":
            index = sys.modules["torch"].as_tensor(index, device=x.device)
        return partial(function, x, index)

    return Form(arrays, bind)


def _row(
    device: Literal["cpu", "cuda"],
    name: str,
    shape: tuple[int, ...],
    size: int,
    in_namespace: Callable[..., Any],
    in_torch: Function,
) -> Row:
    """There is a position for each item along the first axis, drawn from range(size)."""
    arrays: ArrayKind = "numpy" if device == "cpu" else "torch"
    in_numpy, count = partial(in_namespace, np), shape[0]
    return Row(
        ON_CPU if device == "cpu" else ON_GPU,
        f"{name}-{'x'.join(map(str, shape))}",
        device,
        (Input(shape, "float32"),),
        _form(arrays, partial(in_namespace, fn), count, size),
        lambda x: in_numpy(x, _positions(count, size)),
        {arrays: _form(arrays, in_numpy if device == "cpu" else in_torch, count, size)},
        clock="wall",
        batched=False,
        streams_memory=False,
    )


def _take(xp: Any, x: Any, index: Any) -> Any:
    return xp.take(x, index, axis=0)


def _take_in_torch(x: Any, index: Any) -> Any:
    return x.index_select(0, index)


def _sum_by_label(xp: Any, x: Any, index: Any) -> Any:
    sums = xp.zeros_like(x[: len(x) // 16])
    xp.add.at(sums, index, x)
    return sums


def _sum_by_label_in_torch(x: Any, index: Any) -> Any:
    return x.new_zeros(x[: len(x) // 16].shape).index_add_(0, index, x)


def rows() -> Iterator[Row]:
    devices: dict[Literal["cpu", "cuda"], int] = {"cuda": 2**24, "cpu": 2**21}
    for device, size in devices.items():
        for shape in (size,), (size // 4, 3), (size // 256, 256):
            yield _row(device, "take", shape, shape[0], _take, _take_in_torch)
            bins = shape[0] // 16
            yield _row(device, "scatter-add", shape, bins, _sum_by_label, _sum_by_label_in_torch)
