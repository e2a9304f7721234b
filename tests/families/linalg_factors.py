import ferrum_numba as fn

FAMILIES = {
    "on_chip": (fn.linalg.cholesky, (1000, 4, 4), "f4"),
    "factor_panel": (fn.linalg.cholesky, (40, 40), "f4"),
    "exchange_rows": (lambda a: fn.linalg.solve(a[:, :4], a), (4, 64), "f4"),
}
