import ferrum_numba as fn

FAMILIES = {
    "separable_filter": (lambda x: fn.ndimage.gaussian_filter(x, 0.5), (20, 30), "f4"),
    "narrow_filter": (lambda x: fn.ndimage.sobel(x), (2**18, 4), "f4"),
    "patch_filter": (lambda x: fn.ndimage.correlate(x, x[:3, :3]), (1024, 1024), "f4"),
    "window_filter": (lambda x: fn.ndimage.correlate(x, x[:3, :3]), (20, 30), "f4"),
}
