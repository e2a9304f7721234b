"""LU, Cholesky and QR. On a GPU, no contender waits to hear whether a matrix was singular."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

import ferrum_numba as fn
from benchmarks.domains.blas_levels import _solvable
from benchmarks.rows import Call, Form, Group, Input, Row, jitted, plain
from ferrum_numba.backends.cpu.pool import thread_count

TARGETS = Group("gpu/linalg-factors", "Batched solves and Cholesky, and large factorizations")
NEIGHBOURS = Group("gpu/linalg-factors-neighbours", "Factorizations of other shapes and dtypes")
BATCHED = Group("cpu/linalg-factors/batched", "Batches of small systems against NumPy", 3.0)
LARGE = Group("cpu/linalg-factors/large", "Large factorizations against NumPy and SciPy")
OTHERS = Group("cpu/linalg-factors/neighbours", "Other factorizations against NumPy")

_BATCH = 32768
_module = importlib.import_module


def _dominant(a: Any) -> None:
    """Well conditioned, so that a factor can be checked to its last bits."""
    _solvable(a[..., : a.shape[-1], :])


def _shuffled(a: Any) -> None:
    """So that nearly every step exchanges rows."""
    _dominant(a)
    a[...] = a[..., np.random.default_rng(0).permutation(a.shape[-2]).tolist(), :]


def _definite(a: Any) -> None:
    _dominant(a)
    a[...] = a + a.conj().swapaxes(-1, -2)


class _Function(NamedTuple):
    """Each library's form of it gives one array."""

    adjust: Callable[[Any], None]
    ours: Callable[..., Any]
    on_host: Callable[..., Any]
    torch: Callable[..., Any]
    cupy: Callable[..., Any]
    jax: Callable[..., Any]


def _everywhere(name: str, adjust: Any, in_torch: Callable[..., Any], **options: Any) -> _Function:
    def of(module: str) -> Callable[..., Any]:
        return lambda *inputs: getattr(_module(module), name)(*inputs, **options)

    ours = partial(getattr(fn.linalg, name), **(options or {"check": False}))
    return _Function(
        adjust, ours, of("numpy.linalg"), in_torch, of("cupy.linalg"), of("jax.numpy.linalg")
    )


def _torch(name: str, position: int = 0, **options: Any) -> Callable[..., Any]:
    return lambda *inputs: getattr(_module("torch").linalg, name)(*inputs, **options)[position]


_FUNCTIONS = {
    "solve": _everywhere("solve", _shuffled, _torch("solve_ex")),
    "inv": _everywhere("inv", _shuffled, _torch("inv_ex")),
    "cholesky": _everywhere("cholesky", _definite, _torch("cholesky_ex")),
    "qr": _everywhere("qr", _dominant, _torch("qr", 1, mode="r"), mode="r"),
    "lu": _Function(
        _shuffled,
        lambda a: fn.linalg.lu_factor(a, check=False)[0],
        lambda a: scipy.linalg.lu_factor(a, check_finite=False)[0],
        _torch("lu_factor_ex"),
        lambda a: _module("cupyx.scipy.linalg").lu_factor(a, check_finite=False)[0],
        lambda a: _module("jax.scipy.linalg").lu_factor(a)[0],
    ),
}
_IN_SCIPY = {
    "lu": _FUNCTIONS["lu"].on_host,
    "cholesky": partial(scipy.linalg.cholesky, lower=True, check_finite=False),
    "qr": lambda a: scipy.linalg.qr(a, mode="r", check_finite=False)[0],
}


def _on_gpu(name: str, *shape: int, dtype: str = "float32", must: float | None = None) -> Row:
    function, batched = _FUNCTIONS[name], len(shape) > 2
    inputs = (
        Input(shape, dtype, function.adjust),
        *[Input((*shape[:-1], 1), dtype)] * (name == "solve"),
    )
    peers = {"torch": plain("torch", function.torch), "jax": jitted(function.jax)}
    if name != "lu" or not batched:
        peers["cupy"] = plain("cupy", function.cupy)
    case = "-".join([name, "x".join(map(str, shape)), *[dtype] * (dtype != "float32")])
    return Row(
        TARGETS if must else NEIGHBOURS, case, "cuda", inputs, plain("torch", function.ours),
        function.torch, peers, must, batched=batched, batched_inputs=len(inputs),
        streams_memory=batched, checked_on_host=False,
    )  # fmt: skip


def _with_as_many_threads(function: Callable[..., Any]) -> Form:
    def bind(*inputs: Any) -> Call:
        _module("threadpoolctl").threadpool_limits(thread_count(), "blas")
        return partial(function, *inputs)

    return Form("numpy", bind)


def _on_cpu(group: Group, name: str, *shape: int, dtype: str = "float32") -> Row:
    """SciPy competes for large matrices, since NumPy computes float32 in float64."""
    function = _FUNCTIONS[name]
    peers = {} if name == "lu" else {"numpy": function.on_host}
    if group is LARGE:
        peers["scipy"] = _IN_SCIPY[name]
    return replace(
        _on_gpu(name, *shape, dtype=dtype), group=group, device="cpu",
        ours=plain("numpy", function.ours), reference=function.on_host,
        peers={peer: _with_as_many_threads(call) for peer, call in peers.items()},
        must=0.5 if group is LARGE else None, clock="wall", threads=thread_count(),
        streams_memory=False, explainable=False, checked_on_host=True,
    )  # fmt: skip


def _gpu_rows() -> Iterator[Row]:
    for name, must in (("solve", 2.0), ("cholesky", 2.5)):
        yield from (_on_gpu(name, _BATCH, n, n, must=must) for n in (4, 16, 32))
        yield from (_on_gpu(name, _BATCH, n, n) for n in (3, 8, 17, 24))
        yield from (_on_gpu(name, 2**24 // n**2, n, n) for n in (4, 33, 64, 128, 256))
        yield from (_on_gpu(name, _BATCH, 16, 16, dtype=x) for x in ("float64", "complex64"))
    for name in ("inv", "lu", "qr"):
        yield from (_on_gpu(name, _BATCH // 8, n, n) for n in (4, 16, 32))
    for name in ("lu", "cholesky", "qr"):
        yield _on_gpu(name, 8192, 8192, must=0.85)
        yield from (_on_gpu(name, n, n) for n in (200, 1024, 2048, 5001, 16384))
        yield from (_on_gpu(name, 4096, 4096, dtype=x) for x in ("float64", "complex64"))
    yield from (_on_gpu("qr", 2**20, 16), _on_gpu("qr", 65536, 256))
    yield from (_on_gpu(name, 4096, 4096) for name in ("solve", "inv"))


def _cpu_rows() -> Iterator[Row]:
    for dtype in ("float32", "float64"):
        for name in ("solve", "cholesky"):
            sizes = 3, 4, 8, 16
            yield from (_on_cpu(BATCHED, name, 2**18 // n**2, n, n, dtype=dtype) for n in sizes)
        for name in ("lu", "cholesky", "qr"):
            yield from (_on_cpu(LARGE, name, n, n, dtype=dtype) for n in (256, 1024))
    for name in ("solve", "cholesky", "inv", "qr"):
        shapes = (8, 8), (64, 64), (256, 32, 32)
        yield from (_on_cpu(OTHERS, name, *shape, dtype="float64") for shape in shapes)
    yield _on_cpu(OTHERS, "solve", 512, 512, dtype="complex128")
    yield _on_cpu(OTHERS, "qr", 20000, 32, dtype="float64")


def rows() -> Iterator[Row]:
    yield from _gpu_rows()
    yield from _cpu_rows()
