"""The CPU's kernels, as on processors without AVX-512."""

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cpu.kernels import vector_bytes
from tests.backends.processors import check_at_width
from tests.dnn import test_attention as dense
from tests.dnn import test_paged_attention as paged


@pytest.mark.exhaustive
@pytest.mark.parametrize("width", [16, 32])
def test_narrower_vectors(width):
    check_at_width(__name__, width)


if __name__ == "__main__":
    cpu = fn.asarray(np.zeros(1), device="cpu").device
    for case in dense.CAUSAL, dense.MASKED, dense.Case("float64", 1, 100, (5, 9)):
        dense.check_both(cpu, case, case.arrays())
    dense.test_few_rows_on_the_cpu_ignore_hidden_keys_and_strides(
        dense.FEW_ROWS._replace(queries=1, heads=(2, 2), mask=None, causal=True)
    )
    paged.test_sequences_of_different_lengths(cpu, "float16", 3, 5, (9, 24))
    paged.test_tokens_with_no_place_are_not_stored(cpu, (5, 12))
    for interleaved in False, True:
        paged.test_rotation_is_accurate_at_any_position(cpu, "float32", 37, 34, interleaved)
    print(vector_bytes())
