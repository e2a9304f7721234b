"""A row's data in each library's own array. On a GPU, PyTorch owns it and the others borrow it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Input, Row


def _spread(spec: Input) -> float:
    """Integer noise reaches every byte, and stays exact in float64."""
    return 2.0 ** (8 * np.dtype(spec.dtype).itemsize - 4)


def _host_noise(spec: Input) -> Any:
    array = fn.empty(spec.shape, dtype=spec.dtype, device="cpu").numpy()  # aligned, as FFTW likes
    if array.dtype.kind == "i":
        array[...] = _host_noise(spec._replace(dtype="float64")) * _spread(spec)
        return array
    if array.dtype == np.float16:  # which the generator cannot draw
        array[...] = _host_noise(spec._replace(dtype="float32"))
        return array
    parts = array.view(array.real.dtype)
    np.random.default_rng().standard_normal(dtype=parts.dtype, out=parts)
    return array


def _gpu_noise(spec: Input) -> Any:
    import torch

    dtype = getattr(torch, spec.dtype)
    if spec.dtype.startswith("int"):
        return (_gpu_noise(spec._replace(dtype="float64")) * _spread(spec)).to(dtype)
    if spec.dtype.startswith("float8"):
        return _gpu_noise(spec._replace(dtype="float32")).to(dtype)
    return torch.randn(spec.shape, dtype=dtype, device="cuda")


def make_inputs(row: Row) -> list[Any]:
    noise = _host_noise if row.ours.arrays == "numpy" else _gpu_noise
    inputs = [noise(spec) for spec in row.inputs]
    for spec, array in zip(row.inputs, inputs, strict=True):
        if spec.adjust is not None:
            spec.adjust(array)
    return inputs


def lend(inputs: list[Any], kind: ArrayKind) -> list[Any]:
    """The same memory as arrays of `kind`."""
    if kind == "tensor":
        return [fn.asarray(array) for array in inputs]
    if kind == "cupy":
        import cupy

        return [cupy.from_dlpack(array) for array in inputs]
    if kind == "jax":
        import jax

        double = any(
            str(array.dtype).endswith(("float64", "int64", "complex128")) for array in inputs
        )
        jax.config.update("jax_enable_x64", double)
        return [jax.numpy.from_dlpack(array) for array in inputs]
    return inputs


def take_back(result: Any, kind: ArrayKind) -> Any:
    """A finished result as an array of the library that owns the inputs."""
    if kind == "numpy" and isinstance(result, fn.Tensor):  # a sparse array's diagonal
        return result.numpy()
    if kind == "cupy":
        result = result.copy()  # PyTorch aborts on the negative strides that CuPy exports
    return result if kind in ("numpy", "torch") else sys.modules["torch"].from_dlpack(result)


def wait_for(result: Any, kind: ArrayKind) -> None:
    if kind == "jax":
        result.block_until_ready()
    elif kind != "numpy":
        sys.modules["torch"].cuda.synchronize()


def in_double(array: Any, on_host: bool = True) -> Any:
    """In float64 or complex128. A PyTorch tensor stays where it is unless wanted `on_host`."""
    if isinstance(array, np.ndarray | np.generic):
        return array.astype(np.result_type(array.dtype, np.float64))
    wide = array.cdouble() if array.is_complex() else array.double()
    return wide.cpu().numpy() if on_host else wide


def relative_error(result: Any, expected: Any) -> float:
    if tuple(result.shape) != tuple(expected.shape):
        raise ValueError(f"the result has shape {result.shape}, not {expected.shape}")
    on_host = isinstance(result, np.ndarray | np.generic)
    norm = (np if on_host else sys.modules["torch"]).linalg.vector_norm
    negated = expected * -1.0  # counts have no norm, and PyTorch does not subtract bools
    return float(norm(result + negated) / norm(negated))


def peak_bytes(call: Call, kind: ArrayKind) -> int:
    """What one call makes its library's allocator take from the GPU, with none to spare.

    A peer gets a new pool, since the call could hide in the gaps between its old pool's arrays.
    Ours cannot be replaced, so its gaps count as taken.
    """
    if kind == "cupy":
        cuda = sys.modules["cupy"].cuda
        pool = cuda.MemoryPool()
        with cuda.using_allocator(pool.malloc):
            call()
        return pool.total_bytes()
    if kind == "torch":
        cuda = sys.modules["torch"].cuda
        pool = cuda.MemPool()
        with cuda.use_mem_pool(pool):
            call()
        return sum(segment["total_size"] for segment in pool.snapshot())
    gpu = fn.cuda.Device(0)
    gpu.release_memory()
    before = gpu.memory_usage().used
    call()
    return gpu.memory_usage().reserved - before


def release_memory(device: str) -> None:
    """Drop every library's plans and idle memory, which would otherwise pile up over the rows."""
    fn.plan_cache.clear()
    if device != "cuda":
        return
    if jax := sys.modules.get("jax"):
        jax.clear_caches()
    if cupy := sys.modules.get("cupy"):
        cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.backends.cuda.cufft_plan_cache.clear()
        torch.cuda.empty_cache()
    fn.cuda.Device(0).sync()
