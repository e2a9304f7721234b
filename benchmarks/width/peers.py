"""The library function that a user would call in place of ours, for each kind of array.

A record's reference is never used: it is written to be plainly right, and is often slow.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

# For each of our namespaces, the modules in which a function of the same name is sought.
_NAMESAKES = {
    "numpy": {
        "": ["numpy", "numpy.lib.stride_tricks"],
        "fft": ["scipy.fft"],
        "linalg": ["numpy.linalg", "scipy.linalg"],
        "ndimage": ["scipy.ndimage"],
        "signal": ["scipy.signal", "pywt", "librosa.feature", "librosa"],
    },
    "cupy": {
        "": ["cupy", "cupy.lib.stride_tricks"],
        "fft": ["cupyx.scipy.fft"],
        "linalg": ["cupy.linalg", "cupyx.scipy.linalg"],
        "ndimage": ["cupyx.scipy.ndimage"],
        "signal": ["cupyx.scipy.signal"],
    },
    "torch": {
        "": ["torch"],
        "fft": ["torch.fft"],
        "linalg": ["torch.linalg"],
        "dnn": ["torch.nn.functional"],
    },
}
_OTHER_NAMES = {
    "numpy": {"scatter_add": "numpy:add.at"},
    "cupy": {
        "scatter_add": "cupy:add.at",
        "linalg.outer": "cupy:outer",
        "linalg.trace": "cupy:trace",
        "blas.gemm": "cupy:matmul",
        "blas.gemv": "cupy:matmul",
        "blas.ger": "cupy:outer",
        "blas.dot": "cupy:dot",
        "blas.dotc": "cupy:vdot",
        "blas.copy": "cupy:copy",
        "blas.nrm2": "cupy.cublas:nrm2",
        "blas.asum": "cupy.cublas:asum",
        "blas.trsm": "cupyx.scipy.linalg:solve_triangular",
        "blas.trsv": "cupyx.scipy.linalg:solve_triangular",
    },
    "torch": {
        "max": "torch:amax",
        "min": "torch:amin",
        "equal": "torch:eq",
        "power": "torch:pow",
        "copy": "torch:clone",
        "repeat": "torch:repeat_interleave",
        "take_along_axis": "torch:take_along_dim",
        "top_k": "torch:topk",
        "unstack": "torch:unbind",
        "linalg.outer": "torch:outer",
        "linalg.trace": "torch:trace",
        "matvec": "torch:mv",
        "vecmat": "torch:matmul",
        "vecdot": "torch.linalg:vecdot",
        "blas.gemm": "torch:mm",
        "blas.gemv": "torch:mv",
        "blas.ger": "torch:outer",
        "blas.dot": "torch:dot",
        "blas.dotc": "torch:vdot",
        "blas.copy": "torch:clone",
        "blas.nrm2": "torch.linalg:vector_norm",
    },
}


def _scipy_blas() -> dict[str, Function]:
    """BLAS is given each matrix's transpose, which is in Fortran's order and so is not copied."""
    from scipy.linalg import get_blas_funcs

    found = functools.cache(lambda name, dtype: get_blas_funcs(name, dtype=dtype))

    def on_the_right(name: str) -> Function:
        return lambda a, b: found(name, a.dtype)(1, a.T, b.T, side=1, lower=1).T

    def on_vector(name: str) -> Function:
        return lambda a, x: found(name, a.dtype)(a.T, x, lower=1, trans=1)

    def on_vectors(name: str) -> Function:
        return lambda x, *others, **options: found(name, x.dtype)(x, *others, **options)

    routines = {
        **{name: on_vectors(name) for name in ("dot", "dotc", "nrm2", "asum", "rot", "swap")},
        **{name: on_the_right(name) for name in ("symm", "hemm", "trmm", "trsm")},
        **{name: on_vector(name) for name in ("trmv", "trsv")},
        "axpy": lambda x, y, alpha: found("axpy", x.dtype)(x, y.copy(), a=alpha),
        "scal": lambda x, alpha: alpha * x,
        "copy": lambda x: x.copy(),
        "gemv": lambda a, x: a @ x,
        "gemm": lambda a, b: a @ b,
        "ger": lambda x, y: found("ger", x.dtype)(1, y, x).T,
        "symv": lambda a, x: found("symv", a.dtype)(1, a.T, x, lower=1),
        "syr": lambda x: found("syr", x.dtype)(1, x, lower=1).T,
        "syrk": lambda a: found("syrk", a.dtype)(1, a.T, trans=1, lower=1).T,
        "herk": lambda a: found("herk", a.dtype)(1, a.T, trans=2, lower=1).T,
        "syr2k": lambda a, b: found("syr2k", a.dtype)(1, a.T, b.T, trans=1, lower=1).T,
    }
    return {f"blas.{name}": routine for name, routine in routines.items()}


def _torch_forms() -> dict[str, Function]:
    import torch
    from torch.nn import functional

    return {
        "blas.axpy": lambda x, y, alpha: torch.add(y, x, alpha=alpha),
        "blas.scal": lambda x, alpha: torch.mul(x, alpha),
        "blas.trsm": functools.partial(torch.linalg.solve_triangular, upper=True),
        "linalg.lu_solve": lambda factors, b: torch.linalg.lu_solve(factors[0], factors[1] + 1, b),
        "linalg.cho_solve": lambda factor, b: torch.cholesky_solve(b, factor[0], not factor[1]),
        "dnn.global_avg_pool": lambda x: functional.adaptive_avg_pool2d(x, 1).flatten(1),
        "dnn.global_max_pool": lambda x: torch.amax(x, (2, 3)),
    }


@functools.cache
def _adapted(kind: str) -> dict[str, Function]:
    """Those that take their arguments otherwise."""
    return {"numpy": _scipy_blas, "torch": _torch_forms}.get(kind, dict)()


@functools.cache
def peer_of(name: str, kind: str) -> Function | None:
    """None if the library is not installed, or has no such function."""
    namespace, _, last = name.rpartition(".")
    places = [f"{module}:{last}" for module in _NAMESAKES[kind].get(namespace, ())]
    with contextlib.suppress(ImportError):
        if name in _adapted(kind):
            return _adapted(kind)[name]
    for place in filter(None, [_OTHER_NAMES[kind].get(name), *places]):
        with contextlib.suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(place)
    return None
