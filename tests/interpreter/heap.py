"""Device memory: host memory, with a record of what is allocated and what was freed."""

import threading
from bisect import bisect_right
from collections import deque

import numpy as np

from tests.interpreter.faults import DriverMisuse, OutOfBounds, UseAfterFree

POISON = 0xFF  # a NaN in every floating type
_ALIGNMENT = 256
_MAX_POISONED_BYTES = 256 << 20  # larger allocations cost nothing until they are touched
_QUARANTINE_BYTES, _QUARANTINE_BLOCKS = 64 << 20, 256


class Allocation:
    """`device` is None for pinned host memory, which every device can reach."""

    def __init__(self, nbytes, device):
        padded = np.empty(nbytes + 3 * _ALIGNMENT, np.uint8)
        skip = -padded.ctypes.data % _ALIGNMENT + _ALIGNMENT
        self.data = padded[skip : skip + nbytes + -nbytes % 16]
        self.start, self.nbytes, self.device = self.data.ctypes.data, nbytes, device
        self.freed = self.is_table = False
        if nbytes <= _MAX_POISONED_BYTES:
            self.data.fill(POISON)


class Heap:
    def __init__(self):
        self._allocations = {}
        self._quarantine = deque()  # freed addresses stay ours for a while, to be recognised
        self._lock = threading.RLock()

    def live(self, device):
        everything = self._allocations.copy().values()
        return [each for each in everything if each.device == device and not each.freed]

    def allocate(self, nbytes, device):
        allocation = Allocation(nbytes, device)
        self._allocations[allocation.start] = allocation
        return allocation

    def free(self, pointer, device):
        allocation = self._allocations.get(pointer)
        if allocation is None or allocation.freed or allocation.device != device:
            raise DriverMisuse(f"{pointer:#x} is freed but is no live allocation of that device")
        allocation.freed = True
        with self._lock:
            self._quarantine.append(allocation)
            while (
                len(self._quarantine) > _QUARANTINE_BLOCKS
                or sum(each.nbytes for each in tuple(self._quarantine)) > _QUARANTINE_BYTES
            ):
                del self._allocations[self._quarantine.popleft().start]

    def snapshot(self):
        return AddressMap(self._allocations.copy())


class AddressMap:
    def __init__(self, allocations):
        self._allocations, self._starts = allocations, sorted(allocations)

    def _below(self, address):
        position = bisect_right(self._starts, address)
        return self._allocations[self._starts[position - 1]] if position else None

    def holds(self, address):
        below = self._below(address)
        return below is not None and address <= below.start + below.nbytes

    def find(self, address, nbytes):
        """The live allocation that holds all of these bytes."""
        found = self._below(address)
        if found is None or address + nbytes > found.start + found.nbytes:
            near = f", at byte {address - found.start} of one of {found.nbytes}" if found else ""
            raise OutOfBounds(f"{nbytes} bytes at {address:#x} are outside every allocation{near}")
        if found.freed:
            raise UseAfterFree(f"{address:#x} is in an allocation that has been freed")
        return found
