"""Image filters against SciPy, CuPy and JAX, and the Gaussian against PyTorch too."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rows import Form, Group, Input, Row, compiled, jitted, plain

TARGETS = Group("gpu/ndimage", "Gaussian blur on the GPU")
NEIGHBOURS = Group("gpu/ndimage-neighbours", "Other image filters on the GPU, with no target")
ON_CPU = Group("cpu/ndimage", "Image filters on the CPU", mean_must=1.3)


class Case(NamedTuple):
    """`shape` is for the GPU, and `small` for the CPU."""

    function: str
    options: dict[str, Any]
    dtype: str = "float32"
    shape: tuple[int, ...] = (4096, 4096)
    small: tuple[int, ...] = (1024, 1024)


def _weights(*shape: int) -> dict[str, Any]:
    return {"weights": np.random.default_rng(0).standard_normal(shape)}


_BLUR = Case("gaussian_filter", {"sigma": 2})
_DISC = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3
_CROSS = np.hypot(*np.ogrid[-1:2, -1:2]) <= 1
_EXTREMES = {"maximum_filter": "maximum", "grey_erosion": "minimum", "binary_erosion": "minimum"}
_CASES = {
    "gaussian-2": _BLUR._replace(small=(2048, 2048)),
    "gaussian-2-odd": _BLUR._replace(shape=(4095, 4095), small=(1001, 999)),
    "gaussian-2-small": _BLUR._replace(shape=(512, 512), small=(64, 64)),
    "gaussian-2-float64": _BLUR._replace(dtype="float64"),
    "gaussian-2-int16": _BLUR._replace(dtype="int16"),
    "gaussian-2-volume": _BLUR._replace(shape=(256,) * 3, small=(100,) * 3),
    "gaussian-2-colour": _BLUR._replace(
        options={"sigma": (2, 2, 0)}, shape=(2048, 2048, 3), small=(512, 512, 3)
    ),
    "gaussian-10": Case("gaussian_filter", {"sigma": 10}),
    "uniform-5": Case("uniform_filter", {"size": 5}),
    "uniform-101": Case("uniform_filter", {"size": 101}),
    "sobel": Case("sobel", {}),
    "correlate-3x3": Case("correlate", _weights(3, 3)),
    "correlate-9x9": Case("correlate", _weights(9, 9)),
    "maximum-5": Case("maximum_filter", {"size": 5}),
    "grey-erosion-disc": Case("grey_erosion", {"footprint": _DISC}, "int8"),
    "binary-erosion": Case("binary_erosion", {}, "int8"),
}


def _call(module: str, case: Case, x: Any, **options: Any) -> Any:
    return getattr(importlib.import_module(module), case.function)(x, **case.options | options)


def _bell(sigma: int) -> Any:
    bell = np.exp(-0.5 / sigma**2 * np.arange(-4 * sigma, 4 * sigma + 1) ** 2)
    return bell / bell.sum()


def _bind_cupy(case: Case, x: Any) -> Any:
    import cupy

    if case.function == "gaussian_filter" and case.dtype == "int16":
        # For int16 CuPy rounds the weights to float32, and some pixels are then one off SciPy's.
        line = partial(importlib.import_module("cupyx.scipy.ndimage").correlate1d, output=x.dtype)
        taps = cupy.asarray(_bell(case.options["sigma"]))
        return lambda: line(line(x.astype(float), taps, 0).astype(float), taps, 1)
    arrays = {k: cupy.asarray(v) for k, v in case.options.items() if isinstance(v, np.ndarray)}
    return partial(_call, "cupyx.scipy.ndimage", case, x, **arrays)


def _reference(case: Case, x: Any) -> Any:
    is_truncated = case.dtype.startswith("int")
    return _call("scipy.ndimage", case, x.astype(case.dtype) if is_truncated else x).astype(float)


_TAPS = _bell(2).tolist()
_RADIUS = len(_TAPS) // 2


def _torch_padded(x: Any) -> Any:
    import torch

    x = torch.cat([x[:_RADIUS].flip(0), x, x[-_RADIUS:].flip(0)])
    return torch.cat([x[:, :_RADIUS].flip(1), x, x[:, -_RADIUS:].flip(1)], 1)


def _shifted_sums(padded: Any) -> Any:
    height, width = (size - 2 * _RADIUS for size in padded.shape)
    down = sum(tap * padded[k : k + height] for k, tap in enumerate(_TAPS))
    return sum(tap * down[:, k : k + width] for k, tap in enumerate(_TAPS))


def _bind_convolutions(x: Any) -> Any:
    import torch

    taps, convolve = x.new_tensor(_TAPS).view(1, 1, 1, -1), torch.nn.functional.conv2d

    def blur() -> Any:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return convolve(convolve(_torch_padded(x)[None, None], taps.mT), taps)[0, 0]

    return blur


def _windows(case: Case, ndim: int) -> list[Any]:
    """The weights of each pass, with the image's axes."""
    options = case.options
    if case.function in ("correlate", "grey_erosion", "binary_erosion"):
        return [options.get("weights", options.get("footprint", _CROSS))]
    if case.function == "gaussian_filter":
        lines = [_bell(s) if s else [1] for s in np.broadcast_to(options["sigma"], ndim)]
    elif case.function == "sobel":
        lines = [[1, 2, 1], [-1, 0, 1]]
    else:
        lines = [np.full(options["size"], 1 / options["size"])] * ndim
    return [window for window in np.ix_(*lines) if window.size > 1]


