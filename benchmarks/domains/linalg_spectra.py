"""Eigenvalues and singular values. The vectors are computed too, and the values are checked."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, jitted, plain
from ferrum_numba.backends.cpu.pool import thread_count

TARGETS = Group("gpu/linalg-spectra", "Eigenvalues and singular values")
NEIGHBOURS = Group("gpu/linalg-spectra-neighbours", "Other sizes and dtypes of eigh and svd")
BATCHES = Group("cpu/linalg-spectra/batched", "Batches of small eigh and svd against NumPy", 3.0)
SINGLE = Group("cpu/linalg-spectra/single", "Single eigh and svd against NumPy", 0.5)

_MATRICES = 16384
_REALS = ("float32", "float64")
_LINALG = {"torch": "torch", "cupy": "cupy", "jax": "jax.numpy", "numpy": "numpy"}


def _values(name: str, library: str, a: Any) -> Any:
    linalg = importlib.import_module(library).linalg
    if name == "svd":
        return linalg.svd(a, full_matrices=False)[1]
    if name == "eigh":  # of the lower triangle, which JAX must be told
        return linalg.eigh(a, **({"symmetrize_input": False} if "jax" in library else {}))[0]
    return getattr(linalg, name)(a)


def _row(group: Group, name: str, shape: tuple[int, ...], dtype: str = "float32") -> Row:
    calls = {peer: partial(_values, name, library) for peer, library in _LINALG.items()}
    peers = {peer: plain(peer, calls[peer]) for peer in ("torch", "cupy")}
    return Row(
        group, f"{name}-{'x'.join(map(str, shape))}" + f"-{dtype}" * (dtype != "float32"), "cuda",
        (Input(shape, dtype),), plain("torch", partial(_values, name, fn.__name__)), calls["numpy"],
        peers | {"jax": jitted(calls["jax"])}, clock="wall", batched=len(shape) > 2,
        streams_memory=False,
    )  # fmt: skip


def _on_the_cpu(group: Group, name: str, shape: tuple[int, ...], dtype: str) -> Row:
    def theirs(a: np.ndarray) -> Call:
        import threadpoolctl

        threadpoolctl.threadpool_limits(thread_count(), "blas")
        return partial(_values, name, "numpy", a)

    row = _row(group, name, shape, dtype)
    return replace(
        row, device="cpu", ours=row.ours._replace(arrays="numpy"),
        peers={"numpy": Form("numpy", theirs)}, threads=thread_count(), explainable=False,
    )  # fmt: skip


def rows() -> Iterator[Row]:
    for name, n in (("eigh", 4), ("eigh", 16), ("eigh", 32), ("svd", 16)):
        yield replace(_row(TARGETS, name, (_MATRICES, n, n)), must=2.0)
    for name, must in (("eigh", 0.3), ("svd", 0.85)):
        yield replace(_row(TARGETS, name, (2048, 2048)), must=must)
    for name in ("eigh", "svd"):
        for count, n in ((_MATRICES, 3), (_MATRICES, 17), (1024, 33), (1024, 64), (128, 128)):
            yield _row(NEIGHBOURS, name, (count, n, n))
        yield from (_row(NEIGHBOURS, name, (n, n)) for n in (32, 256, 1000, 2049, 4096))
        for dtype in ("float64", "complex64"):
            yield _row(NEIGHBOURS, name, (_MATRICES, 16, 16), dtype)
            yield _row(NEIGHBOURS, name, (2048, 2048), dtype)
        for dtype in _REALS:
            yield from (
                _on_the_cpu(BATCHES, name, (32768 // n**2, n, n), dtype) for n in (4, 8, 16)
            )
            yield from (_on_the_cpu(SINGLE, name, (n, n), dtype) for n in (32, 128, 512))
    yield from (_row(NEIGHBOURS, name, (2048, 2048)) for name in ("eigvalsh", "svdvals"))
    yield from (_row(NEIGHBOURS, "svd", shape) for shape in ((65536, 64), (512, 4096)))
