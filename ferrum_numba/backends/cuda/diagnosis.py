"""Why a GPU that is present cannot be used, and the command that mends it."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ferrum_numba.backends.cuda import session
from ferrum_numba.backends.cuda.limits import OLDEST_ARCHITECTURE
from ferrum_numba.core.errors import DeviceError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_OLDEST_CUDA = 12


def _gpu_is_present() -> bool:
    return shutil.which("nvidia-smi") is not None or any(
        (card / "vendor").read_text().startswith(_NVIDIA)
        and (card / "class").read_text().startswith(_DISPLAY_CLASS)
        for card in _PCI_DEVICES.glob("*")
    )


def _missing_compiler() -> str | None:
    from cuda import pathfinder

    for library in ("nvvm", "nvJitLink"):
        try:
            pathfinder.load_nvidia_dynamic_lib(library)
        except pathfinder.DynamicLibNotFoundError:
            return library
    return None


def check_usable() -> None:
    """Raise DeviceError unless kernels can be compiled for the GPUs and run on them."""
    try:
        driver = session.driver()
    except DeviceError as error:
        raise DeviceError(
            f"{error}; check it with `nvidia-smi`, and in a container pass `--gpus all`"
        ) from error
    supported, _ = driver.version()
    if supported < _OLDEST_CUDA:
        raise DeviceError(f"the NVIDIA driver supports only CUDA {supported}; install 525 or later")
    card = driver.limits(0)
    if card.capability < OLDEST_ARCHITECTURE:
        raise DeviceError(
            f"{card.name} is sm_{card.capability}, older than sm_{OLDEST_ARCHITECTURE}; "
            "choose a newer card with `export CUDA_VISIBLE_DEVICES=N`"
        )

    from cuda import bindings

    mend = f'run `pip install "numba-cuda[cu{min(supported, 13)}]"`'
    installed = int(bindings.__version__.partition(".")[0])
    if installed > supported:
        raise DeviceError(
            f"CUDA {installed} packages are installed but the driver supports CUDA {supported}; "
            f"run `pip uninstall -y nvidia-nvvm nvidia-nvjitlink`, then {mend}"
        )
    if missing := _missing_compiler():
        raise DeviceError(f"NVIDIA's compiler library {missing} is not installed; {mend}")


def trouble() -> str | None:
    """None if the GPU works, or if there is none, or if it was hidden on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _gpu_is_present():
        return None
    try:
        check_usable()
    except DeviceError as error:
        return f"an NVIDIA GPU is present but {error}"
    return None
