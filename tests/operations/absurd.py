"""Calls with a size that no machine has room for. `test_absurd.py` runs them in a child process.

Each takes `n`, the size, and `a`, which makes arrays on the device under test.
"""

import traceback
import warnings

import numpy as np
import scipy.signal

import ferrum_numba as fn
from ferrum_numba import dnn, fft, linalg, ndimage, random, signal, sparse
from tests.comparing import assert_close, noise, on, on_host

SIZES = 10**12, 2**63, 2**64
WINDOW = np.hanning(8) + 0.1


class Arrays:
    def __init__(self, device):
        self.device, self.rng = device, random.default_rng(0, device=device)
        self.line, self.plane = on(device, noise(32, "float64")), on(device, noise((8, 8), "f8"))
        self.image, self.spectra = self.plane[None, None], on(device, noise((5, 9), "complex128"))

    def ones(self, *shape, dtype=float):
        """Broadcast, so they take no memory."""
        return fn.broadcast_to(on(self.device, np.ones((), dtype)), shape)


def slices(hop=4, **options):
    return signal.ShortTimeFFT(WINDOW, hop, 1.0, **options)


REFUSED = {
    "zeros": lambda n, a: fn.zeros((n, n), device=a.device),
    "empty of no elements": lambda n, a: fn.empty((0, n, n), device=a.device),
    "arange": lambda n, a: fn.arange(n, device=a.device),
    "linspace": lambda n, a: fn.linspace(0, 1, n, device=a.device),
    "array": lambda n, a: fn.array(a.line, ndmin=n),
    "asarray": lambda n, a: fn.asarray(a.ones(n), "float32", device=a.device),
    "broadcast_to": lambda n, a: a.ones(n, n),
    "as_strided": lambda n, a: fn.as_strided(a.line, (n, n), (0, 0)),
    "sliding_window_view": lambda n, a: fn.sliding_window_view(a.ones(n), n // 2),
    "reshape": lambda n, a: fn.reshape(a.ones(0), (0, n, n)),
    "array_split": lambda n, a: fn.array_split(a.line, n),
    "unstack": lambda n, a: fn.unstack(a.ones(n)),
    "add": lambda n, a: fn.add(a.ones(n), 1),
    "sum": lambda n, a: fn.sum(a.ones(n, 1024)),
    "argmax": lambda n, a: fn.argmax(a.ones(n, 1024), axis=0),
    "dot": lambda n, a: fn.matmul(a.ones(2, 1024 * n), a.ones(1024 * n)),
    "bincount's data": lambda n, a: fn.bincount(a.ones(1024 * n, dtype=int)),
    "pad": lambda n, a: fn.pad(a.line, min(n, 2**62)),
    "tile": lambda n, a: fn.tile(a.line, n),
    "repeat": lambda n, a: fn.repeat(a.line[:3], [min(n, 2**63 - 1)] * 3),
    "unravel_index": lambda n, a: fn.unravel_index(a.ones(3, dtype=int), (n, n)),
    "sort": lambda n, a: fn.sort(a.ones(n)),
    "quantile": lambda n, a: fn.quantile(a.line, a.ones(n)),
    "histogram": lambda n, a: fn.histogram(a.line, n),
    "histogram's edges": lambda n, a: fn.histogram(a.line, a.ones(n)),
    "einsum": lambda n, a: fn.einsum("i,j", a.ones(n), a.line),
    "fft": lambda n, a: fft.fft(a.line, n),
    "fftn": lambda n, a: fft.fftn(a.plane, (n, n)),
    "fftfreq": lambda n, a: fft.fftfreq(n),
    "block_fft": lambda n, a: fft.block_fft(n),
    "conv2d's padding": lambda n, a: dnn.conv2d(a.image, a.image, padding=n),
    "conv_transpose2d": lambda n, a: dnn.conv_transpose2d(a.image, a.image, stride=n),
    "max_pool2d": lambda n, a: dnn.max_pool2d(a.image, 2, stride=n * n),
    "avg_pool2d": lambda n, a: dnn.avg_pool2d(a.image, 2, divisor_override=n * n),
    "interpolate": lambda n, a: dnn.interpolate(a.image, n, mode="bilinear"),
    "rotary_embedding": lambda n, a: dnn.rotary_embedding(a.ones(1, n), a.ones(1, dtype=int)),
    "resample": lambda n, a: signal.resample(a.ones(n), 4, window="hann"),
    "resample_poly": lambda n, a: signal.resample_poly(a.line, 1, n),
    "decimate": lambda n, a: signal.decimate(a.line, n, ftype="fir"),
    "decimate's order": lambda n, a: signal.decimate(a.line, 2, n),
    "lfilter": lambda n, a: signal.lfilter(a.ones(n), [1.0], a.line),
    "convolve2d": lambda n, a: signal.convolve2d(a.plane, a.ones(2, n), "same"),
    "correlation_lags": lambda n, a: signal.correlation_lags(n, n),
    "wavedec": lambda n, a: signal.wavedec(a.line, "db2", level=n),
    "stft": lambda n, a: signal.stft(a.line, nperseg=8, nfft=n),
    "stft's hop": lambda n, a: signal.stft(a.line, nperseg=8, noverlap=-n * n),
    "welch": lambda n, a: signal.welch(a.ones(n), average="median"),
    "istft": lambda n, a: signal.istft(a.spectra, nperseg=n),
    "istft's nfft": lambda n, a: signal.istft(a.spectra, nfft=n),
    "istft's hop": lambda n, a: signal.istft(a.spectra, noverlap=-n),
    "ShortTimeFFT": lambda n, a: slices(mfft=n),
    "ShortTimeFFT's offset": lambda n, a: slices().stft(a.line, k_offset=n * n),
    "from_window": lambda n, a: signal.ShortTimeFFT.from_window("hann", 1.0, n, 4),
    "melspectrogram": lambda n, a: signal.melspectrogram(y=a.line, n_fft=n),
    "melspectrogram's bands": lambda n, a: signal.melspectrogram(y=a.line, n_mels=n),
    "spectral_centroid": lambda n, a: signal.spectral_centroid(y=a.line, n_fft=n, win_length=8),
    "gaussian_filter": lambda n, a: ndimage.gaussian_filter(a.plane, n),
    "gaussian_filter's order": lambda n, a: ndimage.gaussian_filter(a.plane, 1, n),
    "correlate": lambda n, a: ndimage.correlate(a.plane, a.ones(n, 2)),
    "generate_binary_structure": lambda n, a: ndimage.generate_binary_structure(n, 1),
    "det": lambda n, a: linalg.det(a.ones(n // 10**6, n // 10**6)),
    "eigvalsh": lambda n, a: linalg.eigvalsh(a.ones(n // 10**6, n // 10**6)),
    "csr_array": lambda n, a: sparse.csr_array((n, n), device=a.device),
    "random": lambda n, a: a.rng.random((n, n)),
    "spawn": lambda n, a: a.rng.spawn(n),
    "random_base2": lambda n, a: random.Sobol(2, device=a.device).random_base2(n),
}
# These compile a kernel before they come to the size.
REFUSED_LATER = {
    "take": lambda n, a: fn.take(a.line, a.ones(n, dtype=int)),
    "bincount": lambda n, a: fn.bincount(a.ones(3, dtype=int), minlength=n),
    "toarray": lambda n, a: sparse.csr_array((3, n), device=a.device).toarray(),
}


# Here a huge number asks for little work. Ours, and then the model's on the host.
ANSWERED = {
    "diff": (lambda n, x: fn.diff(x, n), lambda n, x: x[:0]),
    "take": (lambda n, x: fn.take(fn.broadcast_to(x, (n, 32)), [5], axis=0), lambda n, x: x[None]),
    "roll": (lambda n, x: fn.roll(x, n + 1), lambda n, x: np.roll(x, 1)),
    "max_pool1d": (
        lambda n, x: dnn.max_pool1d(x[None], 2, n),
        lambda n, x: x[None, :2].max(1)[None],
    ),
    "conv1d": (
        lambda n, x: dnn.conv1d(x[None], x[None, None, :3], stride=n),
        lambda n, x: x[None, :3] @ x[:3, None],
    ),
    "upfirdn": (lambda n, x: signal.upfirdn([2.0, 3.0], x, 1, n), lambda n, x: 2 * x[:1]),
    "welch": (
        lambda n, x: signal.welch(x, nperseg=8, noverlap=-n)[1],
        lambda n, x: scipy.signal.welch(x[:8], nperseg=8)[1],
    ),
    "k_offset": (lambda n, x: slices().stft(x, k_offset=n), lambda n, x: np.zeros((5, 9))),
}


def check_refused(calls):
    """By a `raise` of ours: NumPy's own MemoryError means that an allocation was tried."""
    warnings.simplefilter("ignore")
    for device in fn.devices()[-1], fn.cuda.Device(0):
        arrays = Arrays(device)
        for name, call in calls.items():
            for n in SIZES:
                try:
                    call(n, arrays)
                    print(f"{name} took {n} on {device}")
                except Exception as error:
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    is_ours = "ferrum_numba" in place.filename and place.line.startswith("raise")
                    if not (is_ours and isinstance(error, MemoryError | ValueError)):
                        print(f"{name} of {n} on {device}: {error!r} at {place}")


def check_answered():
    x = noise(32, "float64")
    for device in fn.devices()[-1], fn.cuda.Device(0):
        for ours, model in ANSWERED.values():
            assert_close(on_host(ours(SIZES[0], on(device, x))), model(SIZES[0], x), scale=1.0)
