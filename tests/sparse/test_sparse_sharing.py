"""One array in several threads, streams and processes."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.sparse import csr_array, ilu0, spsolve_triangular
from tests.comparing import on, on_host
from tests.sparse.matrices import assert_same, dominant, ragged, whole_numbers


def uses(matrix, b):
    solution, _ = fn.sparse.bicgstab(matrix, b, maxiter=2)
    return [solution, matrix @ b, spsolve_triangular(matrix, b), b @ matrix]


def bits(results):
    return [on_host(result).tobytes() for result in results]


@pytest.mark.exhaustive
def test_eight_threads_share_an_array_that_is_not_yet_analysed(device):
    model, start = dominant(40, "f4"), threading.Barrier(8)
    vectors = [on(device, whole_numbers(40, seed=seed)) for seed in range(8)]
    alone, shared = (csr_array(model, device=device) for _ in range(2))

    def work(b):
        start.wait()
        return bits(uses(shared, b))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, vectors)) == [bits(uses(alone, b)) for b in vectors]


@pytest.mark.exhaustive
def test_an_array_is_analysed_on_one_stream_and_used_on_others(gpu):
    model, b = dominant(40, "f4"), on(gpu, whole_numbers(40))
    matrix, results = csr_array(model, device=gpu), []
    for stream in [fn.cuda.Stream(gpu) for _ in range(3)]:
        with stream:
            results.append(uses(matrix, b))
    del matrix
    expected = bits(uses(csr_array(model, device=gpu), b))
    assert [bits(each) for each in results] == [expected] * 3


@pytest.mark.exhaustive
def test_a_graph_of_a_triangular_solve_starts_afresh_on_each_replay(gpu):
    matrix = csr_array(dominant(40, "f4"), device=gpu)
    vectors = [on(gpu, whole_numbers(40, seed=seed)) for seed in range(3)]
    expected = bits(spsolve_triangular(matrix, b) for b in vectors)
    replay = fn.capture(lambda b: spsolve_triangular(matrix, b), vectors[0].copy())
    assert bits(map(replay, vectors)) == expected


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "ell"])
def test_a_pickle_keeps_the_format_and_the_device(name, place):
    for model in (ragged(), ragged()[:0]):
        rows = csr_array(model, device=place)
        ours = rows.tobsr((2, 3)) if name == "bsr" else rows.asformat(name)
        for again in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
            assert (type(again), again.device, again.nnz) == (type(ours), ours.device, ours.nnz)
            assert_same(again, model)


@pytest.mark.exhaustive
def test_factors_can_be_pickled(device):
    factors, b = ilu0(csr_array(dominant(40, "f4"), device=device)), on(device, np.ones(40, "f4"))
    assert bits([factors @ b]) == bits([pickle.loads(pickle.dumps(factors)) @ b])
