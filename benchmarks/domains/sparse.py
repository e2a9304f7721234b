"""Sparse products and solvers, against cuSPARSE (through CuPy, PyTorch and JAX) and SciPy.

A row's input is the dense operand. Its matrix is made on the host, and moved before the timing.
The analysis that our first product makes is not timed.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row

TARGETS = Group("gpu/sparse", "Sparse products and conjugate gradients on the GPU")
NEIGHBOURS = Group("gpu/sparse-neighbours", "Other sparse work on the GPU, with no target")
ON_CPU = Group("cpu/sparse", "Sparse matrix times vector on the CPU", mean_must=1.3)
OTHERS_ON_CPU = Group("cpu/sparse-neighbours", "Other sparse work on the CPU, with no target")


def _stencil(side: int, axes: int, dtype: str) -> Any:
    size, steps = side**axes, [side**axis for axis in range(axes)]
    sides = [-(np.arange(size - step) // step % side < side - 1).astype(dtype) for step in steps]
    diagonals, offsets = (
        [np.full(size, 2 * axes, dtype), *sides * 2],
        [0, *steps, *np.negative(steps)],
    )
    return scipy.sparse.diags_array(diagonals, offsets=offsets, format="csr")


def _varying(size: int, dtype: str) -> Any:
    """The five-point pattern, with values that all differ."""
    pattern = _stencil(round(size**0.5), 2, dtype)
    return _with_lengths(np.diff(pattern.indptr), pattern.indices, dtype)


def _with_lengths(lengths: Any, columns: Any, dtype: str) -> Any:
    indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    data = np.random.default_rng(0).standard_normal(len(columns), np.float32).astype(dtype)
    matrix = scipy.sparse.csr_array((data, columns.astype(np.int32), indptr), (len(lengths),) * 2)
    matrix.sum_duplicates()
    return matrix


def _power_law(size: int, dtype: str) -> Any:
    """16 entries a row. The degrees in and out have the exponent 2.25, and hubs lie anywhere."""
    random = np.random.default_rng(0)
    rows, columns = (
        random.permutation(size).astype(np.int32)[
            (size * random.random(16 * size) ** 5).astype(int)
        ]
        for _ in range(2)
    )
    return _with_lengths(np.bincount(rows, minlength=size), columns, dtype)


def _mesh(size: int, dtype: str) -> Any:
    """As of a well-numbered unstructured mesh: 8 to 24 entries a row, near the diagonal."""
    random = np.random.default_rng(0)
    lengths = random.integers(8, 25, size)
    rows = np.repeat(np.arange(size), lengths)
    return _with_lengths(lengths, (rows + random.integers(-500, 500, len(rows))) % size, dtype)


def _one_dense_row(size: int, dtype: str) -> Any:
    dense = scipy.sparse.csr_array(np.ones((1, size), dtype))
    return scipy.sparse.vstack([dense, _stencil(round(size**0.5), 2, dtype)[1:]], format="csr")


_KINDS: dict[str, Callable[[int, str], Any]] = {
    "poisson": lambda size, dtype: _stencil(round(size ** (1 / 2)), 2, dtype),
    "poisson3d": lambda size, dtype: _stencil(round(size ** (1 / 3)), 3, dtype),
    "heat": lambda size, dtype: (
        _KINDS["poisson"](size, dtype) + scipy.sparse.eye_array(size, dtype=dtype)
    ),
    "varying-stencil": _varying,
    "power-law": _power_law,
    "mesh": _mesh,
    "dense-row": _one_dense_row,
    "lower": lambda size, dtype: scipy.sparse.tril(_KINDS["poisson"](size, dtype), format="csr"),
}


@functools.lru_cache(maxsize=1)
def _matrix(kind: str, size: int, dtype: str) -> Any:
    return _KINDS[kind](size, dtype)


def _in_cupy(matrix: Any) -> Any:
    return importlib.import_module("cupyx.scipy.sparse").csr_matrix(scipy.sparse.csr_matrix(matrix))


def _in_torch(matrix: Any) -> Any:
    torch = importlib.import_module("torch")
    parts = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*parts, matrix.shape, device="cuda")


def _product(matrix: Any, x: Any) -> Any:
    return matrix @ x


def _in_jax(make: Callable[[], Any], x: Any) -> Call:
    jax, sparse = map(importlib.import_module, ("jax", "jax.experimental.sparse"))
    jax.config.update("jax_bcoo_cusparse_lowering", True)
    return partial(jax.jit(_product), sparse.BCSR.from_scipy_sparse(make()), x)


def _iterated(solver: str, iterations: int, module: str, matrix: Any, b: Any) -> Any:
    """No residual is below the tolerance. Older CuPy calls it `tol`."""
    solve = getattr(importlib.import_module(module), solver)
    name = "rtol" if "rtol" in inspect.signature(solve).parameters else "tol"
    if solver == "gmres" and not module.startswith("cupyx"):
        iterations //= 20  # the others count restarts
    return solve(matrix, b, maxiter=iterations, atol=0, **{name: 0})[0]


def _by_substitution(module: str, matrix: Any, b: Any) -> Any:
    return importlib.import_module(module).spsolve_triangular(matrix, b)


# A sparse result is checked by its diagonal, whose time counts on both sides.
_METHODS = {
    "diagonal": lambda _, a, x: a.diagonal(),
    "transposed-spmv": lambda _, a, x: a.T @ x,
    "tocsc": lambda _, a, x: a.tocsc().diagonal(),
    "tocoo-tocsr": lambda _, a, x: a.tocoo().tocsr().diagonal(),
    "add": lambda _, a, x: (a + a).diagonal(),
    "square": lambda _, a, x: (a @ a).diagonal(),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cg": partial(_iterated, "cg", 200),
    "bicgstab": partial(_iterated, "bicgstab", 5),  # later iterates depend on the rounding
    "gmres": partial(_iterated, "gmres", 20),  # one cycle, for the same reason
    "substitute": _by_substitution,
    **_METHODS,
}
_MODULES = {
    "ours": "ferrum_numba.sparse",
    "scipy": "scipy.sparse.linalg",
    "cupy": "cupyx.scipy.sparse.linalg",
}


def _row(
    group: Group,
    task: str,
    kind: str,
    bits: int,
    dtype: str = "float32",
    must: float | None = None,
    width: int = 0,
) -> Row:
    device: Any = group.name.partition("/")[0].replace("gpu", "cuda")
    make = partial(_matrix, kind, 2**bits, dtype)

    def form(who: str, arrays: Any, convert: Callable[[Any], Any]) -> Form:
        function = partial(_FUNCTIONS[task], _MODULES[who]) if task in _FUNCTIONS else _product
        return Form(arrays, lambda x: partial(function, convert(make()), x))

    peers = {"scipy": form("scipy", "numpy", lambda matrix: matrix)}
    if device == "cuda":
        peers = {"cupy": form("cupy", "cupy", _in_cupy)}
        if task not in _FUNCTIONS:
            peers |= {
                "torch": form("torch", "torch", _in_torch),
                "jax": Form("jax", partial(_in_jax, make)),
            }
    return Row(
        group,
        "-".join(
            [task, kind, f"2^{bits}", *[f"x{width}"] * bool(width), *[dtype] * (dtype != "float32")]
        ),
        device,
        (Input((2**bits, width) if width else (2**bits,), dtype),),
        form(
            "ours",
            "numpy" if device == "cpu" else "tensor",
            partial(fn.sparse.csr_array, device=device),
        ),
        lambda x: form("scipy", "numpy", lambda matrix: matrix.astype("float64")).bind(x)(),
        peers,
        must=must,
        clock="events" if device == "cuda" and task in ("spmv", "spmm", "substitute") else "wall",
        batched=False,
        streams_memory=False,
        explainable=False,
    )


def rows() -> Iterator[Row]:
    yield _row(TARGETS, "spmv", "poisson", 22, must=1.2)
    yield _row(TARGETS, "spmv", "power-law", 22, must=0.9)
    yield _row(TARGETS, "cg", "poisson", 22, must=2.0)
    for kind, bits in (("poisson", 16), ("poisson3d", 21), ("mesh", 21), ("dense-row", 22)):
        yield _row(NEIGHBOURS, "spmv", kind, bits)
    yield _row(NEIGHBOURS, "spmv", "varying-stencil", 22)
    for kind in ("poisson", "mesh"):
        yield _row(NEIGHBOURS, "spmv", kind, 22, "float64")
    for kind, width in (("mesh", 8), ("mesh", 128), ("power-law", 32)):
        yield _row(NEIGHBOURS, "spmm", kind, 19, width=width)
    yield _row(NEIGHBOURS, "substitute", "lower", 20)
    for kind, bits in (("poisson", 22), ("poisson", 14), ("power-law", 19), ("mesh", 19)):
        yield _row(ON_CPU, "spmv", kind, bits)
    for kind in ("poisson3d", "mesh"):
        yield _row(ON_CPU, "spmv", kind, 18, "float64")
    yield _row(OTHERS_ON_CPU, "spmm", "mesh", 16, width=32)
    yield _row(OTHERS_ON_CPU, "substitute", "lower", 18)
    yield _row(OTHERS_ON_CPU, "cg", "poisson", 16)
    for group, bits in ((NEIGHBOURS, 20), (OTHERS_ON_CPU, 16)):
        yield from (_row(group, task, "poisson", bits) for task in _METHODS)
        yield _row(group, "bicgstab", "poisson", bits, "float64")
        # On Poisson's matrix, rounding puts both SciPy's result and ours past the check.
        yield _row(group, "gmres", "heat", bits, "float64")
