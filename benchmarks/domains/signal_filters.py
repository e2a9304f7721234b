"""Recursive filters against CuPy and SciPy. PyTorch has none, and JAX only `detrend`."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import signal

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, jitted

TARGETS = Group("gpu/signal-filters", "Recursive filters on the GPU")
NEIGHBOURS = Group("gpu/signal-filters-neighbours", "Other filters and shapes, with no target")
ON_CPU = Group("cpu/signal-filters", "Recursive filters on the CPU", mean_must=1.3)

_CPU_CASES = (
    *("sosfilt-8", "sosfilt-8-float64-design", "sosfilt-8-one-line", "sosfilt-8-axis-0"),
    *(
        "lfilter-4",
        "lfilter-4-of-1000",
        "lfilter-63-taps",
        "sosfiltfilt-8",
        "decimate-2",
        "detrend",
    ),
)


class Case(NamedTuple):
    """`design` goes before the signal, in the signal's precision unless it is `promoted`."""

    function: str
    design: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"
    options: tuple[Any, ...] = ()
    promoted: bool = False


def _sections(order: int) -> tuple[Any]:
    return (signal.butter(order, 0.3, output="sos"),)


def _cases(batch: int) -> dict[str, Case]:
    """The batch of the target is 64."""
    eight, ratio, n = _sections(8), signal.butter(4, 0.3), 1 << 18
    lines, total = (batch, n), batch * n
    return {
        "sosfilt-8": Case("sosfilt", eight, (64, n)),
        "sosfilt-8-float64-design": Case("sosfilt", eight, lines, promoted=True),
        "sosfilt-8-float64": Case("sosfilt", eight, lines, "float64"),
        "sosfilt-8-complex64": Case("sosfilt", eight, lines, "complex64"),
        "sosfilt-2": Case("sosfilt", _sections(2), lines),
        "sosfilt-16": Case("sosfilt", _sections(16), lines, "float64"),
        "sosfilt-8-one-line": Case("sosfilt", eight, (total,)),
        "sosfilt-8-odd-length": Case("sosfilt", eight, (batch, n - 3)),
        "sosfilt-8-short-lines": Case("sosfilt", eight, (total // 128, 128)),
        "sosfilt-8-axis-0": Case("sosfilt", eight, (total // 64, 64), options=(0,)),
        "sosfilt-8-stereo": Case("sosfilt", eight, (total // 2, 2), options=(0,)),
        "sosfilt-8-of-1000": Case("sosfilt", eight, (1000,), "float64"),
        "lfilter-4": Case("lfilter", ratio, lines, "float64"),
        "lfilter-4-of-1000": Case("lfilter", ratio, (1000,), "float64"),
        "lfilter-63-taps": Case("lfilter", (signal.firwin(63, 0.3), np.ones(1)), lines),
        "sosfiltfilt-8": Case("sosfiltfilt", eight, lines, "float64"),
        "filtfilt-4": Case("filtfilt", ratio, lines, "float64"),
        "decimate-2": Case("decimate", (), lines, "float64", (2,)),
        "detrend": Case("detrend", (), lines),
    }


def _bind(module: Any, design: list[Any], case: Case, x: Any) -> Call:
    return partial(getattr(module, case.function), *design, x, *case.options)


def _in_cupy(design: list[Any], case: Case, x: Any) -> Call:
    cupy, module = map(importlib.import_module, ("cupy", "cupyx.scipy.signal"))
    return _bind(module, [cupy.asarray(each) for each in design], case, x)


def _row(group: Group, name: str, case: Case, must: float | None = None) -> Row:
    precision = np.float64 if case.promoted else np.finfo(case.dtype).dtype
    design, on_cpu = [each.astype(precision) for each in case.design], group is ON_CPU
    if on_cpu:
        peers = {"scipy": Form("numpy", partial(_bind, signal, design, case))}
    else:
        peers = {"cupy": Form("cupy", partial(_in_cupy, design, case))}
        if case.function == "detrend":
            peers["jax"] = jitted(lambda x: importlib.import_module("jax.scipy.signal").detrend(x))
    return Row(
        group,
        name,
        "cpu" if on_cpu else "cuda",
        (Input(case.shape, case.dtype),),
        Form("numpy" if on_cpu else "torch", partial(_bind, fn.signal, design, case)),
        lambda x: _bind(signal, [each.astype(float) for each in design], case, x)(),
        peers,
        must,
        clock="wall" if on_cpu or case.shape == (1000,) else "events",
        batched=len(case.shape) > 1 and case.options != (0,),
        streams_memory=case.shape != (1000,),
    )


def rows() -> Iterator[Row]:
    (name, target), *others = _cases(64).items()
    yield _row(TARGETS, name, target, must=8.0)
    yield from (_row(NEIGHBOURS, *case) for case in others)
    yield from (_row(ON_CPU, name, _cases(4)[name]) for name in _CPU_CASES)
