"""The CPU's executor, and the threads that share its stages."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest

from ferrum_numba.backends.cpu import pool
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Loop, Slot, Stage
from ferrum_numba.jit.memory import load, store


class _Addition(NamedTuple):
    target: Any
    source: Any
    amount: Any


@dataclass(frozen=True)
class Add(Kernel):
    Arguments = _Addition

    def emit(self, given):
        store(given.target, load(given.source, np.int64) + given.amount)


def run(stages, slots):
    return cpu_plan("", [stages], slots).load().run


def test_loops_nest():
    cells, (i, j, k) = np.zeros((2, 3, 4), np.int64), map(Counter, (2, 3, 4))
    cell = Linear(0, {Slot(0): 1, i: 96, j: 32, k: 8})
    call = Add()(cell, cell, Linear(1, {i: 12, j: 4, k: 1}))
    run([Stage((), (Loop(i, (Loop(j, (Loop(k, (call,)),)),)),))], 2)(0, cells.ctypes.data, 0)
    np.testing.assert_array_equal(cells.ravel(), np.arange(1, 25))


@pytest.mark.parametrize("threads", [1, 2])
def test_any_number_of_addresses_and_wide_scalars(threads):
    cells = np.zeros(300, np.int64)
    halves = Linear.of(Slot(300)), Linear.of(Slot(300, high=True))
    calls = tuple(Add()(*[Linear.of(Slot(i))] * 2, halves[i % 2]) for i in range(300))
    addresses = (cells.ctypes.data + 8 * i for i in range(300))
    run([Stage((), calls, threads)], 301)(0, *addresses, (7 << 64) + 2**64 - 5)
    np.testing.assert_array_equal(cells, [-5, 7] * 150)


@pytest.mark.parametrize("threads", [2, 3, 7, 40])
@pytest.mark.parametrize("count", [1, 2, 5, 39, 40, 41, 100_003])
def test_each_item_runs_once_however_many_seats_stay_empty(count, threads):
    cells, item = np.zeros(count + 2, np.int64), Counter(count)
    cell = Linear(8, {Slot(0): 1, item: 8})
    program = run([Stage((item,), (Add()(cell, cell, 1),), threads)], 2)
    for _ in range(20):
        program(0, cells.ctypes.data, 0)
    np.testing.assert_array_equal(cells, [0, *[20] * count, 0])


def test_a_crew_larger_than_the_machine_runs_each_item_once(monkeypatch):
    cells, item = np.zeros(20_000, np.int64), Counter(20_000)
    cell = Linear(0, {Slot(0): 1, item: 8})
    programs = [run([Stage((item,), (Add()(cell, cell, 1),), n)], 2) for n in (6, 3, 4)]
    monkeypatch.setattr(pool, "thread_count", lambda: 6)
    with pool._pool.__wrapped__() as helpers:
        monkeypatch.setattr(pool, "start", helpers.submit)
        for program in programs * 30:
            program(0, cells.ctypes.data, 0)
    np.testing.assert_array_equal(cells, 90)


def test_each_stage_ends_before_the_next_whoever_is_awake():
    """Each stage reads the one before it backwards. Pauses catch helpers as they go to sleep."""
    count, rounds = 512, 6
    item, stages = Counter(count), []
    for turn in range(rounds):
        target = Linear(0, {Slot(1 - turn % 2): 1, item: 8})
        source = Linear(8 * (count - 1), {Slot(turn % 2): 1, item: -8})
        stages.append(Stage((item,), (Add()(target, source, 1),), threads=2 + turn % 3))
    program = run(stages, 2)

    def caller(seed):
        cells, spare = np.arange(count), np.zeros(count, np.int64)
        for pause in np.random.default_rng(seed).uniform(0, 4e-4, 100):
            program(0, cells.ctypes.data, spare.ctypes.data)
            time.sleep(pause)
        return cells

    with ThreadPoolExecutor(3) as callers:
        for cells in callers.map(caller, range(3)):
            np.testing.assert_array_equal(cells, np.arange(count) + 100 * rounds)


@pytest.mark.skipif(pool.thread_count() == 1, reason="needs two cores")
def test_helpers_go_back_to_the_pool_and_are_woken_again(monkeypatch):
    cell, helpers = np.zeros(1, np.int64), []
    program = run([Stage((), (Add()(*[Linear.of(Slot(0))] * 2, 1),), threads=2)], 2)
    for _ in range(pool.thread_count()):
        pool._pool().submit(time.sleep, 0.05).result()
    monkeypatch.setattr(pool, "start", lambda work: helpers.append(pool._pool().submit(work)))
    for woken in (1, 2):
        program(0, cell.ctypes.data, 0)
        helpers[-1].result(timeout=60)
        assert len(helpers) == cell[0] == woken
