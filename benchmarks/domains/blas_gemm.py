"""Matrix products on a GPU against cuBLAS, through PyTorch and CuPy. A case is m x k x n."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import ferrum_numba as fn
from benchmarks.domains.blas_small import _batch, _single
from benchmarks.rows import Form, Group, Input, Row, plain

TARGETS = Group("gpu/gemm", "Matrix products")
NEIGHBOURS = Group("gpu/gemm-neighbours", "Matrix products, other shapes, operands and options")
CAPPED = Group("gpu/gemm-sm80", "Matrix products with the architecture capped at sm_80")

_LAYOUTS = ("", "a", "b", "ab")
_RANDOM_SHAPES = 60


def _square(n: int, dtype: str = "float32", turned: str = "") -> Row:
    return replace(_single(n, n, n, dtype, turned), streams_memory=False)


def _eight_bits(n: int, dtype: str) -> Row:
    """cuBLAS takes these only with k along the rows of both operands."""

    def ours(a: Any, b: Any) -> Any:
        return partial(fn.blas.gemm, a, b.T, dtype="int32" if dtype == "int8" else "bfloat16")

    def theirs(a: Any, b: Any) -> Any:
        import torch

        if dtype == "int8":
            return partial(torch._int_mm, a, b.T)
        one = torch.ones((), device="cuda")
        return partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16)

    return Row(
        NEIGHBOURS, f"{n}x{n}x{n}-{dtype}-bT", "cuda", (Input((n, n), dtype),) * 2,
        Form("torch", ours), lambda a, b: a @ b.T, {"torch": Form("torch", theirs)},
        streams_memory=False, checked_on_host=False,
    )  # fmt: skip


def _grouped(dtype: str) -> Row:
    """Sixteen experts, with 20 to 95 rows each, against a loop."""
    counts = list(range(20, 100, 5))

    def form(multiply: Any) -> Form:
        def bind(x: Any, weights: Any) -> Any:
            out = x.new_empty(x.shape)
            operands = [list(each) for each in (x.split(counts), weights, out.split(counts))]
            return lambda: (multiply(*operands), out)[1]

        return Form("torch", bind)

    def in_a_loop(*operands: Any) -> None:
        for x, weight, out in zip(*operands, strict=True):
            out.addmm_(x, weight, beta=0)

    inputs = Input((sum(counts), 512), dtype), Input((len(counts), 512, 512), dtype)
    return Row(
        NEIGHBOURS, f"grouped-16-of-512-{dtype}", "cuda", inputs,
        form(lambda a, b, out: fn.blas.grouped_gemm(a, b, out=out)),
        lambda *x: form(in_a_loop).bind(*x)(), {"torch": form(in_a_loop)},
        batched=False, streams_memory=False, explainable=False, checked_on_host=False,
    )  # fmt: skip


def _half_zeros(n: int) -> Row:
    """Operands that the check on the device sends to three planes."""
    row = _square(n)
    a, b = row.inputs
    return replace(row, case=f"{row.case}-relu", inputs=(a._replace(adjust=lambda x: x.relu_()), b))


def _fused(dtype: str) -> Row:
    def theirs(a: Any, b: Any, bias: Any) -> Any:
        import torch

        return torch.nn.functional.gelu(torch.addmm(bias, a, b))

    row = _square(4096, dtype)
    return replace(
        row, case=f"{row.case}-bias-gelu", inputs=(*row.inputs, Input((4096,), dtype)),
        ours=plain("torch", lambda a, b, bias: fn.blas.gemm(a, b, bias=bias, epilogue="gelu")),
        reference=lambda a, b, bias: (x := a @ b + bias) * (-x / 2**0.5).erfc() / 2,
        peers={"torch": plain("torch", theirs)},
    )  # fmt: skip


def _capped(n: int, dtype: str) -> Row:
    """As FERRUM_MAX_ARCH=80 would have it, for this row alone."""

    def bind(a: Any, b: Any) -> Any:
        device = fn.cuda.Device(0)
        with mock.patch.dict(os.environ, FERRUM_MAX_ARCH="80"):
            capped = device.limits.capped()
        with mock.patch.object(device, "limits", capped):
            fn.matmul(a, b)  # later calls find this plan
        return partial(fn.matmul, a, b)

    return replace(_square(n, dtype), group=CAPPED, ours=Form("torch", bind), explainable=False)


def _targets() -> Iterator[tuple[Row, float]]:
    for n in (4096, 8192):
        yield from ((_square(n), 2.2), (_half_zeros(n), 2.2))
    yield from ((_square(1024), 1.2), (_square(4096, "complex64"), 2.0))
    for dtype in ("bfloat16", "float16"):
        yield from ((_square(n, dtype, x), 0.95) for n in (4096, 8192) for x in _LAYOUTS)
    yield from ((_square(4097, "float16"), 2.5), (_square(4096, "float64"), 0.85))
    yield from ((_eight_bits(8192, dtype), 0.85) for dtype in ("float8_e4m3fn", "int8"))
    for m in (16, 128):
        yield from ((_single(m, 4096, 14336, "bfloat16", x), 0.95) for x in ("", "b"))
    yield replace(_single(64, 2**20, 64), batched=False), 1.0


def _neighbours() -> Iterator[Row]:
    yield from (_square(n) for n in (768, 1000, 2048, 3001, 6000))
    yield from (_square(4096, turned=x) for x in ("a", "b"))
    yield from (_square(n, "bfloat16") for n in (1024, 2048, 3000, 5120, 6001))
    yield from (_square(n, "float64") for n in (1024, 3001))
    yield from (_square(2047, "complex64"), _square(2048, "complex128"))
    yield from (_eight_bits(4096, dtype) for dtype in ("float8_e4m3fn", "int8"))
    for m in (8, 16, 48, 128, 256):
        yield _single(m, 14336, 4096, "bfloat16", "b")
    yield from (_single(32, 4096, 11008, "float16", "b"), _single(16, 4096, 14336))
    yield from (replace(_single(n, 2**26 // n, n), batched=False) for n in (32, 100, 256))
    yield from (_single(8192, 128, 8192, dtype) for dtype in ("float32", "bfloat16"))
    yield from (_batch(n, n, n, dtype) for n in (128, 512) for dtype in ("float32", "bfloat16"))
    yield from map(_grouped, ("float32", "bfloat16"))
    yield from map(_fused, ("float32", "bfloat16"))


def _random(dtype: str, must: float) -> Iterator[Row]:
    """Log-uniform from 16 to 8192, half in multiples of 8. The model was fitted on others."""
    title = f"{_RANDOM_SHAPES} random shapes in {dtype}"
    device = Group(f"gpu/gemm-random-{dtype}", f"{title}, the GPU's time", mean_must=must)
    calls = Group(f"gpu/gemm-random-{dtype}-calls", f"{title}, whole calls", mean_must=must)
    drawn = np.exp(np.random.default_rng(0).uniform(*np.log([16, 8192]), (_RANDOM_SHAPES, 3)))
    for i, sizes in enumerate(drawn):
        multiple = 8 if i % 2 else 1
        row = _single(*(round(size / multiple) * multiple for size in sizes), dtype)
        row = replace(row, peers={"torch": row.peers["torch"]}, streams_memory=False)
        yield from (
            replace(row, group=device, clock="graph"),
            replace(row, group=calls, clock="wall"),
        )


def rows() -> Iterator[Row]:
    yield from (replace(row, group=TARGETS, must=must) for row, must in _targets())
    yield from (replace(row, group=NEIGHBOURS) for row in _neighbours())
    for dtype in ("bfloat16", "float32", "float64"):
        yield from (_capped(n, dtype) for n in (1024, 4096))
    yield from _random("float32", 1.3)
    yield from _random("bfloat16", 1.0)
