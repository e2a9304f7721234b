"""Short-time transforms, densities and log-mel features."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, jitted, plain

TARGETS = Group("gpu/signal-spectra", "Short-time transforms, densities and log-mel on the GPU")
NEIGHBOURS = Group("gpu/signal-spectra-neighbours", "Other frames and dtypes, with no target")
ON_CPU = Group("cpu/signal-spectra", "Spectra and audio features on the CPU", mean_must=1.3)

_RATE, _FLOOR = 16000, 1e-10


def _last(module: str, name: str, options: dict[str, Any], *arrays: Any) -> Any:
    return getattr(importlib.import_module(module), name)(*arrays, **options)[-1]


def _torch_form(make: Callable[..., Callable[[Any], Any]], compiles: bool) -> Form:
    """`make(torch, x)` designs the tables and gives the function of the signal."""

    def bind(x: Any) -> Call:
        torch = importlib.import_module("torch")
        function = make(torch, x)
        return partial(torch.compile(function, dynamic=False) if compiles else function, x)

    return Form("torch", bind)


def _torch_peers(make: Callable[..., Any], on_cpu: bool) -> dict[str, Form]:
    def on_one_thread(x: Any) -> Call:
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        call = _torch_form(make, False).bind(torch.from_numpy(x))
        return lambda: call().numpy()

    if on_cpu:
        return {"torch": Form("numpy", on_one_thread)}
    return {"torch": _torch_form(make, False), "torch.compile": _torch_form(make, True)}


def _torch_stft(n: int, hop: int, torch: Any, x: Any) -> Callable[[Any], Any]:
    window = torch.hann_window(n, device=x.device, dtype=x.dtype) * (2 / n)
    return partial(
        torch.stft, n_fft=n, hop_length=hop, window=window, pad_mode="constant", return_complex=True
    )


def _torch_welch(n: int, hop: int, torch: Any, x: Any) -> Callable[[Any], Any]:
    window = torch.hann_window(n, device=x.device, dtype=x.dtype)
    weights = torch.full_like(window[: n // 2 + 1], 2 / float(window.square().sum()))
    weights[:: n // 2] /= 2

    def welch(x: Any) -> Any:
        frames = x.unfold(-1, n, hop)
        spectra = torch.fft.rfft((frames - frames.mean(-1, keepdim=True)) * window)
        return torch.view_as_real(spectra).square().sum(-1).mean(-2) * weights

    return welch


def _torch_istft(n: int, hop: int, torch: Any, spectra: Any) -> Callable[[Any], Any]:
    window = torch.hann_window(n, device=spectra.device, dtype=spectra.real.dtype) * (2 / n)
    return partial(torch.istft, n_fft=n, hop_length=hop, window=window)


def _real_ends(spectra: Any) -> None:
    """As a real signal's are. SciPy ignores their imaginary parts, but cuFFT does not."""
    spectra.imag[..., :: spectra.shape[-2] - 1, :] = 0


def _scipy_row(
    group: Group, name: str, shape: tuple[int, ...], n: int, hop: int, dtype: str = "float32",
    must: float | None = None,
) -> Row:  # fmt: skip
    on_cpu, options = group is ON_CPU, {"nperseg": n, "noverlap": n - hop}
    options |= {"padded": False} if name == "stft" else {}
    options = {} if name == "periodogram" else options
    ours, scipys, cupys, jaxs = (
        partial(_last, module, name, options)
        for module in (
            "ferrum_numba.signal",
            "scipy.signal",
            "cupyx.scipy.signal",
            "jax.scipy.signal",
        )
    )
    peers = {"scipy": plain("numpy", scipys)}
    if not on_cpu:
        peers = {"cupy": plain("cupy", cupys)}
        peers |= {"jax": jitted(jaxs)} if name in ("stft", "welch", "csd", "istft") else {}
        makers = {"stft": _torch_stft, "welch": _torch_welch, "istft": _torch_istft}
        if make := makers.get(name):
            peers |= _torch_peers(partial(make, n, hop), on_cpu)
    inputs = (Input(shape, dtype, _real_ends if name == "istft" else None),) * (
        2 if name == "csd" else 1
    )
    return Row(
        group, f"{name}-{'x'.join(map(str, shape))}-{n}-{hop}-{dtype}", "cpu" if on_cpu else "cuda",
        inputs, plain("numpy" if on_cpu else "torch", ours), scipys, peers, must,
        floor_suffices=must is not None, clock="wall" if on_cpu else "events",
        batched_inputs=len(inputs),
    )  # fmt: skip


def _mel_options(n: int, hop: int, bands: int) -> dict[str, Any]:
    return {"sr": _RATE, "n_fft": n, "hop_length": hop, "n_mels": bands, "pad_mode": "reflect"}


