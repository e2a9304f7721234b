"""The FFT on a GPU against cuFFT, as PyTorch, CuPy and JAX call it."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.fft

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, jitted, plain

TARGETS = Group("gpu/fft", "FFT on the GPU")
NEIGHBOURS = Group("gpu/fft-neighbours", "Other sizes of each kind, with no target of their own")
SMALL = Group("gpu/fft-small", "Batches of 256: device time, and whole calls from Python")
SWEEP = Group("gpu/fft-sweep", "200 random lengths against cuFFT", mean_must=1.5, least_must=0.8)

BYTES = 256 << 20  # of input for a call: five times an H100's L2
_SMALL_BATCH = 256
_SWEEP_LENGTHS = 200


def _from(module: str, name: str, *arguments: Any) -> Callable[[Any], Any]:
    """A library's transform. All of them take SciPy's arguments in SciPy's order."""
    return lambda x: getattr(importlib.import_module(module), name)(x, *arguments)


def _direct(arrays: Any, module: str, name: str, *arguments: Any) -> Form:
    """With the function looked up beforehand, which matters to the shortest calls."""
    return Form(
        arrays, lambda x: partial(getattr(importlib.import_module(module), name), x, *arguments)
    )


def _reference(name: str, *arguments: Any) -> Callable[[Any], Any]:
    return lambda x: getattr(scipy.fft, name)(x, *arguments, workers=-1)


