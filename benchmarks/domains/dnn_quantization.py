"""The quantized linear layer against PyTorch's on the dequantized weight."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row

ON_GPU = Group("gpu/dnn-quantization", "Quantized weights against unquantized ones, with no target")
ON_CPU = Group("cpu/dnn-quantization", "Quantized weights on the CPU, with no target")

_BLOCKS: dict[str, dict[str, Any]] = {
    "int4": {"group_size": 128},
    "int8": {"axis": 0},
    "float8_e4m3fn": {"axis": 0},
    "mxfp4": {},
    "nvfp4": {},
}


def _quantized(format: str, weight: Any) -> Any:
    return fn.dnn.quantize(weight, format, **_BLOCKS[format])


def _row(group: Group, format: str, m: int, n: int, k: int, dtype: str) -> Row:
    on_cpu = group is ON_CPU
    arrays: ArrayKind = "numpy" if on_cpu else "torch"

    def ours(x: Any, weight: Any) -> Call:
        return partial(fn.dnn.linear, x, _quantized(format, weight))

    def theirs(x: Any, weight: Any) -> Call:
        torch = importlib.import_module("torch")
        dense = fn.dnn.dequantize(_quantized(format, weight), dtype)
        call = partial(torch.nn.functional.linear, torch.as_tensor(x), torch.as_tensor(dense))
        return (lambda: call().numpy()) if on_cpu else call

    return Row(
        group,
        f"{format}-{m}x{n}x{k}-{dtype}",
        "cpu" if on_cpu else "cuda",
        (Input((m, k), dtype), Input((n, k), dtype)),
        Form(arrays, ours),
        lambda x, weight: x @ fn.dnn.dequantize(_quantized(format, weight), "float64").T,
        {"torch": Form(arrays, theirs)},
        clock="wall" if on_cpu else "graph",
        streams_memory=False,
        explainable=False,
        checked_on_host=on_cpu,
    )


def rows() -> Iterator[Row]:
    large = 28672, 8192  # which is beyond an H100's second-level cache even in four bits
    for format in _BLOCKS:
        yield _row(ON_GPU, format, 1, *large, "bfloat16")
        yield _row(ON_CPU, format, 1, 4096, 4096, "float32")
    for m in (16, 48, 64, 200, 512):
        yield _row(ON_GPU, "int4", m, *large, "bfloat16")
    yield _row(ON_GPU, "int4", 1, 4096, 4096, "float16")
    yield _row(ON_GPU, "int8", 1, *large, "float32")
    for m in (4, 16, 64):
        yield _row(ON_CPU, "int4", m, 4096, 4096, "float32")
