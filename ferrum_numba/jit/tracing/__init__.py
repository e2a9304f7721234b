"""Tracing of users' plain Python functions into graphs, which kernels replay over staged values.

`captures` runs the function on the `numbers` of a `recorder`, once for each way through its
branches; `operations` gives NumPy's, `math`'s and Python's functions their meaning there.
"""

from ferrum_numba.jit.tracing.graph import Graph
from ferrum_numba.jit.tracing.paths import trace

__all__ = ["Graph", "trace"]
