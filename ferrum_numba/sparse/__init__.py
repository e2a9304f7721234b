"""Sparse arrays and their solvers, following `scipy.sparse` and `scipy.sparse.linalg`."""

from ferrum_numba.sparse.base import sparray
from ferrum_numba.sparse.formats import bsr_array, coo_array, csc_array, csr_array, ell_array
from ferrum_numba.sparse.incomplete import IncompleteFactors, ic0, ilu0
from ferrum_numba.sparse.krylov.conjugate import bicgstab, cg
from ferrum_numba.sparse.krylov.minimal import gmres
from ferrum_numba.sparse.sampled import sddmm
from ferrum_numba.sparse.triangular import spsolve_triangular

__all__ = [
    "IncompleteFactors",
    "bicgstab",
    "bsr_array",
    "cg",
    "coo_array",
    "csc_array",
    "csr_array",
    "ell_array",
    "gmres",
    "ic0",
    "ilu0",
    "sddmm",
    "sparray",
    "spsolve_triangular",
]
