"""Tests run on the real GPU if one is usable, and otherwise on the PTX interpreter."""

import gc
import os
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import ferrum_numba as fn
from tests import interpreter

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Left alone, JAX takes three quarters of the GPU in every worker.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


_INTERPRETER = interpreter.install_unless_gpu()
_GPUS = {f"sm_{each}": index for index, each in enumerate(interpreter.ARCHITECTURES)}


def pytest_configure(config):
    if _INTERPRETER:  # a finalizer may be what makes a faulty kernel run
        config.addinivalue_line("filterwarnings", "error::pytest.PytestUnraisableExceptionWarning")
    if not os.environ.get("FERRUM_CACHE_DIR"):  # xdist's workers start later, and inherit it
        folder = tempfile.TemporaryDirectory(prefix="ferrum-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["FERRUM_CACHE_DIR"] = folder.name
    # In several workers, the references' spinning threads would make them twenty times slower.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    gc.freeze()  # or every full collection, and compiling causes many, walks thousands of tests


def pytest_sessionfinish():
    gc.freeze()  # pytest's last collections would outlast the time that xdist gives a worker


def pytest_report_header():
    return f"GPU: {'the PTX interpreter' if _INTERPRETER else fn.cuda.Device(0).name}"


def pytest_runtest_setup(item):
    if _INTERPRETER and item.get_closest_marker("gpu"):
        pytest.skip("needs a real GPU")


@pytest.fixture
def whole_card(gpu, tmp_path_factory):
    """For a test that takes tens of gigabytes: xdist's workers run such tests one at a time."""
    fcntl = pytest.importorskip("fcntl")
    with (tmp_path_factory.getbasetemp().parent / "whole-card.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        gc.collect()
        gpu.release_memory()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


@pytest.fixture(scope="session")
def gpu():
    """cuda:0: the real card, or the interpreter's sm_90."""
    return fn.cuda.Device(0)


@pytest.fixture(params=list(_GPUS) if _INTERPRETER else ["card"])
def any_gpu(request):
    """Each architecture that the interpreter poses as, or the real card."""
    return fn.cuda.Device(_GPUS.get(request.param, 0))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The CPU and cuda:0, as Devices."""
    return next(each for each in fn.devices() if each.type == request.param)


@pytest.fixture(scope="session")
def interpreted():
    """The stand-in driver, for tests that plant faults or look inside it."""
    if not _INTERPRETER:
        pytest.skip("needs the interpreter, which a real GPU displaces")
    return _INTERPRETER
