"""Transforms and matrix products of Dask arrays, as lazy ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ferrum_numba.blas.numpy_products import matmul
from ferrum_numba.blas.problem import PLAIN_PRODUCT
from ferrum_numba.core.dispatch import Options, call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import is_half
from ferrum_numba.distributed.workers import on_assigned_device
from ferrum_numba.fft.problem import TRANSFORM, Step, check_transform


def _layout(x: da.Array) -> Layout:
    if not all(isinstance(size, int) for size in x.shape):
        raise ValueError(f"a Dask array has shape {x.shape}; call its compute_chunk_sizes() first")
    return Layout.contiguous(x.shape, x.dtype.newbyteorder("="))


def _transform_block(options: Options, block: Any) -> Any:
    with on_assigned_device():
        return call(TRANSFORM, options, block)


def _with_whole_axis(x: da.Array, axis: int) -> da.Array:
    """In chunks that are no larger than before, as far as one line allows."""
    if x.numblocks[axis] == 1 or not x.size:
        return x.rechunk({axis: -1})
    limit = int(np.prod(x.chunksize)) * x.dtype.itemsize
    chunks = [-1 if each == axis else "auto" for each in range(x.ndim)]
    return x.rechunk(tuple(chunks), block_size_limit=limit)


def _phases(family: str, steps: Sequence[Step]) -> Iterator[tuple[str, list[Step]]]:
    """A real axis goes before or after all the others, which may come in any order."""
    if family == "r2c":
        yield from ((family, [steps[0]]), ("c2c", [*steps[1:]]))
    elif family == "c2r":
        yield from (("c2c", [*steps[:-1]]), (family, [steps[-1]]))
    else:
        yield family, [*steps]


def _transform(x: da.Array, options: Options) -> da.Array:
    """As many axes at a time as lie whole in the chunks, and a rechunking for each of the rest."""
    family, inverse, _, _, *rest = options
    steps = check_transform(_layout(x), *options).steps  # type: ignore[arg-type]
    is_whole = all(x.numblocks[step.axis] == 1 for step in steps)
    if is_whole:
        return _on_whole_axes(x, options)
    for kind, pending in _phases(str(family), steps):
        while pending:
            x = _with_whole_axis(x, min((s.axis for s in pending), key=x.numblocks.__getitem__))
            now = [step for step in pending if x.numblocks[step.axis] == 1]
            pending = [step for step in pending if step not in now]
            sizes, axes = zip(*((step.n, step.axis) for step in now), strict=True)
            x = _on_whole_axes(x, (kind, inverse, sizes, axes, *rest))
    return x


def _on_whole_axes(x: da.Array, options: Options) -> da.Array:
    problem = check_transform(_layout(x), *options)  # type: ignore[arg-type]
    chunks = [
        sizes if axis in problem.batch_axes else (problem.shape[axis],)
        for axis, sizes in enumerate(x.chunks)
    ]
    meta = np.empty((0,) * x.ndim, problem.dtype)
    return x.map_blocks(partial(_transform_block, options), chunks=chunks, meta=meta, token="fft")


def _multiply_blocks(dtype: Any, a: Any, b: Any) -> Any:
    with on_assigned_device():
        return matmul(a, b, dtype=dtype)[..., None, :]


def _product(a: da.Array, b: da.Array) -> da.Array:
    """A product for each chunk of the summed axis, and their sum, in float32 for half precision."""
    dtype = PLAIN_PRODUCT.check(_layout(a), _layout(b)).dtype
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    batch = [f"b{axis}" for axis in range(max(left.ndim, right.ndim) - 2)]
    summed = np.dtype(np.float32) if is_half(dtype) else dtype
    parts = da.blockwise(
        partial(_multiply_blocks, summed),
        (*batch, "i", "k", "j"),
        *(left, (*batch[len(batch) + 2 - left.ndim :], "i", "k")),
        *(right, (*batch[len(batch) + 2 - right.ndim :], "k", "j")),
        adjust_chunks={"k": 1},
        meta=np.empty((0,) * (len(batch) + 3), summed),
        token="matmul",
    )
    total = parts[..., 0, :] if parts.shape[-2] == 1 else parts.sum(axis=-2, dtype=summed)
    return total.astype(dtype)[
        ..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)
    ]


def defer(operation: Operation, options: Options, arrays: Sequence[Any], out: Any) -> Any:
    """The lazy result of a call that has a Dask array, or None if there is no such form."""
    if out is None and operation is TRANSFORM:
        return _transform(arrays[0], options)
    if out is None and operation is PLAIN_PRODUCT:
        return _product(*map(da.asarray, arrays))
    return None
