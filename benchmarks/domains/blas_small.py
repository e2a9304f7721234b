"""Matrix products that memory or the call itself limits: tiny batches, and vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import ferrum_numba as fn
from benchmarks.rows import Form, Group, Input, Row, jitted, plain

TARGETS = Group("gpu/blas-small", "Batches of tiny matrices, and matrices by vectors")
NEIGHBOURS = Group("gpu/blas-small-neighbours", "Tiny batches and vectors, other shapes and dtypes")
CALLS = Group("gpu/blas-small-calls", "Small matrix products, on the GPU alone and as whole calls")

_ELEMENTS = 2**24
Shape = tuple[int, ...]


def _product(case: str, a: Shape, b: Shape, dtype: str, turned: str = "") -> Row:
    """The operands that `turned` names are transposed views of their inputs."""

    def viewed(multiply: Callable[..., Any]) -> Callable[..., Any]:
        def bind(x: Any, y: Any) -> Any:
            x, y = (z.swapaxes(-1, -2) if name in turned else z for name, z in (("a", x), ("b", y)))
            return lambda: multiply(x, y)

        return bind

    inputs = tuple(
        Input((*shape[:-2], *shape[:-3:-1]) if name in turned else shape, dtype)
        for name, shape in (("a", a), ("b", b))
    )
    peers = {"torch": Form("torch", viewed(operator.matmul))}
    if dtype != "bfloat16":
        peers["cupy"] = Form("cupy", viewed(operator.matmul))
    words = [case, *[dtype] * (dtype != "float32"), *(f"{name}T" for name in turned)]
    return Row(
        NEIGHBOURS, "-".join(words), "cuda", inputs, Form("torch", viewed(fn.matmul)),
        lambda x, y: viewed(operator.matmul)(x, y)(), peers, checked_on_host=False,
        batched=len(a) > 2 or (len(a) == 2 and "a" not in turned), batched_inputs=1 + (len(b) > 2),
    )  # fmt: skip


def _exact_in_jax(x: Any, y: Any) -> Any:
    import jax

    return jax.numpy.matmul(x, y, precision="highest")


def _batch(m: int, k: int, n: int, dtype: str = "float32", turned: str = "") -> Row:
    count = _ELEMENTS // max(m * k, k * n, m * n)
    return _product(f"batch-{m}x{k}x{n}", (count, m, k), (count, k, n), dtype, turned)


def _single(m: int, k: int, n: int, dtype: str = "float32", turned: str = "") -> Row:
    return _product(f"{m}x{k}x{n}", (m, k), (k, n), dtype, turned)


def _gemv(size: int, dtype: str = "float32", turned: str = "") -> Row:
    return _product(f"gemv-{size}", (size, size), (size,), dtype, turned)


def _targets() -> Iterator[Row]:
    for n, must in ((3, 1.1), (4, 1.2), (8, 3.0), (16, 2.0), (32, 1.0)):
        row = _batch(n, n, n)
        yield replace(
            row, must=must, floor_suffices=True, peers={**row.peers, "jax": jitted(_exact_in_jax)}
        )
    for turned in ("", "a"):
        yield replace(_gemv(16384, turned=turned), must=0.95)
    for k, n in ((4096, 14336), (14336, 4096)):
        yield from (replace(_single(1, k, n, "bfloat16", x), must=0.95) for x in ("", "b"))


def _neighbours() -> Iterator[Row]:
    yield from (_batch(n, n, n) for n in (2, 5, 7, 12, 24, 31, 40, 48))
    for n in (3, 16, 32):
        yield from (_batch(n, n, n, turned=x) for x in "ab")
        yield from (_batch(n, n, n, x) for x in ("bfloat16", "float64", "complex64"))
        yield _batch(n, n, 1)
        yield _single(_ELEMENTS // n, n, n)
    yield from (_batch(3, 20, 6), _batch(64, 64, 1), _batch(1, 500, 1), _single(3, 3, 2**22))
    for turned in ("", "a"):
        yield from (_gemv(8191, turned=turned), _gemv(8192, "float64", turned))
    for turned in ("", "b"):
        yield _single(4, 8192, 8192, turned=turned)
        yield _single(4, 4096, 14336, "bfloat16", turned)
    yield _single(1, 2**19, 100)


def _calls() -> Iterator[Row]:
    for row in (_single(16, 16, 16), _gemv(1024)):
        row = replace(row, group=CALLS, streams_memory=False)
        only_torch = {"torch": row.peers["torch"]}
        yield replace(row, case=f"{row.case}-device", peers=only_torch, clock="graph")
        for kind in ("torch", "cupy", "tensor"):
            ours = plain(kind, fn.matmul)
            yield replace(row, case=f"{row.case}-call-{kind}", ours=ours, clock="wall")


def rows() -> Iterator[Row]:
    yield from (replace(row, group=TARGETS) for row in _targets())
    yield from _neighbours()
    yield from _calls()
