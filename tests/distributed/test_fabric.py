"""Work over separate worker processes equals the work of one device."""

import os
import signal
import time
from functools import partial

import dask.array as da
import numpy as np
import psutil
import pytest

import ferrum_numba as fn
from tests.comparing import noise


def layer(weights, x):
    return fn.maximum(x @ weights, 0)


def with_process(x):
    return x, fn.full(x.shape[:1], os.getpid(), device=x.device)


def stamped(x):
    return np.column_stack([x.numpy(), np.full(len(x), os.getpid())])


def dies_once(marker, x):
    if x[0].item() == 0 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return x + 1


def slow_in(process, x):
    time.sleep(len(x) * (0.2 if os.getpid() == process else 0.001))
    return x


def check_a_product_and_a_network(fabric):
    a, b = noise((2, 37, 20, 20), "float32")
    expected = fn.matmul(a, b)
    np.testing.assert_allclose(fabric.map(fn.matmul, a, b), expected, rtol=1e-5, atol=1e-5)
    stages, x = [partial(layer, weights) for weights in b[:3]], a.reshape(-1, 20)
    expected = stages[2](stages[1](stages[0](fn.asarray(x, device="cpu")))).numpy()
    spread = [*fabric.devices, *fabric.devices][:3]
    for options in ({}, {"workers": spread, "micro_batches": 5}):
        result = fabric.pipeline(stages, x, **options)
        np.testing.assert_allclose(result, expected, atol=1e-5 * expected.max())


def check_it_listens_only_on_loopback():
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def check_parts_and_stages_run_in_different_processes(fabric):
    x = np.arange(40.0)
    same, processes = fabric.map(with_process, fn.asarray(x, device="cpu"))
    assert (type(same), same.tolist()) == (fn.Tensor, x.tolist())
    counts = np.unique(processes.numpy(), return_counts=True)[1]
    assert sorted(counts) == sorted(fabric.shares(40).values())
    assert len(counts) == 2
    stamps = fabric.pipeline([stamped] * 2, x[:, None], workers=[0, 1])
    np.testing.assert_array_equal(stamps[:, 0], x)
    assert (stamps[:, 1] != stamps[:, 2]).any()
    assert os.getpid() not in stamps
    assert fabric.map(fn.negative, x[:0]).shape == (0,)
    np.testing.assert_array_equal(fabric.map(fn.fuse(lambda x: 2 * x if x > 0 else 0), x), 2 * x)


def check_a_slow_worker_is_left_out(fabric):
    process = fabric.client.submit(os.getpid, workers=[1], pure=False).result()
    function = partial(slow_in, process)
    assert [each.worker for each in fabric.probe(function, np.ones(2))][-1] == 1
    assert fabric.shares(3, function) == {0: 3}


def check_mistakes(fabric):
    with pytest.raises(ValueError, match="same first axis"):
        fabric.map(fn.add, np.ones(3), np.ones(4))
    with pytest.raises(TypeError, match="batch axis"):
        fabric.map(fn.sum, np.ones(4))
    with pytest.raises(ValueError, match="cannot reshape"):
        fabric.map(partial(fn.reshape, shape=(99,)), np.ones(4))
    with pytest.raises(ValueError, match=r"name 1 of \[0, 1\]"):
        fabric.pipeline([fn.exp], np.ones(4), workers=[7])
    with pytest.raises(ValueError, match="pass no client"):
        fn.distributed.Fabric(fabric.client, devices=["cpu"])


def check_a_killed_worker_loses_nothing(fabric, folder):
    x = np.arange(24.0)
    stages = [fn.positive, partial(dies_once, folder / "killed"), fn.negative]
    np.testing.assert_array_equal(fabric.pipeline(stages, x, workers=[0, 1, 0]), -x - 1)
    np.testing.assert_array_equal(fabric.map(partial(dies_once, folder / "again"), x), x + 1)
    assert {path.name for path in folder.iterdir()} == {"killed", "again"}


def test_two_cpu_workers(tmp_path):
    """One test, since starting a cluster takes seconds."""
    with fn.distributed.Fabric(devices=["cpu", "cpu"]) as fabric:
        assert fabric.devices == {0: "cpu", 1: "cpu"}
        check_it_listens_only_on_loopback()
        check_a_product_and_a_network(fabric)
        check_parts_and_stages_run_in_different_processes(fabric)
        check_a_slow_worker_is_left_out(fabric)
        check_mistakes(fabric)
        with fn.distributed.Fabric(fabric.client) as guest:
            assert guest.devices == fabric.devices
        check_a_killed_worker_loses_nothing(fabric, tmp_path)
    assert fabric.client.status == "closed"


@pytest.mark.gpu
def test_every_gpu_and_the_cpu():
    with fn.distributed.Fabric() as fabric:
        assert list(fabric.devices.values()) == list(map(str, fn.devices()))
        assert fabric.probe()[0].device.startswith("cuda")
        check_a_product_and_a_network(fabric)
        x = noise((64, 64, 64), "complex64")
        result = fn.fft.fftn(da.from_array(x, (8, -1, -1))).compute()
        np.testing.assert_allclose(result, np.fft.fftn(x), atol=2e-3)


@pytest.mark.exhaustive
def test_a_transform_larger_than_the_workers_memory(tmp_path):
    shape, limit, frequencies = (1024, 512, 512), 2**30, (5, 300, 77)
    waves = [
        np.exp(2j * np.pi * k * np.arange(n) / n).astype(np.complex64)
        for k, n in zip(frequencies, shape, strict=True)
    ]
    x = da.from_array(waves[0], 8)[:, None, None] * np.outer(*waves[1:])
    assert x.nbytes == 2 * limit
    options = {"memory_limit": limit, "local_directory": tmp_path}
    with fn.distributed.Fabric(devices=["cpu", "cpu"], **options):
        size = abs(fn.fft.fftn(x, norm="forward"))
        peak, energy = da.compute(size[frequencies], (size**2).sum(dtype=float))
    assert (peak, energy) == pytest.approx((1, 1), abs=1e-5)
