"""A user's own `@cuda.jit` kernel on Tensors, launched the ordinary Numba way."""

import sys

import numpy as np
from numba import cuda

import ferrum_numba as fn

COUNT = 1_000_000
THREADS = 256


@cuda.jit
def vector_add(a: fn.Tensor, b: fn.Tensor, total: fn.Tensor) -> None:
    i = cuda.grid(1)
    if i < total.size:
        total[i] = a[i] + b[i]


def main() -> None:
    try:
        device = fn.cuda.Device(0)
    except fn.DeviceError as error:
        print(f"This example needs an NVIDIA GPU, and none can be used here: {error}")
        return

    a, b = np.random.default_rng(0).standard_normal((2, COUNT), np.float32)
    total = fn.empty(COUNT, dtype=np.float32, device=device)
    # Numba reads a Tensor through DLPack, without a copy.
    a_on_gpu, b_on_gpu = fn.asarray(a, device=device), fn.asarray(b, device=device)
    vector_add[-(-COUNT // THREADS), THREADS](a_on_gpu, b_on_gpu, total)
    device.sync()

    if not np.array_equal(total.numpy(), a + b):
        sys.exit("The sums differ from NumPy's.")
    print(f"Added {COUNT:,} pairs on {device} ({device.name}); every sum matches NumPy's.")


if __name__ == "__main__":
    main()
