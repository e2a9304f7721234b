"""BLAS levels 1 to 3: on a GPU against PyTorch and cuBLAS, on the CPU against SciPy's OpenBLAS.

Matrices are row-major, so the Fortran routines are asked for the transposed problem and copy none.
"""

from __future__ import annotations

import ctypes
import importlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, plain
from ferrum_numba import blas
from ferrum_numba.backends.cpu.pool import thread_count

TARGETS = Group("gpu/blas-levels", "Triangular solves on the GPU")
NEIGHBOURS = Group("gpu/blas-levels-neighbours", "Triangular solves, other shapes and dtypes")
ROUTINES = Group("gpu/blas-levels-routines", "Each routine of levels 1 to 3 on the GPU")
ON_CPU = Group("cpu/blas-levels", "Levels 1 to 3 against SciPy")

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_UPPER = _RIGHT = _T = 1  # cuBLAS's constants
_N, _C, _NON_UNIT = 0, 2, 0


def _solvable(a: Any) -> None:
    n = a.shape[-1]
    a *= 0.5 / n**0.5
    a[..., range(n), range(n)] += 2


def _positive(x: Any) -> None:
    """A sum that does not cancel can be checked to its last bits."""
    x += 4


def _torch() -> Any:
    return importlib.import_module("torch")


def _cublas(name: str, *arguments: Any) -> None:
    """A routine that PyTorch does not offer, from the library that it has loaded."""
    torch = _torch()
    dtype = str(next(x.dtype for x in arguments if torch.is_tensor(x))).removeprefix("torch.")
    library = ctypes.CDLL(f"libcublas.so.{torch.version.cuda.partition('.')[0]}")
    routine = getattr(library, f"cublas{_PREFIXES[dtype].upper()}{name}_v2")
    factors = {x: np.array(x, dtype) for x in arguments if isinstance(x, float)}

    def passed(x: Any) -> Any:
        if isinstance(x, int):
            return x
        return ctypes.c_void_p(factors[x].ctypes.data if isinstance(x, float) else x.data_ptr())

    if status := routine(
        ctypes.c_void_p(torch.cuda.current_blas_handle()), *map(passed, arguments)
    ):
        raise RuntimeError(f"cuBLAS's {name} returned {status}")


def _through_cublas(name: str, arguments: Callable[..., Any], start: Callable[..., Any]) -> Form:
    """`arguments(n, *inputs, out)` are the routine's, and `start(*inputs)` gives its `out`."""

    def call(*inputs: Any) -> Any:
        out = start(*inputs)
        _cublas(name, *arguments(len(inputs[0]), *inputs, out))
        return out

    return plain("torch", call)


def _library(x: Any) -> Any:
    """References run in double precision where the data is."""
    return np if isinstance(x, np.ndarray) else _torch()


def _tril(a: Any, k: int = 0) -> Any:
    return _library(a).tril(a, k)


def _solved(a: Any, b: Any) -> Any:
    return _library(a).linalg.solve(_tril(a), b)


def _trsm(n: int, columns: int, dtype: str = "float32", batch: int = 0, right: bool = False) -> Row:
    def in_torch(a: Any, b: Any) -> Any:
        return _torch().linalg.solve_triangular(a, b, upper=False, left=not right)

    leading, ours = (batch,) * bool(batch), partial(blas.trsm, lower=True, side=int(right))
    words = ["trsm", *map(str, leading), f"{n}x{columns}", *["right"] * right]
    b = Input((*leading, *((columns, n) if right else (n, columns))), dtype)
    return Row(
        NEIGHBOURS, "-".join(words if dtype == "float32" else [*words, dtype]), "cuda",
        (Input((*leading, n, n), dtype, _solvable), b), plain("torch", ours), in_torch,
        {"torch": plain("torch", in_torch)},
        batched=False, streams_memory=bool(batch), checked_on_host=False,
    )  # fmt: skip


class _Routine(NamedTuple):
    """`inputs` has "v" for a vector, "m" a matrix and "t" a solvable one. `peers` are on a GPU."""

    level: int
    inputs: str
    ours: Callable[..., Any]
    reference: Callable[..., Any]
    in_scipy: Callable[..., Any]  # takes SciPy's routine and the inputs
    peers: dict[str, Form]
    dtype: str = "float32"
    updates: bool = False


def _in_torch(function: Callable[..., Any]) -> dict[str, Form]:
    return {"torch": plain("torch", lambda *inputs: function(_torch(), *inputs))}


def _in_cublas(name: str, arguments: Any, start: Any = lambda a, x: x.new_empty(x.shape)) -> Any:
    return {"torch": _through_cublas(name, arguments, start)}


def _in_cupy(name: str) -> dict[str, Form]:
    def call(x: Any) -> Any:
        out = importlib.import_module("cupy").empty((), "i4" if name == "iamax" else x.dtype)
        getattr(importlib.import_module("cupy.cublas"), name)(x, out=out)
        return out - 1 if name == "iamax" else out

    return {"cupy": plain("cupy", call)}


