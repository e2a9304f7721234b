import numpy as np

from ferrum_numba.jit.boundaries import MODES, folded, is_stored
from ferrum_numba.jit.control import where
from tests.jit.staging import mapped

PADS = ("symmetric", "reflect", "wrap", "edge", "constant")


def test_indices_fold_as_numpy_pads(device):
    def places(index, case):
        size, modes = case & 7, (*MODES, case >> 3)
        return [where(is_stored(index, size, m), folded(index, size, m), -1) for m in modes]

    def padded(size, mode):
        return np.pad(np.arange(size) + 1, (32, 32 - size), mode) - 1

    sizes = (1, 2, 3, 7)
    code, size, index = np.meshgrid(range(5), sizes, range(-32, 32), indexing="ij")
    arguments = (a.ravel().astype(np.int32) for a in (index, size + 8 * code))
    *named, coded = mapped(device, places, ["i4"] * 6, *arguments)
    wanted = np.array([[padded(n, mode) for n in sizes] for mode in PADS])
    np.testing.assert_array_equal(coded, wanted.ravel())
    np.testing.assert_array_equal(named, np.tile(wanted.reshape(5, -1), 5))
