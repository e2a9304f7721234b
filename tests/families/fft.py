import ferrum_numba as fn

FAMILIES = {
    "fft_lines": (fn.fft.fft, (4096, 60), "c8"),
    "fft_plane": (fn.fft.fft2, (4096, 32, 32), "c8"),
    "fft_pairs": (fn.fft.rfft, (2, 2 * 100003), "f4"),
    "fft_chain": (fn.fft.fft2, (16, 512, 512), "c8"),
}
