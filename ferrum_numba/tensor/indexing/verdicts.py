"""How the host learns from a GPU whether indices are in range, without waiting for other work.

Each block that checks leaves one byte in the host's memory, and the host polls those.
"""

from __future__ import annotations

import ctypes
import functools
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.memory import PinnedBuffer
from ferrum_numba.tensor.indexing.moves import BadIndexError

Run = Callable[..., None]

GOOD, BAD = 1, 2
MOST_VERDICTS = 1024
_POLLING_SECONDS = 1e-3  # this holds the GIL, so a longer wait is left to the driver


class _Board:
    def __init__(self, device: Device) -> None:
        self.memory = PinnedBuffer(device, MOST_VERDICTS)
        self.verdicts: Any = (ctypes.c_char * MOST_VERDICTS).from_address(self.memory.pointer)


@functools.cache
def _idle_boards(device: Device) -> deque[_Board]:
    return deque()


def watched(device: Device, count: int, check: Run, unchecked: Run) -> Run:
    """Queues `check(stream, *pointers, board)`, and raises unless `count` verdicts are good.

    With a count of zero only a bad verdict is left, and so the whole stream is waited for. A stream
    that is being captured cannot be, and gets `unchecked(stream, *pointers)` instead.
    """
    driver, idle, size = device.driver, _idle_boards(device), max(count, 1)
    blank, good = bytes(size), bytes([GOOD] * size)

    def run(stream: int, *pointers: int) -> None:
        if stream and device.do(driver.is_capturing, stream):
            return unchecked(stream, *pointers)
        try:
            board = idle.pop()
        except IndexError:
            board = _Board(device)
        verdicts = board.verdicts
        verdicts.raw = blank
        check(stream, *pointers, board.memory.pointer)
        deadline = count and perf_counter() + _POLLING_SECONDS
        while (seen := verdicts[:size]) != good and perf_counter() < deadline:
            pass
        if seen != good:
            device.do(driver.synchronize_stream, stream)
            seen = verdicts[:size]
        idle.append(board)
        if BAD in seen:
            raise BadIndexError("an index is out of bounds")

    return run
