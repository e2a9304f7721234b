"""Whole programs, each written once over a namespace, as its users would write it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row
from ferrum_numba.backends.cpu.pool import thread_count

ON_GPU = Group("gpu/programs", "Whole programs against CuPy and PyTorch")
ON_CPU = Group("cpu/programs", "Whole programs against NumPy and SciPy, all threads")

_TIME_STEP, _VISCOSITY = 0.1, 1e-5
_FEEDBACK, _LEAST_MAGNITUDE = 0.9, 0.01
_WEIGHED_BYTES = 16 << 20  # allocators take memory in pieces of up to twice this


class Library(NamedTuple):
    """`place` takes a host array to the device. `fuse` makes one kernel of a formula, if it can."""

    xp: Any
    fft: Any
    place: Callable[[Any], Any]
    fuse: Callable[[Any], Any] = lambda formula: formula


def _precision(x: Any) -> str:
    return "float64" if str(x.dtype).endswith(("float64", "complex128")) else "float32"


def vorticity_step(library: Library, vorticity: Any) -> Call:
    """Heun's step of two-dimensional Navier-Stokes flow, dealiased by the two-thirds rule."""
    _, fft, place, fuse = library
    n = vorticity.shape[0]
    ky, kx = np.meshgrid(np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n), indexing="ij")
    squares, is_kept = kx**2 + ky**2, (abs(kx) < n / 3) & (abs(ky) < n / 3)
    tables = kx, ky, 1 / np.maximum(squares, 1), np.exp(-_VISCOSITY * _TIME_STEP * squares), 1
    kx, ky, inverse, decay, kept = (
        place((table * is_kept).astype(_precision(vorticity))) for table in tables
    )

    @fuse
    def derivatives(w: Any, kx: Any, ky: Any, inverse: Any) -> Any:
        along_x, along_y = 1j * kx * w, 1j * ky * w
        return inverse * along_y, inverse * along_x, along_x, along_y

    advection = fuse(lambda u, minus_v, wx, wy: minus_v * wy - u * wx)
    predicted = fuse(lambda w, first, decay: decay * (w + _TIME_STEP * first))
    corrected = fuse(
        lambda w, first, second, decay, kept: (
            decay * (w + _TIME_STEP / 2 * first) + _TIME_STEP / 2 * kept * second
        )
    )

    def tendency(w: Any) -> Any:
        fields = (fft.irfft2(each, s=(n, n)) for each in derivatives(w, kx, ky, inverse))
        return fft.rfft2(advection(*fields))

    def step(w: Any) -> Any:
        first = tendency(w)
        return corrected(w, first, tendency(predicted(w, first, decay)), decay, kept)

    return partial(step, fft.rfft2(vorticity))


def phase_retrieval(library: Library, guess: Any, magnitudes: Any) -> Call:
    """An iteration of Fienup's hybrid input-output method, for complex objects in a disc."""
    xp, fft, place, fuse = library
    offsets = np.linspace(-1, 1, guess.shape[-1])
    support, magnitudes = place(np.hypot(offsets, offsets[:, None]) < 0.5), xp.abs(magnitudes)
    measured = fuse(lambda z, magnitude: z * (magnitude / (xp.abs(z) + _LEAST_MAGNITUDE)))
    confined = fuse(lambda old, new, inside: xp.where(inside, new, old - _FEEDBACK * new))

    def iteration(x: Any) -> Any:
        spectrum = measured(fft.fft2(x, norm="ortho"), magnitudes)
        return confined(x, fft.ifft2(spectrum, norm="ortho"), support)

    return partial(iteration, guess)


Program = Callable[..., Call]


def _ours(program: Program, device: str, fuses: bool) -> Form:
    """On Tensors, so that the operators are ours too."""

    def bind(*inputs: Any) -> Call:
        library = Library(fn, fn.fft, partial(fn.asarray, device=device))
        library = library._replace(fuse=fn.fuse) if fuses else library
        call = program(library, *map(library.place, inputs))
        return (lambda: call().numpy()) if device == "cpu" else call

    return Form("numpy" if device == "cpu" else "tensor", bind)


def _on_scipy(program: Program, *inputs: Any) -> Call:
    call = program(Library(np, scipy.fft, np.asarray), *inputs)

    def threaded() -> Any:
        with scipy.fft.set_workers(thread_count()):
            return call()

    return threaded


def _on_torch(program: Program, *inputs: Any) -> Call:
    import torch

    place = partial(torch.as_tensor, device=inputs[0].device)
    return program(Library(torch, torch.fft, place), *inputs)


def _on_cupy(program: Program, fuses: bool, *inputs: Any) -> Call:
    import cupy

    library = Library(cupy, importlib.import_module("cupyx.scipy.fft"), cupy.asarray)
    fuse = cupy.fuse(kernel_name="formula")  # a lambda's own name does not compile
    return program(library._replace(fuse=fuse) if fuses else library, *inputs)


def _row(group: Group, program: Program, inputs: tuple[Input, ...], fuses: bool) -> Row:
    device = "cpu" if group is ON_CPU else "cuda"
    binders: dict[str, tuple[ArrayKind, Callable[..., Call]]] = {
        "scipy": ("numpy", partial(_on_scipy, program)),
        "torch": ("torch", partial(_on_torch, program)),
        "cupy": ("cupy", partial(_on_cupy, program, fuses)),
    }
    peers = ["scipy"] if group is ON_CPU else ["torch", "cupy"]
    size, dtype = "x".join(map(str, inputs[0].shape)), inputs[0].dtype
    return Row(
        group, f"{program.__name__}-{size}-{dtype}{'-fused' * fuses}", device, inputs,
        _ours(program, device, fuses), lambda *inputs: _on_scipy(program, *inputs)(),
        {name: Form(*binders[name]) for name in peers}, clock="wall",
        threads=thread_count() if group is ON_CPU else 1, batched=False, streams_memory=False,
        explainable=False, weighs_memory=group is ON_GPU and inputs[0].nbytes >= _WEIGHED_BYTES,
    )  # fmt: skip


def rows() -> Iterator[Row]:
    for group, grids, stacks in (
        (ON_GPU, [(512, "float32"), (2048, "float32"), (1536, "float64")], [(1, 2048), (256, 256)]),
        (ON_CPU, [(512, "float32"), (384, "float64")], [(1, 512), (16, 128)]),
    ):
        for fuses in (False, True):
            for n, dtype in grids:
                yield _row(group, vorticity_step, (Input((n, n), dtype),), fuses)
            for count, n in stacks:
                inputs = Input((count, n, n), "complex64"), Input((count, n, n), "float32")
                yield _row(group, phase_retrieval, inputs, fuses)
