"""A fused matched filter: FFT, product, inverse FFT and peak search in a kernel of your own.

Each pulse is read once, and only the delay of its echo is written.
"""

import sys

import numpy as np
from numba import cuda

import ferrum_numba as fn

SAMPLES, PULSES = 1024, 4096

forward = fn.fft.block_fft(SAMPLES, np.complex64)
inverse = fn.fft.block_fft(SAMPLES, np.complex64, inverse=True)
THREADS, SHARED_ELEMENTS = forward.threads, forward.shared_elements


@cuda.jit
def find_echoes(pulses: fn.Tensor, template_spectrum: fn.Tensor, delays: fn.Tensor) -> None:
    work = cuda.shared.array(SHARED_ELEMENTS, np.complex64)
    peaks = cuda.shared.array(THREADS, np.int32)
    pulse, thread = cuda.blockIdx.x, cuda.threadIdx.x

    forward(pulses[pulse], work, work)
    for k in range(thread, SAMPLES, THREADS):
        work[k] *= template_spectrum[k].conjugate()
    inverse(work, work, work)

    best = thread
    for k in range(thread, SAMPLES, THREADS):
        if abs(work[k]) > abs(work[best]):
            best = k
    peaks[thread] = best
    cuda.syncthreads()
    if thread == 0:
        for other in peaks:
            if abs(work[other]) > abs(work[best]):
                best = other
        delays[pulse] = best


def main() -> None:
    try:
        device = fn.cuda.Device(0)
    except fn.DeviceError as error:
        print(f"This example needs an NVIDIA GPU, and none can be used here: {error}")
        return

    random = np.random.default_rng(0)
    chirp = np.zeros(SAMPLES, np.complex64)
    chirp[:256] = np.exp(1j * np.pi * np.arange(256) ** 2 / 256)
    true_delays = random.integers(SAMPLES, size=PULSES)
    noise = random.standard_normal((PULSES, 2 * SAMPLES), np.float32).view(np.complex64)
    pulses = np.stack([np.roll(chirp, delay) for delay in true_delays]) + noise

    spectrum = fn.fft.fft(fn.asarray(chirp, device=device))
    delays = fn.empty(PULSES, dtype=np.int32, device=device)
    find_echoes[PULSES, THREADS](fn.asarray(pulses, device=device), spectrum, delays)
    device.sync()

    found = int(np.sum(delays.numpy() == true_delays))
    print(f"Found {found} of {PULSES} echoes, each 3 dB under the noise, on {device.name}.")
    sys.exit(found != PULSES)


if __name__ == "__main__":
    main()
