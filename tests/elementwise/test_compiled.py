"""What the engine's kernels compile to, for cards that are not here."""

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cuda.launch import compile_kernel
from ferrum_numba.backends.cuda.limits import Limits
from tests import test_compile_checks as checks

SQUARE = 8192, 8192


def compiled(function, limits, *inputs):
    (launch,) = checks.launches_of(function, limits, *inputs)
    return compile_kernel(launch, limits, "ptx").image


@pytest.mark.parametrize("architecture", checks.ARCHITECTURES)
def test_half_precision_assembles_and_moves_16_bytes_at_a_time(architecture):
    limits = Limits.typical(architecture, sm_count=64)
    chain = fn.fuse(lambda x, y: np.tanh(0.5 * x + y) * np.exp(-x * x))
    image = compiled(chain, limits, (SQUARE, "float16"), (SQUARE[:1], "float16"))
    assert checks.local_bytes(checks.assemble(image, architecture)) == 0
    assert not checks.float64_instructions(image)
    assert (image.count(b"ld.global.v4"), image.count(b"st.global.v4")) == (4, 2)


def test_a_product_and_a_sum_stay_apart():
    """The assembler may merge them unless the product names its rounding."""
    image = compiled(fn.fuse(lambda x, y: x * y + x), checks.H100, (SQUARE, "f4"), (SQUARE, "f4"))
    assert b"mul.rn.f32" in image
    assert b"fma" not in image