def _full(a: Any) -> Any:
    """The Hermitian matrix of a lower triangle."""
    return _tril(a, -1) + _tril(a, -1).conj().T + _library(a).diag(a.diagonal().real)


def _lower(function: Callable[..., Any]) -> Callable[..., Any]:
    return partial(function, lower=True)


def _level_1() -> Iterator[tuple[str, _Routine]]:
    def first(*inputs: Any) -> Any:
        return inputs[0]

    yield "axpy", _Routine(
        1, "vv", lambda y, x: blas.axpy(x, y, alpha=0.5, out=y), lambda y, x: y + x / 2,
        lambda f, y, x: f(x, y, a=0.5), _in_torch(lambda _, y, x: y.add_(x, alpha=0.5)),
        updates=True,
    )  # fmt: skip
    yield "scal", _Routine(
        1, "v", lambda x: blas.scal(x, alpha=-1.0, out=x), lambda x: -x, lambda f, x: f(-1.0, x),
        _in_torch(lambda _, x: x.mul_(-1.0)), updates=True,
    )  # fmt: skip
    yield "copy", _Routine(
        1, "vv", lambda y, x: blas.copy(x, out=y), lambda y, x: x, lambda f, y, x: f(x, y),
        _in_torch(lambda _, y, x: y.copy_(x)), updates=True,
    )  # fmt: skip
    yield "swap", _Routine(
        1, "vv", lambda x, y: blas.swap(x, y)[0], lambda x, y: y, lambda f, x, y: f(x, y)[0],
        _in_cublas("swap", lambda n, x, y, _: (n, x, 1, y, 1), first), updates=True,
    )  # fmt: skip
    yield "rot", _Routine(
        1, "vv", lambda x, y: blas.rot(x, y, c=0.6, s=0.8, out=(x, y))[0],
        lambda x, y: 0.6 * x + 0.8 * y,
        lambda f, x, y: f(x, y, 0.6, 0.8, overwrite_x=True, overwrite_y=True)[0],
        _in_cublas("rot", lambda n, x, y, _: (n, x, 1, y, 1, 0.6, 0.8), first), updates=True,
    )  # fmt: skip

    def number(f: Any, *inputs: Any) -> Any:
        return np.asarray(f(*inputs))

    yield (
        "dot",
        _Routine(1, "vv", blas.dot, operator.matmul, number, _in_torch(lambda t, *x: t.dot(*x))),
    )
    in_torch = _in_torch(lambda t, *x: t.vdot(*x))
    yield (
        "dotc",
        _Routine(1, "vv", blas.dotc, lambda x, y: x.conj() @ y, number, in_torch, "complex64"),
    )
    in_torch = _in_torch(lambda t, x: t.linalg.vector_norm(x))
    yield (
        "nrm2",
        _Routine(1, "v", blas.nrm2, lambda x: (x @ x) ** 0.5, number, in_torch | _in_cupy("nrm2")),
    )
    for name, reference in (("asum", lambda x: abs(x).sum()), ("iamax", lambda x: abs(x).argmax())):
        yield name, _Routine(1, "v", getattr(blas, name), reference, number, _in_cupy(name))


def _level_2() -> Iterator[tuple[str, _Routine]]:
    yield "gemv", _Routine(
        2, "mv", blas.gemv, operator.matmul, lambda f, a, x: f(1, a.T, x, trans=1),
        _in_torch(lambda t, a, x: t.mv(a, x)),
    )  # fmt: skip
    yield "ger", _Routine(
        2, "mvv", lambda a, x, y: blas.ger(x, y, a, out=a), lambda a, x, y: a + x[:, None] * y,
        lambda f, a, x, y: f(1, y, x, a=a.T, overwrite_a=True).T,
        _in_cublas("ger", lambda n, a, x, y, _: (n, n, 1.0, y, 1, x, 1, a, n), lambda a, x, y: a),
        updates=True,
    )  # fmt: skip
    yield "syr", _Routine(
        2, "mv", lambda a, x: blas.syr(x, a, lower=True, out=a),
        lambda a, x: a + _tril(x[:, None] * x),
        lambda f, a, x: f(1, x, a=a.T, overwrite_a=True).T,
        _in_cublas("syr", lambda n, a, x, _: (_UPPER, n, 1.0, x, 1, a, n), lambda a, x: a),
        updates=True,
    )  # fmt: skip
    for name, dtype in (("symv", "float32"), ("hemv", "complex64")):
        yield name, _Routine(
            2, "mv", lambda a, x: blas.hemv(a.mT, x), lambda a, x: x @ _full(a),
            lambda f, a, x: f(1, a.T, x),
            _in_cublas(name, lambda n, a, x, y: (_UPPER, n, 1.0, a, n, x, 1, 0.0, y, 1)), dtype,
        )  # fmt: skip
    for name, reference in (
        ("trmv", lambda a, x: _tril(a) @ x),
        ("trsv", _solved),
    ):
        peers = _in_cublas(
            name, lambda n, a, x, y: (_UPPER, _T, _NON_UNIT, n, a, n, y, 1), lambda a, x: x.clone()
        )
        ours = _lower(getattr(blas, name))
        yield name, _Routine(2, "tv", ours, reference, lambda f, a, x: f(a.T, x, trans=1), peers)


