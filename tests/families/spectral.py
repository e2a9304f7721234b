from functools import partial

import ferrum_numba as fn

FAMILIES = {
    "frame_spectra": (partial(fn.signal.welch, nperseg=32), (64, 4096), "f4"),
    "frame_columns": (partial(fn.signal.stft, nperseg=2**16), (2, 2**17), "f4"),
    "frame_rows": (partial(fn.signal.stft, nperseg=2**16), (2, 2**17), "f4"),
    "copy_ticks": (partial(fn.signal.welch, nperseg=32), (64, 4096), "f4"),
    "inverse_frames": (fn.signal.istft, (64, 17, 100), "c8"),
    "overlap_add": (partial(fn.signal.istft, noverlap=31), (64, 17, 100), "c8"),
}
