"""How a kernel tells of a matrix that it could not factor: a byte for each, read afterwards."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.core.explain import is_explaining
from ferrum_numba.core.kinds import kind_of
from ferrum_numba.core.layout import Layout
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.windows import as_tensor, strided

STATUS = np.dtype(np.int8)


def status_layout(batch: tuple[int, ...]) -> Layout:
    """Zero stands for success."""
    return Layout.contiguous(batch, STATUS)


def _on_host(x: Any) -> np.ndarray[Any, Any]:
    """Of a new, dense result. Borrowing it as a Tensor would take longer than a small solve."""
    if type(x) is np.ndarray:
        return x
    kind, view = kind_of(x), strided(x)
    device = view.device
    if not isinstance(device, Gpu) or not kind.has_current_stream or not view.size:
        return as_tensor(view).numpy()
    device.refuse_during_capture("copying to or from the host")
    array, pointer, _ = kind.describe(x)
    host, stream = np.empty(view.shape, view.dtype), kind.stream(array, device)
    device.do(device.driver.copy, host.ctypes.data, pointer, host.nbytes, stream)
    device.do(device.driver.synchronize_stream, stream)
    return host


def failure(status: Any, message: str) -> str | None:
    """`message` with the first batch index that failed, if any did. It waits for a GPU."""
    if is_explaining():
        return None
    flags = _on_host(status)
    count = np.count_nonzero(flags)
    if not count:
        return None
    if not flags.ndim:
        return message
    index = tuple(map(int, np.unravel_index(np.argmax(flags != 0), flags.shape)))
    others = f" and {count - 1} more" if count > 1 else ""
    return f"{message} at batch index {index if len(index) > 1 else index[0]}{others}"


def raise_if_failed(status: Any, message: str) -> None:
    if found := failure(status, message):
        raise LinAlgError(found)


def require_finite(**arrays: Any) -> None:
    """SciPy's `check_finite`. It waits for a GPU."""
    verdicts = {name: xp.all(xp.isfinite(x)) for name, x in arrays.items()}
    for name, verdict in verdicts.items():
        if not is_explaining() and not _on_host(verdict):
            raise ValueError(f"{name} must not contain infs or NaNs, unless check_finite is False")
