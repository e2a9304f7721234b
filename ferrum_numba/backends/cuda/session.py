"""Starting the driver once, and refusing to use it in a forked child."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any, NoReturn

from ferrum_numba.core.errors import DeviceError

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.driver import Driver

NO_CONTEXT = -1
_lock = threading.Lock()
_driver: Driver | None = None


def driver() -> Driver:
    global _driver
    with _lock:
        if _driver is None:
            try:
                from ferrum_numba.backends.cuda.driver import Driver
            except ImportError as error:
                raise DeviceError(f"CUDA is not available on this platform ({error})") from error
            _driver = Driver()
        return _driver


def install(stand_in: Any) -> None:
    """Put another implementation of `Driver` in place, before any device has been opened."""
    global _driver
    if _driver is not None:
        raise DeviceError("the CUDA driver has already started")
    _driver = stand_in


def _refuse(index: int) -> NoReturn:
    raise DeviceError(
        "CUDA had started before this process was forked, so the GPU cannot be used here; "
        "start workers with multiprocessing's 'spawn' method"
    )


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _driver is not None:
        _driver.enter = _refuse  # type: ignore[method-assign]
        for context in _driver.contexts:
            context.value = NO_CONTEXT  # so that every launch tries to enter


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
