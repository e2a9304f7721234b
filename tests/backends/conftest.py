import contextlib
import ctypes
import gc
import time

import numpy as np
import pytest

from ferrum_numba.backends.cuda.memory import PinnedBuffer
from ferrum_numba.backends.cuda.streams import Stream
from ferrum_numba.jit.assembly import inline_ptx
from tests.interpreter import InterpretedDriver
from tests.small_kernels import load

# Spins until the host sets a flag, or for five seconds in case the host is waiting for it.
_GATE = """{
    .reg .u64 now, deadline; .reg .u32 flag; .reg .pred closed;
    mov.u64 deadline, %globaltimer; add.u64 deadline, deadline, 5000000000;
    again: ld.volatile.global.u32 flag, [$0]; mov.u64 now, %globaltimer;
    setp.eq.u32 closed, flag, 0; setp.lt.and.u64 closed, now, deadline, closed;
    @closed bra again;
}"""


def gate(shared, flag):
    inline_ptx(_GATE, [], flag)


@pytest.fixture(scope="session")
def stalled(gpu):
    """`with stalled(handle):` holds that stream's work back, while other streams go on."""
    if isinstance(gpu.driver, InterpretedDriver):
        return lambda handle: contextlib.nullcontext() if handle else gpu.driver.busy()
    queue_gate = load(gpu, gate, [np.dtype(np.uint32)], threads=1, staged=True)
    pinned = PinnedBuffer(gpu, 4)

    @contextlib.contextmanager
    def stall(handle):
        gc.collect()  # freeing a plan waits for the whole device
        gpu.sync()
        flag = ctypes.c_uint32.from_address(pinned.pointer)
        flag.value = 0
        with Stream(gpu, handle=handle):
            queue_gate(pinned.pointer)
        try:
            yield
            time.sleep(0.05)  # for work that failed to wait to do its harm
        finally:
            flag.value = 1

    return stall
