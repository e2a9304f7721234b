"""Reductions, scans and histograms: on a GPU against PyTorch, CuPy and JAX, on the CPU NumPy."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import Group, Input, Row, jitted, plain
from ferrum_numba.backends.cpu.pool import thread_count

TARGETS = Group("gpu/reductions", "Reductions, scans and histograms on the GPU")
NEIGHBOURS = Group("gpu/reductions-neighbours", "Reductions and scans, other shapes and dtypes")
ON_CPU = Group("cpu/reductions", "Reductions, scans and histograms against NumPy", least_must=0.9)

_SQUARE, _CPU_SQUARE = (8192, 8192), (2048, 2048)
_RANGE = (-4.0, 4.0)


def _lift(x: Any) -> None:
    """A sum that does not cancel can be checked to its last bits, and this one fits a float16."""
    x *= 0.25
    x += 0.5


def _narrow(x: Any) -> None:
    """Nearly every value falls in one bin."""
    x *= 0.003
    x += 0.015


def _from(module: str, name: str, *arguments: Any, **options: Any) -> Callable[[Any], Any]:
    return lambda x: getattr(importlib.import_module(module), name)(x, *arguments, **options)


def _first(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x)[0]


def _case(name: str, shape: tuple[int, ...], axis: int | None, dtype: str) -> str:
    words = [name, "x".join(map(str, shape)), *([] if axis is None else [f"axis-{axis}"])]
    return "-".join(words if dtype == "float32" else [*words, dtype])


def along(name: str, shape: tuple[int, ...], axis: int | None, dtype: str = "float32") -> Row:
    in_torch = {"var": {"correction": 0}}.get(name, {}) | {"dim": axis}
    peers = {
        "torch": plain("torch", _from("torch", "amax" if name == "max" else name, **in_torch)),
        "cupy": plain("cupy", _from("cupy", name, axis)),
        "jax": jitted(_from("jax.numpy", name, axis)),
    }
    ours = plain("torch", partial(getattr(fn, name), axis=axis))
    inputs, reference = (Input(shape, dtype, _lift),), partial(getattr(np, name), axis=axis)
    case = _case(name, shape, axis, dtype)
    return Row(NEIGHBOURS, case, "cuda", inputs, ours, reference, peers, batched=bool(axis))


def histogram(bins: int, shape: tuple[int, ...] = _SQUARE, skewed: bool = False) -> Row:
    peers = {
        "torch": plain("torch", _from("torch", "histc", bins, *_RANGE)),
        "cupy": plain("cupy", _first(_from("cupy", "histogram", bins, _RANGE))),
    }
    ours = plain("torch", _first(partial(fn.histogram, bins=bins, range=_RANGE)))
    reference = _first(partial(np.histogram, bins=bins, range=_RANGE))
    case, x = (
        f"histogram-{bins}{'-skewed' * skewed}",
        Input(shape, "float32", _narrow if skewed else None),
    )
    return Row(NEIGHBOURS, case, "cuda", (x,), ours, reference, peers, batched=False)


def _on_gpu() -> Iterator[Row]:
    for row, must in (
        (along("sum", _SQUARE, None), 0.97),
        (along("sum", _SQUARE, 0), 0.97),
        (along("var", _SQUARE, 1), 1.3),
        (along("cumsum", _SQUARE, 1), 1.8),
        (along("cumsum", _SQUARE, 0), 1.8),
        (histogram(256), 2.0),
    ):
        # These targets were set before JAX was tried, and it sums at the memory's speed.
        floor_suffices = row.case.startswith(("sum", "var"))
        yield replace(row, group=TARGETS, must=must, floor_suffices=floor_suffices)
    for name in ("sum", "cumsum"):
        yield from (along(name, (2**26 // n, n), 1) for n in (3, 16, 100, 1001))
        yield from (along(name, (2**26 // n, n), 0) for n in (3, 100))
        yield from (along(name, (8191, 8191), axis) for axis in (0, 1))
        yield along(name, (3, 2**24), 0)
        yield along(name, (8192, 4096), 1, "float64")
    yield along("cumsum", (2**26,), 0)
    yield from (along("sum", (16384, 8192), axis, "float16") for axis in (0, 1))
    yield from (along(name, _SQUARE, axis) for name in ("max", "argmax") for axis in (None, 0, 1))
    yield from (along("var", _SQUARE, axis) for axis in (None, 0))
    yield from (histogram(256, skewed=True), histogram(16), histogram(4096), histogram(65536))


def _on_cpu(row: Row, ours: Callable[[Any], Any]) -> Row:
    return replace(
        row,
        group=ON_CPU,
        device="cpu",
        ours=plain("numpy", ours),
        peers={"numpy": plain("numpy", row.reference)},
        clock="wall",
        threads=thread_count(),
    )


def rows() -> Iterator[Row]:
    yield from _on_gpu()
    cases = [
        (name, _CPU_SQUARE, axis)
        for name in ("sum", "var", "max", "argmax", "cumsum")
        for axis in (0, 1)
    ]
    cases += [("sum", _CPU_SQUARE, None), ("sum", (2**20, 3), 1), ("sum", (2**16, 100), 1)]
    for name, shape, axis in cases:
        yield _on_cpu(along(name, shape, axis), partial(getattr(fn, name), axis=axis))
    yield _on_cpu(
        histogram(256, _CPU_SQUARE), _first(partial(fn.histogram, bins=256, range=_RANGE))
    )
