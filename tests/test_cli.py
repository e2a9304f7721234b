"""`ferrum-numba info`."""

import re

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba import cli
from ferrum_numba.backends.cuda import diagnosis, session
from ferrum_numba.core import registry
from tests.test_examples import in_a_new_process


@pytest.fixture
def info(capsys):
    def run():
        cli.main(["info"])
        return dict(re.findall(r"^  (\S+) +(.*)$", capsys.readouterr().out, re.M))

    return run


def test_devices_versions_and_cache(info, gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRUM_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("FERRUM_DEVICE", raising=False)
    (tmp_path / f"{'0' * 64}.kernel").write_bytes(bytes(1 << 20))
    rows = info()
    assert rows["cuda:0"].startswith(gpu.name)
    assert rows["cpu"].endswith("threads")
    assert rows["default"] == "cuda:0"
    assert (rows["ferrum-numba"], rows["numpy"]) == (fn.__version__, np.__version__)
    assert (rows["folder"], rows["kernels"]) == (str(tmp_path), "1, 1.0 MiB")
    assert rows["FERRUM_CACHE_DIR"] == str(tmp_path)


def test_an_unusable_gpu_comes_with_the_command_that_mends_it(info, monkeypatch):
    cpu = fn.devices()[-1]
    monkeypatch.setattr(registry, "devices", lambda: [cpu])
    monkeypatch.setattr(diagnosis, "_gpu_is_present", lambda: True)
    monkeypatch.setattr(diagnosis, "_missing_compiler", lambda: "nvvm")
    monkeypatch.setattr(session.driver(), "version", lambda: (13, 0))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert 'nvvm is not installed; run `pip install "numba-cuda[cu13]"`' in info()["cuda"]


def test_bad_settings_are_reported(info, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FERRUM_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("FERRUM_DEVICE", "tpu")
    rows = info()
    assert "unknown device 'tpu'" in rows["default"]
    assert "not writable" in rows["folder"]


def test_as_a_module_without_a_gpu():
    output = in_a_new_process(
        "-m", "ferrum_numba", "info", CUDA_VISIBLE_DEVICES="", FERRUM_DEVICE=""
    )
    assert "no NVIDIA GPU is visible" in output
    assert re.search("default +cpu", output)


def test_a_command_is_required(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert "usage: ferrum-numba" in capsys.readouterr().err
