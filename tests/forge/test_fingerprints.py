"""A fingerprint follows every way in which a kernel can reach a value, and nothing else."""

import sys
from types import ModuleType

import pytest

from ferrum_numba.forge.fingerprints import fingerprint

HELPERS = """
import dataclasses, enum, functools
N = {0}
class Settings:
    SIZE = {0}
class Tools:
    @staticmethod
    def size(): return {0}
@dataclasses.dataclass
class Record:
    size: int
class Mode(enum.IntEnum):
    FAST = {0}
RECORD, TABLE, BOUND = Record({0}), dict(size=[{0}]), functools.partial(max, {0})
def defaulted(size={0}): return size
def recursive(n): return recursive(n - 1) if n else {0}
def importing():
    from helpers import N as size
    return size
OTHER = {1}
"""


@pytest.mark.parametrize(
    "name",
    ["N", "Settings", "Tools", "Mode", "RECORD", "TABLE", "BOUND", "defaulted", "recursive",
     "importing"],
)  # fmt: skip
def test_what_a_kernel_reaches(name, monkeypatch):
    def of(*values):
        monkeypatch.setitem(sys.modules, "helpers", helpers := ModuleType("helpers"))
        exec(HELPERS.format(*values), vars(helpers))
        return fingerprint(eval(f"lambda: helpers.{name}", {"helpers": helpers}))

    assert of(1, 1) == of(1, 2) != of(2, 1)
