import numpy as np
import pytest

from ferrum_numba.jit import memory
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import both, either, loop, minimum, when, where
from ferrum_numba.jit.indices import Index, Symbol
from ferrum_numba.jit.values import constant
from tests.jit.staging import mapped, run_staged

RAMP = np.arange(64, dtype=np.int32)


def test_choices(device):
    def choices(i):
        z = where(i < 9, 0.0, Complex(i.astype(np.float32), 0.0))
        return [
            where(both(i > 3, i < 7), i, -1),
            where(either(i < 3, i > 7), 4, 5),
            minimum(i, 9),
            z.real,
        ]

    wanted = [
        np.where((RAMP > 3) & (RAMP < 7), RAMP, -1),
        np.where((RAMP < 3) | (RAMP > 7), 4, 5),
        np.minimum(RAMP, 9),
        RAMP * (RAMP >= 9),
    ]
    np.testing.assert_array_equal(mapped(device, choices, ["i4", "i4", "i4", "f4"], RAMP), wanted)


def test_loops_and_branches(device):
    """The index is first staged inside a branch, where it must not be remembered for later."""

    def body(i, out):
        index, mine = Index.of(Symbol(lambda: i, 64)) * 3, out + 4 * i

        def add(amount):
            memory.store(mine, memory.load(mine, np.int32, alignment=4) + amount, 4)

        for j in loop(1, index % 7, 2):
            for k in loop(0, 3):
                when(k < j, lambda: add(1))
        when(i > 40, lambda: add((index + 1).staged()))
        add((index + 1).staged())

    counts = [sum(min(j, 3) for j in range(1, 3 * i % 7, 2)) for i in range(64)]
    got = run_staged(device, body, np.zeros(64, np.int32), count=64)
    np.testing.assert_array_equal(got, counts + (3 * RAMP + 1) * (1 + (RAMP > 40)))


@pytest.mark.usefixtures("emitting")
def test_known_conditions_cost_nothing():
    flag, ran = constant(1, np.int32) > 0, []
    assert both(True, flag) is both(flag, True) is either(False, flag) is flag
    assert both(flag, False) is False
    assert either(flag, True) is True
    assert where(False, "a", "b") == "b"
    when(True, lambda: ran.append("yes"))
    when(False, lambda: ran.append("no"))
    assert ran == ["yes"]
    with pytest.raises(TypeError, match="precision of two Python floats"):
        where(flag, 0.5, 1.5)
