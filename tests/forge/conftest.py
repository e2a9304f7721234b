import textwrap

import pytest

import ferrum_numba as fn


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def builder(gpu, tmp_path, monkeypatch):
    """Makes builders whose kernels the GPU or the interpreter can load, with an empty cache."""
    monkeypatch.setenv("FERRUM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_COMPUTE_CAP", raising=False)

    def make(**options):
        usual = {"output": gpu.driver.image_format, "workers": 1}
        return fn.forge.KernelBuilder(tmp_path / "out", **usual | options)

    return make
