"""Resampling by FIR filters and wavelet transforms, against SciPy, PyWavelets, CuPy and PyTorch.

A wavelet row computes all of its bands, and one of them is checked.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row, plain

TARGETS = Group("gpu/signal-polyphase", "Resampling and wavelets on the GPU")
NEIGHBOURS = Group(
    "gpu/signal-polyphase-neighbours", "Other ratios, axes and filters, with no target"
)
RESAMPLING_ON_CPU = Group("cpu/signal-resampling", "Resampling on the CPU", mean_must=1.3)
WAVELETS_ON_CPU = Group("cpu/signal-wavelets", "Wavelet transforms on the CPU", mean_must=1.3)

Shape = tuple[int, ...]
_NO_SLOWER = 1.0


def _module(name: str) -> Any:
    return importlib.import_module(name)


def _torch() -> Any:
    torch = _module("torch")
    torch.backends.cudnn.allow_tf32 = False
    return torch


def _phases(taps: Any, up: int, down: int, offset: int) -> tuple[Any, int]:
    """A filter for each output of a cycle, and the zeros to put before the signal."""
    before = (len(taps) - 1 - offset) // up
    after = ((up - 1) * down + offset) // up
    picks = np.arange(up)[:, None] * down + offset - np.arange(-before, after + 1) * up
    return np.where((picks >= 0) & (picks < len(taps)), taps.take(picks, mode="clip"), 0), before


def _as_conv1d(taps: Any, up: int, down: int, offset: int, outputs: int, x: Any) -> Call:
    """PyTorch has no resampler, so each phase is a channel of one strided convolution."""
    torch = _torch()
    filters, before = _phases(taps, up, down, offset)
    weight = torch.as_tensor(filters[:, None], dtype=x.dtype, device=x.device)
    needed = (-(-outputs // up) - 1) * down + filters.shape[1] - x.shape[-1] - before
    padding = max(before, needed, 0)
    weight = torch.nn.functional.pad(weight, (padding - before, 0))

    def call() -> Any:
        phases = torch.nn.functional.conv1d(x[:, None], weight, stride=down, padding=padding)
        return phases.transpose(1, 2).reshape(len(x), -1)[:, :outputs]

    return call


def _place(group: Group) -> dict[str, Any]:
    on_cpu = group.name.startswith("cpu")
    return {
        "group": group,
        "device": "cpu" if on_cpu else "cuda",
        "clock": "wall" if on_cpu else "events",
        "must": _NO_SLOWER if group is TARGETS else None,
    }


def _arrays(group: Group) -> ArrayKind:
    return "numpy" if group.name.startswith("cpu") else "torch"


def _named(name: str, shape: Shape, dtype: str) -> str:
    return f"{name}-{'x'.join(map(str, shape))}" + f"-{dtype}" * (dtype != "float32")


def _low_pass(up: int, down: int) -> Any:
    rate = max(up, down)
    return _module("scipy.signal").firwin(20 * rate + 1, 1 / rate, window=("kaiser", 5.0))


def _resample(
    group: Group, up: int, down: int, shape: Shape, dtype: str = "float32", axis: int = -1
) -> Row:
    def through(module: str, x: Any) -> Any:
        return _module(module).resample_poly(x, up, down, axis)

    def in_cupy(x: Any) -> Call:
        taps = _module("cupy").asarray(_low_pass(up, down), x.real.dtype)
        return partial(_module("cupyx.scipy.signal").resample_poly, x, up, down, axis, taps)

    def in_torch(x: Any) -> Call:
        taps = _low_pass(up, down) * up
        return _as_conv1d(taps, up, down, len(taps) // 2, -(-shape[-1] * up // down), x)

    peers = {"scipy": plain("numpy", partial(through, "scipy.signal"))}
    if group is not RESAMPLING_ON_CPU:
        peers = {"cupy": Form("cupy", in_cupy)}
        if axis == -1 and dtype.startswith("float"):
            peers["torch"] = Form("torch", in_torch)
    return Row(
        case=_named(f"resample_poly-{down}-to-{up}", shape, dtype),
        inputs=(Input(shape, dtype),),
        ours=plain(_arrays(group), partial(through, "ferrum_numba.signal")),
        reference=partial(through, "scipy.signal"),
        peers=peers,
        batched=axis != 0,
        **_place(group),
    )


def _upfirdn(group: Group, length: int, up: int, down: int, shape: Shape) -> Row:
    taps = np.hanning(length + 2)[1:-1].astype(np.float32)

    def through(module: str, x: Any) -> Any:
        return _module(module).upfirdn(taps, x, up, down)

    def in_cupy(x: Any) -> Call:
        upfirdn = _module("cupyx.scipy.signal").upfirdn
        return partial(upfirdn, _module("cupy").asarray(taps), x, up, down)

    outputs = ((shape[-1] - 1) * up + length - 1) // down + 1
    in_torch = Form("torch", partial(_as_conv1d, taps, up, down, 0, outputs))
    on_gpu = {"cupy": Form("cupy", in_cupy), "torch": in_torch}
    on_cpu = {"scipy": plain("numpy", partial(through, "scipy.signal"))}
    return Row(
        case=_named(f"upfirdn-{length}-taps-{down}-to-{up}", shape, "float32"),
        inputs=(Input(shape, "float32"),),
        ours=plain(_arrays(group), partial(through, "ferrum_numba.signal")),
        reference=partial(through, "scipy.signal"),
        peers=on_cpu if group is RESAMPLING_ON_CPU else on_gpu,
        **_place(group),
    )


_TRANSFORMS: dict[str, Callable[..., Any]] = {
    "dwt": lambda module, x, *options: module.dwt(x, *options)[1],
    "idwt": lambda module, low, high, *options: module.idwt(low, high, *options),
    "wavedec": lambda module, x, *options: module.wavedec(x, *options, level=5)[0],
    "dwt2": lambda module, x, *options: module.dwt2(x, *options)[1][2],
    "idwt2": lambda module, a, h, v, d, *options: module.idwt2((a, (h, v, d)), *options),
}


def _wavelet_in_torch(name: str, wavelet: str, *inputs: Any) -> Call:
    """The bands are a convolution's channels, and the inverse is given them as one array."""
    torch = _torch()
    bank = torch.as_tensor(np.array(_module("pywt").Wavelet(wavelet).filter_bank)).to(inputs[0])
    rank, functional, padding = 1 + name.endswith("2"), torch.nn.functional, bank.shape[1] - 2
    filters = bank[2:] if name.startswith("i") else bank[:2].flip(1)
    if rank == 2:
        filters = torch.einsum("ai,bj->baij", filters, filters).flatten(0, 1)
    if name.startswith("i"):
        bands, transposed = torch.stack(inputs, 1), getattr(functional, f"conv_transpose{rank}d")
        return lambda: transposed(bands, filters[:, None], stride=2, padding=padding)[:, 0]
    convolve = getattr(functional, f"conv{rank}d")
    return lambda: convolve(inputs[0][:, None], filters[:, None], stride=2, padding=padding)[:, -1]


