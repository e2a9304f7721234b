import ferrum_numba as fn

FAMILIES = {
    **dict.fromkeys(
        ("polyphase_tiles", "polyphase_weights"),
        (lambda x: fn.signal.upfirdn(x[0, :9], x, 3, 2), (2, 100), "f4"),
    ),
    "polyphase_cycles": (lambda x: fn.signal.dwt(x, "haar"), (1 << 21,), "f4"),
    "wavelet_plane": (lambda x: fn.signal.dwt2(x, "haar"), (8, 8), "f4"),
    "polyphase_direct": (lambda x: fn.signal.resample_poly(x, 1, 5000), (20000,), "f4"),
}
