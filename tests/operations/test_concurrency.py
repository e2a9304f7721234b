"""Every record gives the same bits from threads, on two streams, in a graph and after a fork."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import on, on_host
from tests.operations.calls import Call, exhaustive, has_arrays, is_array, leaves, usual_calls
from tests.operations.table import OPERATIONS

CPU, THREADS = fn.devices()[-1], 8
EVERY_CALL = [exhaustive(call) for call in map(Call, OPERATIONS) if has_arrays(call)]


def bits(result):
    return [np.asarray(on_host(each)).tobytes() for each in leaves(result) if each is not None]


@pytest.mark.parametrize("call", usual_calls())
def test_eight_threads_that_all_miss_the_plan(call):
    inputs = [call.inputs(seed=16 * thread) for thread in range(THREADS)]
    alone = [bits(call.on(CPU, each)) for each in inputs]
    fn.plan_cache.clear()
    start = threading.Barrier(THREADS)

    def twice(values):
        start.wait()
        return [bits(call.on(CPU, values)) for _ in range(2)]

    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(twice, inputs)) == [[each] * 2 for each in alone]


@pytest.mark.parametrize("call", EVERY_CALL)
def test_two_streams_of_which_one_makes_the_plan(call, gpu):
    """Nothing is read until both have queued their work, so they hold their scratch at once."""
    inputs, queued = [call.inputs(seed) for seed in (0, 16)], []
    placed = [[on(gpu, values) for values in each] for each in inputs]
    fn.plan_cache.clear()
    for arrays in placed:
        with fn.cuda.Stream():
            queued.append(call(*arrays))
    together = [bits(result) for result in reversed(queued)]
    assert together == [bits(call.on(gpu, each)) for each in reversed(inputs)]


@pytest.mark.parametrize("call", EVERY_CALL)
def test_a_first_call_during_a_capture(call, gpu):
    """It follows new data at a replay, unless it says that it has to wait for the GPU."""
    examples, inputs = [on(gpu, values) for values in call.inputs()], call.inputs(seed=16)
    if call.writes or call.operation.returns or not all(map(is_array, call.expected)):
        pytest.skip("a graph returns only new Tensors")
    fn.plan_cache.clear()
    try:
        graph = fn.capture(call, *examples)
    except fn.CaptureError as refusal:
        pytest.skip(str(refusal))
    assert bits(graph(*[on(gpu, values) for values in inputs])) == bits(call.on(gpu, inputs))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("call", EVERY_CALL)
def test_forked_child(call, monkeypatch):
    monkeypatch.setenv("FERRUM_DEVICE", "cpu")  # where `asarray` puts host data
    inputs = call.inputs()
    expected = bits(call.on(CPU, inputs))
    if not (child := os.fork()):
        is_same = False
        try:
            signal.alarm(60)  # a hang becomes a failure
            inherited = bits(call.on(CPU, inputs))
            fn.plan_cache.clear()
            is_same = expected == inherited == bits(call.on(CPU, inputs))
        finally:
            os._exit(0 if is_same else 1)
    assert os.waitpid(child, 0)[1] == 0
