"""The architecture that a build is for."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.limits import OLDEST_ARCHITECTURE
from ferrum_numba.core.errors import DeviceError

_FIRST_WITH_SUFFIX = 90


class Target(NamedTuple):
    capability: int

    def __str__(self) -> str:
        """With the suffix, code may use all of a chip's instructions, and runs on no later one."""
        return f"sm_{self.capability}{'a' * (self.capability >= _FIRST_WITH_SUFFIX)}"


def parse_target(spelled: int | str, name: str = "target") -> Target:
    found = re.fullmatch(r"(?:sm_|compute_)?(\d+)\.?(\d)(a?)", str(spelled).strip())
    capability = int(found[1] + found[2]) if found else 0
    if not found or capability < (_FIRST_WITH_SUFFIX if found[3] else OLDEST_ARCHITECTURE):
        raise ValueError(
            f"{name} is {spelled!r}; use a compute capability from {OLDEST_ARCHITECTURE} on, "
            "such as '80', '90' or '90a'"
        )
    return Target(capability)


def chosen_target(given: int | str | None) -> Target:
    """The argument, else CUDA_COMPUTE_CAP, else the first GPU's."""
    if given is not None:
        return parse_target(given)
    if setting := os.environ.get("CUDA_COMPUTE_CAP"):
        return parse_target(setting, "CUDA_COMPUTE_CAP")
    try:
        return Target(Device(0).limits.capability)
    except DeviceError as error:
        raise DeviceError(
            "there is no target to build for; pass one, or set CUDA_COMPUTE_CAP, such as to 90 "
            f"for an H100 ({error})"
        ) from None