def _batch_of(item: tuple[int, ...], dtype: str, nbytes: int = BYTES) -> Input:
    return Input((max(1, nbytes // Input(item, dtype).nbytes), *item), dtype)


def _row(group: Group, case: str, x: Input, name: str, *arguments: Any) -> Row:
    peers = {"cupy": _direct("cupy", "cupyx.scipy.fft", name, *arguments)}
    if "dct" in name:
        peers["jax"] = jitted(_from("jax.scipy.fft", name, *arguments))
    else:
        peers["jax"] = jitted(_from("jax.numpy.fft", name, *arguments))
        peers["torch"] = _direct("torch", "torch.fft", name, *arguments)
    ours = _direct("torch", "ferrum_numba.fft", name, *arguments)
    return Row(group, case, "cuda", (x,), ours, _reference(name, *arguments), peers)


def _real_end_bins(n: int, spectrum: Any) -> None:
    """cuFFT does not promise to ignore these imaginary parts, as SciPy and we do."""
    spectrum.imag[..., 0] = 0
    if n % 2 == 0:
        spectrum.imag[..., -1] = 0


def line(name: str, n: int, double: bool = False) -> Row:
    """A transform along the last axis."""
    real, pair = ("float64", "complex128") if double else ("float32", "complex64")
    case = f"{name}-{n}{'-double' if double else ''}"
    if name == "irfft":
        lines = _batch_of((n,), real).shape[0]
        x = Input((lines, n // 2 + 1), pair, partial(_real_end_bins, n))
        return _row(TARGETS, case, x, name, n)
    nbytes = BYTES // 2 if "dct" in name else BYTES
    x = _batch_of((n,), pair if name in ("fft", "ifft") else real, nbytes)
    return _row(TARGETS, case, x, name)


def _size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def columns(*item: int) -> Row:
    return _row(TARGETS, f"fft-columns-{_size(item)}", _batch_of(item, "complex64"), "fft", None, 1)


def block(name: str, *item: int) -> Row:
    """A transform over all the axes of each item of a batch."""
    axes = tuple(range(1, len(item) + 1))
    x = _batch_of(item, "complex64" if name in ("fftn", "ifftn") else "float32")
    arguments = (2, None, axes) if "dct" in name else (None, axes)
    return _row(TARGETS, f"{name}-{_size(item)}", x, name, *arguments)


def filtered(*item: int) -> Row:
    axes = tuple(range(-len(item), 0))

    def by_steps(module: str, in_place: dict[str, bool], x: Any, response: Any) -> Call:
        """Three passes in 1-D: the product is in place and the 1 / n is folded into it."""
        library, scaled = importlib.import_module(module), response / math.prod(item)

        def call() -> Any:
            spectrum = library.fftn(x, None, axes)
            spectrum *= scaled
            return library.ifftn(spectrum, None, axes, "forward", **in_place)

        return call

    def by_formula(module: str, x: Any, response: Any) -> Any:
        library = importlib.import_module(module)
        return library.ifftn(library.fftn(x, None, axes) * response, None, axes)

    peers = {
        "torch": Form("torch", partial(by_steps, "torch.fft", {})),
        "cupy": Form("cupy", partial(by_steps, "cupyx.scipy.fft", {"overwrite_x": True})),
        "jax": jitted(partial(by_formula, "jax.numpy.fft")),  # XLA always scales its inverse
    }
    inputs = _batch_of(item, "complex64"), Input(item, "complex64")
    ours = plain("torch", partial(fn.fft.spectral_filter, axes=axes))
    case = f"spectral_filter-{_size(item)}"
    return Row(TARGETS, case, "cuda", inputs, ours, partial(by_formula, "scipy.fft"), peers)


def round_trip(n: int) -> Row:
    """NumPy in, NumPy out."""

    def ours(x: Any) -> Any:
        with fn.offload("cuda"):
            return fn.fft.fft(x)

    def through_torch(x: Any) -> Any:
        import torch

        return torch.fft.fft(torch.from_numpy(x).cuda()).cpu().numpy()

    def through_cupy(x: Any) -> Any:
        import cupy

        return cupy.fft.fft(cupy.asarray(x)).get()

    def through_jax(x: Any) -> Any:
        import jax.numpy as jnp

        return np.asarray(jnp.fft.fft(jnp.asarray(x)))

    peers = {"torch": through_torch, "cupy": through_cupy, "jax": through_jax}
    return replace(
        line("fft", n),
        case=f"numpy-round-trip-{n}",
        ours=plain("numpy", ours),
        peers={name: plain("numpy", function) for name, function in peers.items()},
        clock="wall",
        streams_memory=False,
        explainable=False,
    )


def _targets() -> list[tuple[float, list[Row]]]:
    def lines(name: str, *lengths: int, double: bool = False) -> list[Row]:
        return [line(name, n, double) for n in lengths]

    return [
        (0.97, lines("fft", *(2**k for k in range(4, 14)), 1000, 2187)),
        (0.97, lines("fft", 1024, 4096, double=True) + lines("rfft", 1024, 4096)),
        (1.0, lines("fft", 6000, 16384, 1001)),
        (1.9, lines("ifft", 1024)),
        (1.7, [columns(1024, 1024)]),
        (1.2, [block("fftn", 64, 64)]),
        (1.5, [block("fftn", 128, 128)]),
        (0.95, [block("fftn", 512, 512), block("fftn", 4096, 4096), block("fftn", 256, 256, 256)]),
        (0.95, lines("fft", 32768, 65536, 2**20, 2**24)),
        (1.6, lines("fft", 44100)),
        (3.0, lines("fft", 127)),
        (1.6, lines("fft", 257, 1009, 1219)),
        (2.2, lines("fft", 4099, 10007)),
        (1.9, lines("rfft", 400)),
        (3.3, lines("irfft", 400)),
        (2.7, lines("irfft", 1024)),
        (5.0, [line("dct", 1024), block("dctn", 8192, 8192)]),
        (2.6, [filtered(1024), filtered(4096)]),
        (1.5, [filtered(512, 512)]),
        (2.0, [round_trip(1024)]),
    ]


def _neighbours() -> list[Row]:
    return [
        *(line("fft", n) for n in (360, 1536, 5040, 12288, 48000, 2**18, 10**6, 131, 521, 5003)),
        line("fft", 1000, double=True),
        line("fft", 1009, double=True),
        line("ifft", 2000),
        columns(360, 1000),
        block("fftn", 96, 96),
        block("fftn", 1080, 1920),
        block("fftn", 100, 100, 100),
        block("rfftn", 1024, 1024),
        line("rfft", 882),
        line("rfft", 1001),
        line("irfft", 512),
        line("idct", 1000),
        block("dctn", 8, 8),
        filtered(3000),
        filtered(256, 256),
    ]


def _small(n: int) -> Iterator[Row]:
    row = _row(SMALL, "", Input((_SMALL_BATCH, n), "complex64"), "fft")
    row = replace(row, streams_memory=False)
    # The three peers launch the same cuFFT kernel, and a graph holds nothing else.
    peers = {"torch": row.peers["torch"]}
    yield replace(row, case=f"{n}-device", peers=peers, clock="graph", must=0.95)
    row = replace(row, clock="wall", must=1.0)
    for kind in ("torch", "cupy", "tensor"):
        yield replace(row, case=f"{n}-call-{kind}", ours=plain(kind, fn.fft.fft))
    planned = Form("torch", lambda x: partial(fn.fft.plan(x), x))
    yield replace(row, case=f"{n}-call-plan", ours=planned, explainable=False)


def sweep_lengths() -> list[int]:
    """Distinct, and log-uniform from 2 to 2**20."""
    draws = np.round(2 ** np.random.default_rng(0).uniform(1, 20, 2 * _SWEEP_LENGTHS)).astype(int)
    return sorted(list(dict.fromkeys(draws.tolist()))[:_SWEEP_LENGTHS])


def rows() -> Iterator[Row]:
    for must, cases in _targets():
        # Where cuFFT runs at copy speed, JAX's call to it has turned out a little quicker still.
        yield from (replace(row, must=must, floor_suffices=must == 0.97) for row in cases)
    yield from (replace(row, group=NEIGHBOURS) for row in _neighbours())
    for n in (256, 1024, 4096):
        yield from _small(n)
    for n in sweep_lengths():
        row = line("fft", n)  # PyTorch's forward transform is one cuFFT call and nothing more
        yield replace(row, group=SWEEP, case=str(n), peers={"torch": row.peers["torch"]})
