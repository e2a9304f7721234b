"""GPUs, streams and events."""

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.streams import Event, Stream

__all__ = ["Device", "Event", "Stream"]
