"""What the user is told about a GPU that cannot be used."""

from unittest import mock

import pytest
from cuda import bindings, pathfinder

import ferrum_numba as fn
from ferrum_numba.backends.cuda import diagnosis, session
from ferrum_numba.backends.cuda.limits import Limits
from tests.processes import output_of


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """A working sm_90 on the PCI bus, with CUDA 13."""
    (card := tmp_path / "0000:01:00.0").mkdir()
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    stand_in = mock.Mock(**{"version.return_value": (13, 0)})
    stand_in.limits.return_value = Limits.typical(90, 132)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(diagnosis, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(diagnosis.shutil, "which", lambda name: None)
    monkeypatch.setattr(session, "driver", mock.Mock(return_value=stand_in))
    monkeypatch.setattr(bindings, "__version__", "13.0.1")
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", mock.Mock())
    return stand_in


def test_a_working_gpu(driver):
    assert diagnosis.trouble() is None


def test_no_driver(driver, monkeypatch, tmp_path):
    session.driver.side_effect = fn.DeviceError("the NVIDIA driver did not start")
    assert "present but the NVIDIA driver did not start; check it with" in diagnosis.trouble()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert diagnosis.trouble() is None
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    (tmp_path / "0000:01:00.0/vendor").write_text("0x1002\n")
    assert diagnosis.trouble() is None


@pytest.mark.parametrize(
    ("version", "advice"),
    [((11, 8), "only CUDA 11; install 525"), ((12, 4), 'pip install "numba-cuda[cu12]"')],
)
def test_an_old_driver(driver, version, advice):
    driver.version.return_value = version
    assert advice in diagnosis.trouble()


def test_an_old_card(driver):
    driver.limits.return_value = mock.Mock(capability=70)
    assert "is sm_70, older than sm_75" in diagnosis.trouble()


def test_no_compiler(driver):
    pathfinder.load_nvidia_dynamic_lib.side_effect = pathfinder.DynamicLibNotFoundError
    assert 'nvvm is not installed; run `pip install "numba-cuda[cu13]"`' in diagnosis.trouble()


def test_falling_back_to_the_cpu_warns_once():
    script = """
        import os, warnings
        from unittest import mock
        import ferrum_numba as fn
        from ferrum_numba.backends.cuda import diagnosis, session

        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        session.install(mock.Mock(version=lambda: (11, 8)))
        diagnosis._gpu_is_present = lambda: True
        with warnings.catch_warnings(record=True, action="always") as caught:
            print(fn.default_device(), fn.empty(1).device, *[each.message for each in caught])
    """
    said = output_of(script, FERRUM_DEVICE="")
    assert said.startswith("cpu cpu running on the CPU: an NVIDIA GPU is present but")
    assert said.count("running on the CPU") == 1


def test_capping_the_architecture(monkeypatch):
    hopper, turing = Limits.typical(90, 132), Limits.typical(75, 40)
    monkeypatch.setenv("FERRUM_MAX_ARCH", "80")
    capped = hopper.capped()
    assert (capped.capability, capped.architecture, capped.max_cluster) == (90, 80, 1)
    assert capped.shared_per_block == 163 << 10
    assert turing.capped() == turing
    monkeypatch.setenv("FERRUM_MAX_ARCH", "sm_80")
    with pytest.raises(ValueError, match="FERRUM_MAX_ARCH is 'sm_80'; use one of"):
        hopper.capped()
