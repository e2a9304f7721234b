import inspect

import numpy as np
import pytest

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.driver import Driver
from tests.small_kernels import run


@pytest.mark.parametrize(
    ("words", "stride", "sectors", "wavefronts", "conflicts"),
    [
        (1, 0, 1, 1, 0),
        (1, 1, 4, 1, 0),
        (1, 2, 8, 2, 1),
        (1, 32, 32, 32, 31),
        (1, 33, 32, 1, 0),
        (2, 2, 8, 2, 0),
        (2, 32, 32, 32, 30),
        (4, 4, 16, 4, 0),
    ],
)
def test_report_for_one_strided_warp(
    interpreted, gpu, words, stride, sectors, wavefronts, conflicts
):
    def body(shared, x):
        offset = 4 * stride * ptx.thread_index()
        loaded = ptx.load_global(x + offset, 0, np.float32, words)
        ptx.store_shared(ptx.shared_address(shared) + offset, 0, loaded)

    with interpreted.profile() as reports:
        run(gpu, body, np.zeros(2048, np.float32), shared_bytes=8192, staged=True)
    (report,) = reports
    assert report.global_bytes == {"load": 128 * words}
    assert report.global_sectors == {"load": sectors}
    assert report.shared_wavefronts == {"store": wavefronts}
    assert f"{wavefronts} wavefronts, {conflicts} from conflicts" in str(report)


def test_the_stand_in_has_every_method_of_the_driver(interpreted):
    for name, method in inspect.getmembers(Driver, inspect.isfunction):
        if not name.startswith("_"):
            stand_in = inspect.signature(getattr(type(interpreted), name))
            assert list(stand_in.parameters) == list(inspect.signature(method).parameters), name
