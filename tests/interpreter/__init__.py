"""A PTX interpreter that stands in for the CUDA driver. See docs/testing.md."""

from ferrum_numba.backends.cuda import diagnosis, session
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.core.errors import DeviceError
from tests.interpreter.driver import InterpretedDriver

ARCHITECTURES = (90, 80, 75)


def install(sm_count=2, architectures=ARCHITECTURES):
    """Pose as one GPU of each architecture, from cuda:0 on, and return the stand-in driver."""
    driver = InterpretedDriver([Limits.typical(each, sm_count) for each in architectures])
    session.install(driver)
    return driver


def install_unless_gpu():
    """The stand-in driver, or None if a real GPU can be used."""
    try:
        diagnosis.check_usable()
    except DeviceError:
        return install()
    return None
