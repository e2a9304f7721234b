"""Small host arrays that are kept on the device."""

import numpy as np

import ferrum_numba as fn
from ferrum_numba.tensor import designs
from ferrum_numba.tensor.designs import Design, resident


def test_a_design_is_a_snapshot_that_is_equal_by_value():
    taps = np.arange(1000.0)
    before = Design(taps)
    assert {before: 1}[Design(taps.astype(">f8"))] == 1
    assert before != Design(taps.reshape(10, 100))
    assert before != Design(taps.view(np.int64))
    taps[501] += 1
    assert before != Design(taps)
    assert before.values[501] == 501


def test_values_are_uploaded_once_and_again_when_they_change(gpu):
    x, weights = fn.asarray(np.ones(8, np.float32), device=gpu), np.arange(8, dtype=np.float32)
    first = resident(weights, x)
    assert resident(weights.copy(), x)._pointer == first._pointer
    weights[3] = 10
    np.testing.assert_array_equal(fn.multiply(x, resident(weights, x)).numpy(), weights)


def test_a_graph_keeps_the_designs_that_it_captured(gpu):
    x, weights = fn.asarray(np.ones(8, np.float32), device=gpu), np.arange(8, dtype=np.float32) + 5
    graph = fn.capture(lambda x: fn.multiply(x, resident(weights, x)), x)
    designs._loaded.cache_clear()
    np.testing.assert_array_equal(graph(x).numpy(), weights)


def test_a_capture_takes_a_design_input_from_the_host_as_it_then_is(gpu):
    x, response = fn.asarray(np.ones((2, 16), np.complex64), device=gpu), np.full(16, 3, np.float32)
    graph = fn.capture(lambda x: fn.fft.spectral_filter(x, response), x)
    response[:] = 0
    np.testing.assert_allclose(graph(x).numpy(), 3, rtol=1e-6)
