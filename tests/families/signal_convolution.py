import ferrum_numba as fn


def _filtered_by_its_first_row(x):
    return fn.signal.convolve(x, x[:1], method="fft")


FAMILIES = {
    "taps_spectra": (_filtered_by_its_first_row, (8192, 32), "f4"),
    "block_columns": (lambda x: fn.signal.fftconvolve(x, x), (2**16,), "f4"),
    "convolve_blocks": (_filtered_by_its_first_row, (8192, 32), "f4"),
}
