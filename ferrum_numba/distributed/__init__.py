"""Several devices and machines, on dask.distributed, which the extra `distributed` installs."""

from ferrum_numba.distributed.fabric import Fabric
from ferrum_numba.distributed.shares import Throughput

__all__ = ["Fabric", "Throughput"]
