"""GPUs, streams and events, and what users' own kernels can call."""

import pkgutil
from typing import TYPE_CHECKING, Any

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.streams import Event, Stream

__all__ = [
    "Device",
    "Event",
    "Stream",
    "block_reduce",
    "block_scan",
    "philox",
    "philox_normal",
    "philox_uniform",
    "unrolled",
    "warp_reduce",
    "warp_scan",
    "where",
]

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.device_functions import (
        block_reduce,
        block_scan,
        warp_reduce,
        warp_scan,
    )
    from ferrum_numba.jit.control import where
    from ferrum_numba.jit.gpu import unrolled
    from ferrum_numba.random.device_functions import philox, philox_normal, philox_uniform
else:

    def __getattr__(name: str) -> Any:
        """The device side imports Numba, so it waits until it is asked for."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = {"unrolled": "jit.gpu", "where": "jit.control"}
        owner = "random" if name.startswith("philox") else "backends.cuda"
        home = homes.get(name, f"{owner}.device_functions")
        return pkgutil.resolve_name(f"ferrum_numba.{home}:{name}")

    def __dir__() -> list[str]:
        return __all__
