"""A replayed graph against the same calls made one by one."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import Form, Group, Input, Row, plain

GRAPHS = Group("gpu/graphs", "A graph of 50 small operations against the same calls")


def _fifty_operations(xp: Any, x: Any) -> Any:
    y = x
    for _ in range(10):
        y = xp.tanh(0.5 * y + x) * 0.75 - x
    return y


def rows() -> Iterator[Row]:
    calls = partial(_fifty_operations, fn)
    replayed = Form("tensor", lambda x: partial(fn.capture(calls, x), x))
    for n in (1024, 65536):
        yield Row(
            GRAPHS, f"replay-{n}", "cuda", (Input((n,), "float32"),), replayed,
            partial(_fifty_operations, np), {"ferrum_numba": plain("tensor", calls)},
            must=3.0, clock="wall", batched=False, streams_memory=False, explainable=False,
        )  # fmt: skip
