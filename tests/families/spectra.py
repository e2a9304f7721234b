import ferrum_numba as fn

FAMILIES = {"spectral_waves": (fn.linalg.eigvalsh, (80, 80), "f4")}
