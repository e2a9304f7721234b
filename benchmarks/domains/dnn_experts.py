"""The mixture-of-experts layer, against PyTorch's grouped product or its loop over the experts."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row

ON_GPU = Group("gpu/dnn-experts", "Mixture of experts on the GPU, with no target")
ON_CPU = Group("cpu/dnn-experts", "Mixture of experts on the CPU, with no target")


def _routed(function: Any, x: Any, weights: Any, *matrices: Any) -> Call:
    """Each token has different experts, drawn evenly."""
    torch = importlib.import_module("torch")
    order = np.random.default_rng(0).random((len(x), len(matrices[0]))).argsort()
    x, weights, *tensors = map(torch.as_tensor, (x, weights, *matrices))
    experts = torch.as_tensor(order[:, : weights.shape[1]].copy(), device=x.device)
    call = partial(function, x, weights, experts, *tensors)
    return call if x.is_cuda else lambda: call().numpy()


def _in_a_loop(x: Any, weights: Any, experts: Any, gate: Any, up: Any, down: Any) -> Any:
    silu, result = importlib.import_module("torch").nn.functional.silu, x.new_zeros(x.shape)
    for expert in experts.unique().tolist():
        tokens, slots = (experts == expert).nonzero(as_tuple=True)
        rows = x[tokens]
        rows = (silu(rows @ gate[expert].T) * (rows @ up[expert].T)) @ down[expert].T
        result.index_add_(0, tokens, rows * weights[tokens, slots, None])
    return result


def _grouped(x: Any, weights: Any, experts: Any, gate: Any, up: Any, down: Any) -> Any:
    torch = importlib.import_module("torch")
    owners, order = experts.ravel().sort()
    ends = torch.searchsorted(owners, torch.arange(1, len(gate) + 1, device=x.device)).int()
    multiply, rows = partial(torch._grouped_mm, offs=ends), x[order // experts.shape[1]]
    rows = torch.nn.functional.silu(multiply(rows, gate.mT)) * multiply(rows, up.mT)
    rows = multiply(rows, down.mT)[order.argsort()].view(*experts.shape, -1)
    return (weights[:, None] @ rows)[:, 0]


def _scale_down(matrices: Any) -> None:
    matrices /= matrices.shape[-1] ** 0.5


def _row(group: Group, tokens: int, count: int, k: int, hidden: int, inner: int) -> Row:
    on_cpu = group is ON_CPU
    arrays: ArrayKind = "numpy" if on_cpu else "torch"
    dtype = "float32" if on_cpu else "bfloat16"
    sides = (inner, hidden), (inner, hidden), (hidden, inner)
    matrices = (Input((count, *each), dtype, _scale_down) for each in sides)
    return Row(
        group,
        f"{tokens}-tokens-{k}-of-{count}-{hidden}x{inner}",
        "cpu" if on_cpu else "cuda",
        (Input((tokens, hidden), dtype), Input((tokens, k), dtype), *matrices),
        Form(arrays, partial(_routed, fn.dnn.moe)),
        lambda *inputs: _routed(_in_a_loop, *inputs)(),
        {"torch": Form(arrays, partial(_routed, _in_a_loop if on_cpu else _grouped))},
        clock="wall" if on_cpu else "events",
        batched=False,
        streams_memory=False,
        explainable=False,
        checked_on_host=on_cpu,
    )


def rows() -> Iterator[Row]:
    for tokens in (1, 64, 4096):
        yield _row(ON_GPU, tokens, 128, 8, 2048, 768)
        yield _row(ON_GPU, tokens, 8, 2, 4096, 14336)
    for tokens in (1, 256):
        yield _row(ON_CPU, tokens, 32, 4, 1024, 512)
