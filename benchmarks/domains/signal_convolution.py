"""Convolution, `hilbert` and `resample` against SciPy, CuPy, JAX and PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import scipy.fft

from benchmarks.rows import Form, Group, Input, Row, jitted, plain

TARGETS = Group("gpu/signal-convolution", "Convolution by FFT on the GPU")
NEIGHBOURS = Group("gpu/signal-convolution-neighbours", "Other convolutions, with no target")
ON_CPU = Group("cpu/signal-convolution", "Convolution against SciPy, one thread", 1.3)


class Case(NamedTuple):
    function: str
    shapes: tuple[tuple[int, ...], ...]
    options: dict[str, Any]
    dtype: str = "float32"

    @property
    def name(self) -> str:
        shapes = "-with-".join("x".join(map(str, shape)) for shape in self.shapes)
        return f"{self.function}-{shapes}" + f"-{self.dtype}" * (self.dtype != "float32")


def _pair(function: str, first: Any, second: Any, dtype: str = "float32", **options: Any) -> Case:
    return Case(function, (first, second), options, dtype)


def _from(module: str, case: Case, function: str = "") -> Callable[..., Any]:
    def call(*arrays: Any) -> Any:
        found = getattr(importlib.import_module(module), function or case.function)
        return found(*arrays, **case.options)

    return call


def _by_whole_lines(module: str, axis: int, x: Any, taps: Any) -> Any:
    fft, full = importlib.import_module(module), x.shape[axis] + taps.shape[axis] - 1
    n = scipy.fft.next_fast_len(full, real=True)
    cyclic = fft.irfft(fft.rfft(x, n, axis) * fft.rfft(taps, n, axis), n, axis)
    return cyclic[:, :full] if axis else cyclic[:full]


def _torch_by_blocks(x: Any, taps: Any) -> Any:
    """Overlap-save, on a strided view of the padded signal."""
    torch, overlap = importlib.import_module("torch"), len(taps) - 1
    n, full = 16 << overlap.bit_length(), len(x) + overlap
    padding = overlap, overlap + -full % (n - overlap)
    blocks = torch.nn.functional.pad(x, padding).unfold(0, n, n - overlap)
    filtered = torch.fft.irfft(torch.fft.rfft(blocks) * torch.fft.rfft(taps, n), n)
    return filtered[:, overlap:].reshape(-1)[:full]


def _gpu_peers(case: Case) -> dict[str, Form]:
    peers = {"cupy": plain("cupy", _from("cupyx.scipy.signal", case))}
    broadcasts = "axes" in case.options and len(set(case.shapes)) > 1  # which JAX's refuses
    if case.function in ("fftconvolve", "oaconvolve") and not broadcasts:
        peers["jax"] = jitted(_from("jax.scipy.signal", case, "fftconvolve"))
    if case.function == "oaconvolve":
        peers["cupy.fftconvolve"] = plain("cupy", _from("cupyx.scipy.signal", case, "fftconvolve"))
        peers["cupy.convolve"] = plain("cupy", _from("cupyx.scipy.signal", case, "convolve"))
    if case.function == "oaconvolve" and case.dtype == "float32":
        peers["torch"] = plain("torch", _torch_by_blocks)
    if (axis := case.options.get("axes")) is not None:
        peers["torch"] = plain("torch", partial(_by_whole_lines, "torch.fft", axis))
        by_lines = jitted(partial(_by_whole_lines, "jax.numpy.fft", axis))
        peers["jax" if broadcasts else "jax.rfft"] = by_lines
    return peers


def _row(group: Group, case: Case, must: float | None = None) -> Row:
    on_cpu, scipys = group is ON_CPU, _from("scipy.signal", case)
    by_rows = 1 in (case.options.get("axes"), case.options.get("axis"))
    return Row(
        group,
        case.name,
        "cpu" if on_cpu else "cuda",
        tuple(Input(shape, case.dtype) for shape in case.shapes),
        plain("numpy" if on_cpu else "torch", _from("ferrum_numba.signal", case)),
        scipys,
        {"scipy": plain("numpy", scipys)} if on_cpu else _gpu_peers(case),
        must,
        clock="wall" if on_cpu else "events",
        batched=by_rows,
        batched_inputs=sum(shape[0] == case.shapes[0][0] for shape in case.shapes),
        streams_memory=not on_cpu,
    )


_NEIGHBOURS = [
    *(_pair("fftconvolve", (2**24 // n, n), (1, n), axes=1) for n in (256, 1000, 3000, 8192)),
    _pair("fftconvolve", (8192, 2048), (8192, 2048), axes=1),
    _pair("fftconvolve", (2048, 8192), (2048, 1), axes=0),
    *(_pair("oaconvolve", (2**25,), (taps,)) for taps in (31, 101, 1023, 4097, 48_000)),
    *(_pair("oaconvolve", (2**24,), (255,), dtype) for dtype in ("float64", "complex64")),
    _pair("fftconvolve", (2**23,), (2**23,)),
    _pair("fftconvolve", (4096, 4096), (31, 31), mode="same"),
    _pair("convolve", (2**25,), (255,)),
    Case("hilbert", ((8192, 4096),), {"axis": 1}),
    Case("resample", ((2048, 16_000),), {"num": 44_100, "axis": 1}),
]
_ON_CPU = [
    _pair("fftconvolve", (1024, 2048), (1, 2048), axes=1),
    _pair("oaconvolve", (2**22,), (255,)),
    _pair("oaconvolve", (2**20,), (255,), "float64"),
    _pair("fftconvolve", (100,), (100,), "float64"),
    _pair("fftconvolve", (100_003,), (70_001,), "float64"),
    _pair("fftconvolve", (1024, 1024), (31, 31), mode="same"),
    _pair("convolve", (2**20,), (15,)),
    _pair("correlate", (2**20,), (255,), "complex64"),
    _pair("convolve2d", (512, 512), (5, 5), mode="same"),
    Case("hilbert", ((256, 4096),), {"axis": 1}),
    Case("resample", ((64, 16_000),), {"num": 44_100, "axis": 1}),
]


def rows() -> Iterator[Row]:
    yield _row(TARGETS, _pair("fftconvolve", (8192, 2048), (1, 2048), axes=1), must=5.0)
    yield _row(TARGETS, _pair("oaconvolve", (2**25,), (255,)), must=5.0)
    yield from map(partial(_row, NEIGHBOURS), _NEIGHBOURS)
    yield from map(partial(_row, ON_CPU), _ON_CPU)
