"""Staging and compilation: the only package that knows llvmlite and Numba's extension API."""
