"""Algorithms on matrices that stay in shared memory, or in the CPU's cache, from start to end."""

from ferrum_numba.linalg.onchip.problem import Held, fits, on_chip
from ferrum_numba.linalg.onchip.team import Algorithm, Team, Tile

__all__ = ["Algorithm", "Held", "Team", "Tile", "fits", "on_chip"]
