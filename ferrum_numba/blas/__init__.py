"""BLAS on arrays. A transpose is a view, and leading axes are a batch."""

from ferrum_numba.blas.general import gemm
from ferrum_numba.blas.grouped import grouped_gemm

__all__ = ["gemm", "grouped_gemm"]
