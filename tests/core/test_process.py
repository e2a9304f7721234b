"""What importing and calling do to a process."""

import os

import pytest

from tests.processes import output_of


def test_importing_starts_nothing_and_cpu_calls_never_touch_cuda():
    script = """
        import sys
        import numpy as np
        import ferrum_numba as fn
        import ferrum_numba.cuda, ferrum_numba.fft
        from ferrum_numba.backends.cuda import session

        def loaded(*names):
            return [name for name in names if name in sys.modules]

        print(loaded("numba", "scipy", "ml_dtypes", "cuda.bindings.driver"))
        fn.fft.fft(fn.asarray(np.ones(4, "F"), device="cpu")).numpy()
        print(loaded("torch", "cupy", "jax", "ferrum_numba.backends.cuda.driver"), session._driver)
    """
    assert output_of(script).splitlines() == ["[]", "[] None"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_gpu_is_refused_in_a_forked_child_and_unharmed_in_the_parent():
    script = """
        import os
        import ferrum_numba as fn
        from tests.interpreter import install_unless_gpu

        install_unless_gpu()
        x = fn.asarray([1.0, 2.0], device="cuda")
        if os.fork() == 0:
            for call in (x.numpy, lambda: fn.empty(1, device="cuda")):
                try:
                    call()
                except fn.DeviceError as error:
                    print("'spawn'" in str(error), flush=True)
            del x, call
            print(fn.asarray([3.0], device="cpu", copy=True).numpy(), flush=True)
            os._exit(0)
        os.wait()
        print(x.numpy())
    """
    assert output_of(script).splitlines() == ["True", "True", "[3.]", "[1. 2.]"]


def test_every_namespace_imports_without_the_optional_libraries():
    script = """
        import sys

        optional = "dask", "distributed", "torch", "cupy", "jax", "librosa", "pywt"
        sys.modules.update(dict.fromkeys(optional))
        from ferrum_numba import *

        print(distributed.Fabric.__name__, "numba" in sys.modules)
    """
    assert output_of(script) == "Fabric False"
