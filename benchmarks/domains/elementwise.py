"""Elementwise functions: on a GPU against PyTorch, CuPy and JAX, and on the CPU against NumPy."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, compiled, jitted, plain
from ferrum_numba.backends.cpu.pool import thread_count

TARGETS = Group("gpu/elementwise", "Elementwise functions on the GPU")
NEIGHBOURS = Group("gpu/elementwise-neighbours", "Elementwise functions, other dtypes and layouts")
SMALL = Group("gpu/elementwise-small", "1024 elements: whole calls from Python")

Expression = Callable[..., Any]  # of a namespace and the arrays

_N = 8192
_CPU_FUNCTIONS = ("sqrt", "exp", "expm1", "log", "log1p", "sin", "tan", "tanh", "atan", "asinh")


def _in(module: str, expression: Expression) -> Callable[..., Any]:
    return lambda *arrays: expression(importlib.import_module(module), *arrays)


def _bound(kind: Any, module: str, expression: Expression) -> Form:
    return Form(kind, lambda *arrays: partial(expression, importlib.import_module(module), *arrays))


def _gpu_row(group: Group, case: str, expression: Expression, *inputs: Input) -> Row:
    peers = {kind: _bound(kind, kind, expression) for kind in ("torch", "cupy")}
    peers["jax"] = jitted(_in("jax.numpy", expression))
    ours, must = _bound("torch", "ferrum_numba", expression), 0.97 if group is TARGETS else None
    return Row(
        group, case, "cuda", inputs, ours, partial(expression, np), peers, must, batched=False
    )


def _add(xp: Any, a: Any, b: Any) -> Any:
    return xp.add(a, b)


def _unary(name: str) -> Expression:
    return lambda xp, x: getattr(xp, name)(x)


def _chain(xp: Any, x: Any, y: Any) -> Any:
    return xp.tanh(0.5 * x + y) * xp.exp(-x * x) + 1.5


def _fused_by_cupy(*arrays: Any) -> Call:
    import cupy

    return partial(cupy.fuse(kernel_name="chain")(lambda x, y: _chain(cupy, x, y)), *arrays)


def _transposed_copy(x: Input) -> Row:
    def ours(array: Any) -> Call:
        return partial(fn.ascontiguousarray, array.T)

    peers = {
        "torch": plain("torch", lambda array: array.T.contiguous()),
        "cupy": plain("cupy", lambda array: array.T.copy()),
        "jax": jitted(lambda array: array.T),
    }
    case = f"transposed-copy-{x.shape[0]}-{x.dtype}"
    return Row(
        NEIGHBOURS, case, "cuda", (x,), Form("torch", ours), np.transpose, peers, batched=False
    )


def _gpu_rows() -> Iterator[Row]:
    square, odd = Input((_N, _N), "float32"), Input((_N - 1, _N - 1), "float32")
    half, row = square._replace(dtype="float16"), Input((_N,), "float32")
    yield _gpu_row(TARGETS, "add", _add, square, square)
    yield _gpu_row(TARGETS, "exp", _unary("exp"), square)
    yield _gpu_row(TARGETS, "add-row", _add, square, row)
    yield _gpu_row(TARGETS, "add-column", _add, square, Input((_N, 1), "float32"))
    chain = _gpu_row(TARGETS, "fused-chain", _chain, square, square)
    fusers = {"torch.compile": compiled(_in("torch", _chain)), "cupy": Form("cupy", _fused_by_cupy)}
    ours = plain("torch", fn.fuse(partial(_chain, np)))
    yield replace(chain, ours=ours, peers={**chain.peers, **fusers})
    yield replace(_transposed_copy(square), group=TARGETS, must=0.97)

    yield _transposed_copy(odd)
    yield _transposed_copy(half)
    yield _gpu_row(NEIGHBOURS, "add-float16", _add, half, half)
    yield _gpu_row(NEIGHBOURS, "tanh-float16", _unary("tanh"), half)
    yield _gpu_row(NEIGHBOURS, "sin", _unary("sin"), square)
    yield _gpu_row(NEIGHBOURS, "times-scalar", lambda xp, x: xp.multiply(x, 2.5), square)
    yield _gpu_row(NEIGHBOURS, "add-odd-row", _add, odd, Input((_N - 1,), "float32"))
    triples = Input((_N * _N // 3, 3), "float32")
    yield _gpu_row(NEIGHBOURS, "add-short-row", _add, triples, Input((3,), "float32"))
    yield _gpu_row(NEIGHBOURS, "add-transposed", lambda xp, a, b: xp.add(a, b.T), square, square)
    line = Input((_N * _N,), "float32")
    yield _gpu_row(NEIGHBOURS, "misaligned", lambda xp, x: xp.subtract(x[1:], x[:-1]), line)
    tiny = Input((1024,), "float32")
    yield replace(_gpu_row(SMALL, "add", _add, tiny, tiny), clock="wall", streams_memory=False)


def _make_positive(array: Any) -> None:
    np.abs(array, out=array)


def _cpu_rows() -> Iterator[Row]:
    """NumPy has one thread, so the target is meant for a run with NUMBA_NUM_THREADS=1."""
    threads = thread_count()
    group = Group("cpu/elementwise", "Elementwise functions against NumPy", least_must=0.9)

    def row(case: str, expression: Expression, *inputs: Input) -> Row:
        ours, theirs = partial(expression, fn), partial(expression, np)
        return Row(
            group, case, "cpu", inputs, plain("numpy", ours), theirs,
            {"numpy": plain("numpy", theirs)}, clock="wall", threads=threads, batched=False,
            streams_memory=False,
        )  # fmt: skip

    for size, n in (("cached", 512), ("streamed", 4096)):
        square = Input((n, n), "float32")
        yield row(f"add-{size}", _add, square, square)
        yield row(f"add-row-{size}", _add, square, Input((n,), "float32"))
        yield row(f"add-transposed-{size}", lambda xp, a, b: xp.add(a, b.T), square, square)
        chain = row(f"fused-chain-{size}", _chain, square, square)
        yield replace(chain, ours=plain("numpy", fn.fuse(partial(_chain, np))))
    for dtype in ("float32", "float64"):
        x = Input((512, 512), dtype, _make_positive)
        yield from (row(f"{name}-{dtype}", _unary(name), x) for name in _CPU_FUNCTIONS)
        yield row(f"pow-{dtype}", lambda xp, a, b: xp.pow(a, b), x, x)


def rows() -> Iterator[Row]:
    yield from _gpu_rows()
    yield from _cpu_rows()
