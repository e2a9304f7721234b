from functools import partial

import ferrum_numba as fn

FAMILIES = {
    "frame_spectra": (partial(fn.signal.welch, nperseg=32), (64, 4096), "f4"),
    "overlap_add": (fn.signal.istft, (64, 17, 100), "c8"),
}