def _librosa_log_mel(options: dict[str, Any], y: Any) -> Any:
    powers = importlib.import_module("librosa").feature.melspectrogram(y=y, **options)
    return np.log10(np.maximum(powers, _FLOOR))


def _mel_matrix(n: int, bands: int) -> Any:
    bins = np.eye(n // 2 + 1, dtype=np.float32)
    return fn.signal.melspectrogram(S=bins, sr=_RATE, n_fft=n, n_mels=bands)


def _torch_log_mel(n: int, hop: int, bands: int, torch: Any, x: Any) -> Callable[[Any], Any]:
    window = torch.hann_window(n, device=x.device)
    matrix = torch.as_tensor(_mel_matrix(n, bands), device=x.device)

    def log_mel(x: Any) -> Any:
        spectra = torch.stft(x, n, hop, window=window, return_complex=True)
        return (matrix @ torch.view_as_real(spectra).square().sum(-1)).clamp(min=_FLOOR).log10()

    return log_mel


def _numpy_log_mel(module: str, n: int, hop: int, bands: int, x: Any) -> Call:
    xp = importlib.import_module(module)
    window = xp.asarray(np.hanning(n + 1)[:-1], dtype="float32")
    matrix = xp.asarray(_mel_matrix(n, bands))
    places = xp.asarray(np.arange(0, x.shape[-1] + 1, hop)[:, None] + np.arange(n), dtype="int32")

    def log_mel(x: Any) -> Any:
        spectra = xp.fft.rfft(xp.pad(x, ((0, 0), (n // 2, n // 2)), "reflect")[:, places] * window)
        powers = (spectra.real**2 + spectra.imag**2).swapaxes(1, 2)
        exact = {"precision": "highest"} if module == "jax.numpy" else {}
        return xp.log10(xp.maximum(xp.matmul(matrix, powers, **exact), _FLOOR))

    return partial(importlib.import_module("jax").jit(log_mel) if "jax" in module else log_mel, x)


def _log_mel_row(
    group: Group, shape: tuple[int, ...], n: int, hop: int, bands: int, must: float | None = None
) -> Row:
    on_cpu, options = group is ON_CPU, _mel_options(n, hop, bands)
    librosas = partial(_librosa_log_mel, options)
    peers = _torch_peers(partial(_torch_log_mel, n, hop, bands), on_cpu)
    if on_cpu:
        peers["librosa"] = plain("numpy", librosas)
    else:
        peers["cupy"] = Form("cupy", partial(_numpy_log_mel, "cupy", n, hop, bands))
        peers["jax"] = Form("jax", partial(_numpy_log_mel, "jax.numpy", n, hop, bands))

    def ours(y: Any) -> Any:
        return fn.signal.melspectrogram(y=y, log="log10", **options)

    case = f"log-mel-{'x'.join(map(str, shape))}-{n}-{hop}-{bands}"
    return Row(
        group, case, "cpu" if on_cpu else "cuda",
        (Input(shape, "float32"),), plain("numpy" if on_cpu else "torch", ours), librosas, peers,
        must, clock="wall" if on_cpu else "events",
    )  # fmt: skip


def rows() -> Iterator[Row]:
    large, small = (64, 2**19), (4, 2**17)
    yield _scipy_row(TARGETS, "stft", large, 1024, 256, must=3.0)
    yield _scipy_row(TARGETS, "welch", large, 1024, 256, must=10.0)
    yield _log_mel_row(TARGETS, (64, 480000), 400, 160, 80, must=4.0)
    for n, hop in (256, 128), (400, 160), (1024, 512), (4096, 1024), (65536, 32768):
        yield from (_scipy_row(NEIGHBOURS, name, large, n, hop) for name in ("stft", "welch"))
    for name in ("stft", "welch"):
        yield _scipy_row(NEIGHBOURS, name, (32, 2**19), 1024, 256, "float64")
    for name in ("spectrogram", "csd"):
        yield _scipy_row(NEIGHBOURS, name, large, 1024, 256)
    yield _scipy_row(NEIGHBOURS, "istft", (64, 513, 2049), 1024, 256, "complex64")
    yield _log_mel_row(NEIGHBOURS, (64, 480000), 2048, 512, 128)
    yield _log_mel_row(NEIGHBOURS, (1, 480000), 400, 160, 128)
    for name in ("stft", "welch", "spectrogram", "csd"):
        yield _scipy_row(ON_CPU, name, small, 1024, 256)
    yield _scipy_row(ON_CPU, "stft", small, 400, 160, "float64")
    yield _scipy_row(ON_CPU, "periodogram", small, small[1], small[1])
    yield _scipy_row(ON_CPU, "istft", (4, 513, 513), 1024, 256, "complex64")
    yield _log_mel_row(ON_CPU, (2, 480000), 400, 160, 80)
