import numpy as np

import ferrum_numba as fn

_SECTION = np.array([1, 2, 1, 1, -1, 0.5], np.float32)
_COMB = np.array([1, *[0] * 40, -0.5], np.float32)

FAMILIES = {
    "recursive_filter": (lambda x: fn.signal.sosfilt(_SECTION, x), (2, 10000), "f4"),
    "long_feedback": (lambda x: fn.signal.lfilter(_COMB[:1], _COMB, x), (2, 1000), "f4"),
}
