import ferrum_numba as fn

FAMILIES = {
    "draw_numbers": (
        lambda x: fn.random.default_rng(0, device=x.device).standard_normal(out=x),
        (2**20,),
        "f4",
    ),
}
