"""BLAS on arrays. A transpose is a view, and leading axes are a batch."""

from ferrum_numba.blas.general import gemm
from ferrum_numba.blas.grouped import grouped_gemm
from ferrum_numba.blas.level1 import asum, axpy, copy, dot, dotc, iamax, nrm2, rot, scal, swap
from ferrum_numba.blas.level2 import gemv, ger, hemv, symv, syr, trmv, trsv
from ferrum_numba.blas.level3 import hemm, herk, symm, syr2k, syrk, trmm, trsm

__all__ = [
    "asum", "axpy", "copy", "dot", "dotc", "gemm", "gemv", "ger", "grouped_gemm", "hemm", "hemv",
    "herk", "iamax", "nrm2", "rot", "scal", "swap", "symm", "symv", "syr", "syr2k", "syrk", "trmm",
    "trmv", "trsm", "trsv",
]  # fmt: skip
