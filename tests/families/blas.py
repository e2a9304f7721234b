import ferrum_numba as fn

FAMILIES = {
    "tiny_matrices": (lambda x: x @ x, (1000, 3, 3), "f4"),
    "matrix_by_vectors": (lambda x: x @ x[0], (100, 1000), "f4"),
    **dict.fromkeys(("tiled_gemm", "sum_parts"), (lambda x: x @ x.T, (40, 40001), "f2")),
    **dict.fromkeys(("pack_operands", "hopper_gemm"), (lambda x: x @ x, (2049, 2049), "f2")),
    "triangular_block": (lambda x: fn.blas.trsm(x, x), (64, 64), "f4"),
    "triangular_chain": (lambda x: fn.blas.trsv(x, x[0]), (300, 300), "f4"),
    "triangular_outer": (lambda x: fn.blas.syr(x[0], x, out=x), (64, 64), "f4"),
    "triangular_sweep": (lambda x: fn.blas.symv(x, x[0]), (64, 64), "f4"),
}
