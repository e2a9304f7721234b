"""Running a staged function of one element over arrays, on either kind of device."""

import numpy as np

from ferrum_numba.backends.cpu.kernels import as_callable
from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit import host, memory
from ferrum_numba.jit.loader import LoadedCode
from tests.small_kernels import run

_THREADS = 64


def run_staged(device, body, *arrays, count):
    """`body(i, *addresses)` for each i below `count`, a multiple of 64. Returns the last array."""
    if device.type == "cuda":

        def on_gpu(shared, *addresses):
            body((ptx.block_index() * _THREADS + ptx.thread_index()).astype(np.int64), *addresses)

        return run(device, on_gpu, *arrays, blocks=count // _THREADS, threads=_THREADS, staged=True)

    @host.unrolled
    def on_cpu(i, *addresses) -> None:
        body(i, *addresses[: len(arrays)])

    def kernel(a, b, c):
        for i in range(count):
            on_cpu(i, a, b, c)

    addresses = [array.ctypes.data for array in arrays]
    as_callable(LoadedCode(host.compile_object(kernel)), 3)(*(addresses * 3)[:3])
    return arrays[-1]


def mapped(device, function, dtypes, *arrays):
    """`function` maps an element of each array to a list of values, which must have `dtypes`."""
    sources, count = [array.dtype for array in arrays], len(arrays[0])

    def body(i, *addresses):
        *inputs, out = addresses
        elements = [
            memory.load(address + i * dtype.itemsize, dtype, alignment=dtype.itemsize)
            for address, dtype in zip(inputs, sources, strict=True)
        ]
        for row, (value, dtype) in enumerate(zip(function(*elements), dtypes, strict=True)):
            assert value.dtype == dtype, f"result {row}"
            stored = value.astype(np.uint8) if value.dtype == bool else value
            memory.store(out + 8 * (row * count + i), stored, stored.dtype.itemsize)

    out = run_staged(device, body, *arrays, np.zeros((len(dtypes), count), np.uint64), count=count)
    dtypes = map(np.dtype, dtypes)
    return [row.astype(f"u{d.itemsize}").view(d) for row, d in zip(out, dtypes, strict=True)]