def _level_3() -> Iterator[tuple[str, _Routine]]:
    def zeros(a: Any, *_: Any) -> Any:
        return a.new_zeros(a.shape)

    def rank_k(trans: int, n: int, *matrices: Any) -> tuple[Any, ...]:
        *factors, c = matrices
        return _UPPER, trans, n, n, 1.0, *(x for a in factors for x in (a, n)), 0.0, c, n

    for name, dtype in (("symm", "float32"), ("hemm", "complex64")):
        yield name, _Routine(
            3, "mm", _lower(getattr(blas, name)), lambda a, b: _full(a) @ b,
            lambda f, a, b: f(1, a.T, b.T, side=1).T,
            _in_cublas(name, lambda n, a, b, c: (_RIGHT, _UPPER, n, n, 1.0, a, n, b, n, 0.0, c, n)),
            dtype,
        )  # fmt: skip
    for name, dtype, trans in (("syrk", "float32", _T), ("herk", "complex64", _C)):
        yield name, _Routine(
            3, "m", _lower(getattr(blas, name)), lambda a: _tril(a @ a.conj().T),
            lambda f, a, trans=trans: f(1, a.T, trans=trans).T,
            _in_cublas(name, partial(rank_k, trans), zeros),
            dtype,
        )  # fmt: skip
    yield "syr2k", _Routine(
        3, "mm", _lower(blas.syr2k), lambda a, b: _tril(a @ b.T + b @ a.T),
        lambda f, a, b: f(1, a.T, b.T, trans=1).T,
        _in_cublas("syr2k", partial(rank_k, _T), zeros),
    )  # fmt: skip

    def in_scipy(f: Any, a: Any, b: Any) -> Any:
        return f(1, a.T, b.T, side=1).T

    flags = _RIGHT, _UPPER, _N, _NON_UNIT
    peers = _in_cublas("trmm", lambda n, a, b, c: (*flags, n, n, 1.0, a, n, b, n, c, n))
    yield "trmm", _Routine(3, "tm", _lower(blas.trmm), lambda a, b: _tril(a) @ b, in_scipy, peers)
    peers = _in_torch(lambda t, a, b: t.linalg.solve_triangular(a, b, upper=False))
    yield "trsm", _Routine(3, "tm", _lower(blas.trsm), _solved, in_scipy, peers)


def _on_copies(form: Form) -> Form:
    def bind(*inputs: Any) -> Call:
        return form.bind(*(fn.blas.copy(x) for x in inputs))

    return form._replace(bind=bind)


def _row(name: str, routine: _Routine, n: int, on_gpu: bool) -> Row:
    dtype, adjust = routine.dtype, _positive if routine.level == 1 else None
    kinds = {
        "v": Input((n,), dtype, adjust),
        "m": Input((n, n), dtype),
        "t": Input((n, n), dtype, _solvable),
    }
    prefixed = f"i{_PREFIXES[dtype]}amax" if name == "iamax" else _PREFIXES[dtype] + name
    in_scipy = plain("numpy", partial(routine.in_scipy, getattr(scipy.linalg.blas, prefixed)))
    ours = plain("torch" if on_gpu else "numpy", routine.ours)
    peers = routine.peers if on_gpu else {"scipy": in_scipy}
    if routine.updates:
        ours, peers = _on_copies(ours), {key: _on_copies(form) for key, form in peers.items()}
    row = Row(
        ROUTINES, f"{name}-{n}", "cuda", tuple(kinds[kind] for kind in routine.inputs), ours,
        routine.reference, peers, batched=False, streams_memory=False, checked_on_host=not on_gpu,
    )  # fmt: skip
    if on_gpu:
        return row
    return replace(row, group=ON_CPU, device="cpu", clock="wall", threads=thread_count())


def rows() -> Iterator[Row]:
    yield replace(_trsm(8192, 8192), group=TARGETS, must=1.3)
    yield from (_trsm(n, n) for n in (256, 1024, 2048, 4096, 5001))
    yield from (_trsm(4096, columns) for columns in (1, 16, 256))
    yield from (_trsm(4096, 4096, right=True), _trsm(64, 2**18))
    yield from (_trsm(4096, 4096, dtype) for dtype in ("float64", "complex64"))
    yield from (_trsm(n, n, batch=2**22 // n**2) for n in (4, 16, 32, 128))
    yield from (_trsm(32, 1, batch=8192), _trsm(512, 1, batch=64), _trsm(512, 512, batch=64))
    for name, routine in (*_level_1(), *_level_2(), *_level_3()):
        halved = 2 if routine.dtype == "complex64" else 1
        yield _row(name, routine, (2**25, 8192, 4096 // halved)[routine.level - 1], on_gpu=True)
        yield _row(name, routine, (2**22, 2048, 1024 // halved)[routine.level - 1], on_gpu=False)