def _by_slices(module: str, case: Case, x: Any) -> Any:
    """Shifted views of the padded image, which a compiler fuses."""
    xp, windows = importlib.import_module(module), _windows(case, x.ndim)
    method, is_binary = _EXTREMES.get(case.function, "add"), case.function == "binary_erosion"
    margins = [(size // 2,) * 2 for size in np.broadcast_shapes(*(w.shape for w in windows))]
    x = xp.pad(x != 0, margins) if is_binary else xp.pad(x, margins, "symmetric")
    for window in windows:
        shape = np.subtract(x.shape, window.shape) + 1
        terms = []
        for tap in np.argwhere(window):
            view = x[tuple(map(slice, tap.tolist(), (tap + shape).tolist()))]
            terms.append(view * float(window[tuple(tap)]) if method == "add" else view)
        x = functools.reduce(getattr(xp, method), terms)
    return x


def _row(group: Group, name: str, must: float | None = None) -> Row:
    case, on_cpu = _CASES[name], group is ON_CPU
    peers = {"cupy": Form("cupy", partial(_bind_cupy, case))}
    if on_cpu:
        peers = {"scipy": plain("numpy", partial(_call, "scipy.ndimage", case))}
    elif group is TARGETS:
        peers["torch"] = Form("torch", _bind_convolutions)
        peers["torch.compile"] = compiled(lambda x: _shifted_sums(_torch_padded(x)))
    if not on_cpu and case.dtype != "int16":  # JAX would not sum it in float64
        peers["jax"] = jitted(partial(_by_slices, "jax.numpy", case))
    return Row(
        group,
        name,
        "cpu" if on_cpu else "cuda",
        (Input(case.small if on_cpu else case.shape, case.dtype),),
        plain("numpy" if on_cpu else "torch", partial(_call, "ferrum_numba.ndimage", case)),
        partial(_reference, case),
        peers,
        must,
        floor_suffices=must is not None,
        clock="wall" if on_cpu else "events",
        batched=False,
    )


def rows() -> Iterator[Row]:
    target, *neighbours = _CASES
    yield _row(TARGETS, target, must=6.0)
    yield from (_row(NEIGHBOURS, name) for name in neighbours)
    yield from (_row(ON_CPU, name) for name in _CASES)
