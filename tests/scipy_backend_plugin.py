"""A pytest plugin that runs SciPy's own FFT tests with ferrum_numba as the global backend.

python -m pytest -p tests.scipy_backend_plugin --pyargs scipy.fft.tests
"""

import multiprocessing

import pytest
import scipy.fft

import ferrum_numba as fn

_AXIS_ORDER = (
    "demands nearly equal bits from C- and Fortran-ordered input; we transform the contiguous axis "
    "first, so single precision differs by a rounding"
)
# Whether rounding trips these depends on the CPU's vector width, so they may also pass.
EXPECTED_FAILURES = {
    f"test_fft_with_order[{name}-F-{dtype}]": _AXIS_ORDER
    for name in ("fft2", "fftn")
    for dtype in ("float32", "complex64")
}

# On import, so that the workers which SciPy's tests start have the backend too.
scipy.fft.set_global_backend(fn.fft)
multiprocessing.set_forkserver_preload([__name__])


def pytest_configure(config):
    config.addinivalue_line("markers", "array_api_backends: used, but not declared, by SciPy")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in EXPECTED_FAILURES:
            reason = EXPECTED_FAILURES[item.name]
            item.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError))


@pytest.fixture(autouse=True)
def _calls_reach_ferrum_numba():
    assert fn.explain(scipy.fft.fft, [1.0, 2.0]).backend == "cpu"
