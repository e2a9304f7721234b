"""Work on Tensors stays in order, whichever streams it is on."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.core import dispatch
from tests.small_kernels import address_of

RAMP = np.arange(4096, dtype=np.float32)


def copy(x, out=None):
    return dispatch.call(dispatch.COPY, (), x, out)


@pytest.fixture
def ramp(gpu):
    return fn.asarray(RAMP, device=gpu)


@pytest.fixture
def zeros(gpu, ramp):
    """Also loads the plans, since on a real GPU loading may wait for a stalled stream."""
    return copy(copy(fn.asarray(0 * RAMP, device=gpu)), out=fn.empty(4096, dtype="f4", device=gpu))


@pytest.fixture(params=["default then other", "other then default", "two others"])
def streams(request, gpu):
    pair = [fn.cuda.Stream(gpu), fn.cuda.Stream(gpu)]
    if "default" in request.param:
        pair[request.param.endswith("default")] = gpu.default_stream
    return pair


def test_streams_nest_and_belong_to_one_thread(gpu):
    with fn.cuda.Stream(gpu) as outer, ThreadPoolExecutor(1) as pool:
        with fn.cuda.Stream(gpu) as inner:
            assert gpu.current_stream() is inner
            assert pool.submit(gpu.current_stream).result() is gpu.default_stream
        assert gpu.current_stream() is outer
        assert outer.__cuda_stream__() == (0, outer.handle)
    assert gpu.current_stream() is gpu.default_stream


def test_streams_need_a_gpu():
    with pytest.raises(ValueError, match="streams and events need 'cuda'"):
        fn.cuda.Stream("cpu")


def test_a_call_does_not_wait_and_events_say_when_it_is_done(gpu, stalled, ramp, zeros):
    with fn.cuda.Stream(gpu) as stream:
        start = fn.cuda.Event(gpu).record()
        with stalled(stream.handle):
            copy(ramp, out=zeros)
            end = fn.cuda.Event(gpu).record()
            assert not end.done
    assert 0 < end.seconds_since(start) < 60
    assert end.done


def test_a_stream_waits_for_an_event(gpu, stalled, streams, ramp, zeros):
    first, second = streams
    middle, last = copy(zeros), copy(zeros)
    with stalled(first.handle):  # raw copies, of which the Tensors know nothing
        gpu.do(gpu.driver.copy, address_of(middle), address_of(ramp), RAMP.nbytes, first.handle)
        second.wait(fn.cuda.Event(gpu).record(first))
        gpu.do(gpu.driver.copy, address_of(last), address_of(middle), RAMP.nbytes, second.handle)
    second.sync()
    np.testing.assert_array_equal(last.numpy(), RAMP)


def test_a_result_can_be_used_on_another_stream(stalled, streams, ramp, zeros):
    first, second = streams
    with stalled(first.handle):
        with first:
            made = copy(ramp)
        with second:
            used = copy(made)
    np.testing.assert_array_equal(used.numpy(), RAMP)


def test_a_read_waits_for_a_write_on_another_stream(stalled, streams, ramp, zeros):
    first, second = streams
    with second:
        copy(zeros)
    with stalled(first.handle):
        with first:
            copy(ramp, out=zeros)
        with second:
            seen = copy(zeros)
    np.testing.assert_array_equal(seen.numpy(), RAMP)


def test_a_write_waits_for_a_read_on_another_stream(stalled, streams, ramp, zeros):
    first, second = streams
    with second:
        copy(ramp), copy(zeros)
    with stalled(first.handle):
        with first:
            seen = copy(ramp)
        with second:
            copy(zeros, out=ramp)
    second.sync()
    np.testing.assert_array_equal(seen.numpy(), RAMP)


def test_memory_is_not_reused_while_another_stream_reads_it(gpu, stalled, streams, ramp, zeros):
    first, second = streams
    with second:
        dropped = copy(ramp)
    with stalled(first.handle):
        with first:
            seen = copy(dropped)
        del dropped
        with second:
            copy(zeros)
    second.sync()
    np.testing.assert_array_equal(seen.numpy(), RAMP)


def test_dlpack_orders_the_consumers_stream(gpu, stalled, streams, ramp, zeros):
    first, second = streams
    seen = copy(zeros)
    with stalled(first.handle):
        with first:
            copy(ramp, out=zeros)
        zeros.__dlpack__(stream=second.handle or 1)
        gpu.do(gpu.driver.copy, address_of(seen), address_of(zeros), RAMP.nbytes, second.handle)
    second.sync()
    np.testing.assert_array_equal(seen.numpy(), RAMP)


def test_eight_threads_on_streams_of_their_own(gpu):
    def work(seed):
        signal = np.random.default_rng(seed).random((3, 16 << seed % 2)).astype(np.complex64)
        with fn.cuda.Stream(gpu):
            x = fn.asarray(signal, device=gpu)
            spectra = [fn.fft.fft(x) for _ in range(5)]
        np.testing.assert_allclose(
            [y.numpy() for y in spectra], [np.fft.fft(signal)] * 5, atol=1e-5
        )

    fn.plan_cache.clear()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
