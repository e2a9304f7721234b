import itertools

import numpy as np
import pytest

from ferrum_numba.core.layout import Layout
from ferrum_numba.dnn.memory_format import is_channels_last


@pytest.mark.parametrize("ndim", [3, 4, 5])
def test_channels_last_is_what_pytorch_suggests(ndim):
    torch = pytest.importorskip("torch")
    suggested = pytest.importorskip("torch._prims_common").suggest_memory_format
    for shape in itertools.product((1, 3), repeat=ndim):
        for order in itertools.permutations(range(ndim)):
            x = torch.empty_permuted(shape, order, dtype=torch.uint8)
            ours = is_channels_last(Layout(shape, x.stride(), np.dtype(np.uint8)))
            assert ours == (suggested(x) != torch.contiguous_format), (shape, order)