def _wavelet(group: Group, name: str, wavelet: str, shape: Shape, dtype: str = "float32") -> Row:
    on_cpu, count = group is WAVELETS_ON_CPU, {"idwt": 2, "idwt2": 4}.get(name, 1)
    mode = "symmetric" if on_cpu else "zero"  # the one that a convolution pads with at no cost

    def through(module: str, *inputs: Any) -> Any:
        return _TRANSFORMS[name](_module(module), *inputs, wavelet, mode)

    peers = {"pywt": plain("numpy", partial(through, "pywt"))}
    if not on_cpu:
        peers = {"torch": Form("torch", partial(_wavelet_in_torch, name, wavelet))}
    return Row(
        case=_named(f"{name}-{wavelet}", shape, dtype),
        inputs=(Input(shape, dtype),) * count,
        ours=plain(_arrays(group), partial(through, "ferrum_numba.signal")),
        reference=partial(through, "pywt"),
        peers=peers,
        batched_inputs=count,
        streams_memory=count > 1,
        **_place(group),
    )


def rows() -> Iterator[Row]:
    for up, down, length in (1, 2, 1 << 20), (3, 1, 1 << 18), (160, 147, 1 << 19):
        yield _resample(TARGETS, up, down, (64, length))
        yield _resample(NEIGHBOURS, up, down, (32, length), "float64")
        yield _resample(NEIGHBOURS, up, down, (32, length), "complex64")
        yield _resample(RESAMPLING_ON_CPU, up, down, (4, length >> 4))
    for up, down in (147, 160), (160, 441), (1, 6), (1, 50):
        yield _resample(NEIGHBOURS, up, down, (64, 1 << 19))
    yield _resample(NEIGHBOURS, 160, 147, (1 << 22, 2), axis=0)
    yield _resample(NEIGHBOURS, 1, 2, (4096, 4096), axis=0)
    yield _resample(RESAMPLING_ON_CPU, 160, 441, (2, 1 << 16), "float64")
    yield _resample(RESAMPLING_ON_CPU, 1, 10, (1, 1 << 16), "complex64")
    yield _resample(RESAMPLING_ON_CPU, 147, 160, (1 << 16, 2), axis=0)
    yield _resample(RESAMPLING_ON_CPU, 2, 3, (1024, 64))
    yield _upfirdn(TARGETS, 64, 3, 2, (64, 1 << 19))
    yield _upfirdn(NEIGHBOURS, 8, 1, 1, (64, 1 << 19))
    yield _upfirdn(NEIGHBOURS, 255, 1, 4, (64, 1 << 19))
    yield _upfirdn(RESAMPLING_ON_CPU, 64, 3, 2, (4, 1 << 16))
    yield _upfirdn(RESAMPLING_ON_CPU, 9, 1, 1, (1, 64))

    yield _wavelet(TARGETS, "dwt", "db4", (64, 1 << 20))
    yield _wavelet(TARGETS, "idwt", "db4", (64, 1 << 19))
    for wavelet in ("haar", "db20"):
        yield _wavelet(NEIGHBOURS, "dwt", wavelet, (64, 1 << 20))
    yield _wavelet(NEIGHBOURS, "dwt", "db2", (1 << 20, 64))
    yield _wavelet(NEIGHBOURS, "dwt2", "db4", (16, 2048, 2048))
    yield _wavelet(NEIGHBOURS, "idwt2", "db4", (16, 1024, 1024))
    for wavelet in ("haar", "db4", "db20"):
        yield _wavelet(WAVELETS_ON_CPU, "dwt", wavelet, (4, 1 << 17))
    yield _wavelet(WAVELETS_ON_CPU, "dwt", "db4", (1, 1024), "float64")
    yield _wavelet(WAVELETS_ON_CPU, "dwt", "db2", (8192, 64))
    yield _wavelet(WAVELETS_ON_CPU, "idwt", "db4", (4, 1 << 16))
    yield _wavelet(WAVELETS_ON_CPU, "wavedec", "db4", (4, 1 << 16), "float64")
    yield _wavelet(WAVELETS_ON_CPU, "dwt2", "db2", (1, 1000, 1000))
    yield _wavelet(WAVELETS_ON_CPU, "idwt2", "db2", (1, 500, 500))
