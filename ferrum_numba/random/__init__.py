"""Random numbers, following `numpy.random`, with the same stream on every device."""

from ferrum_numba.random.bit_generators import XORWOW, BitGenerator, MRG32k3a, Philox
from ferrum_numba.random.generator import Generator, default_rng
from ferrum_numba.random.sobol import Sobol

__all__ = ["XORWOW", "BitGenerator", "Generator", "MRG32k3a", "Philox", "Sobol", "default_rng"]

for _stored in (XORWOW, Generator, MRG32k3a, Philox, Sobol):
    _stored.__module__ = __name__  # pickles outlive the layout of the modules
