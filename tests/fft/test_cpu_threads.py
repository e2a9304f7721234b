"""CPU transforms on several threads, after a fork, and while the interpreter exits."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.fft.cpu import planner
from tests.comparing import noise
from tests.fft.cpu_strategies import stages_of

SHAPES = {
    "lines": (67, 1000),
    "vectors of lines": (999, 20),
    "one line": (40000,),
    "two lines, one after the other": (2, 40000),
    "rader": (40961,),
    "bluestein": (40009,),
}


@pytest.fixture(autouse=True)
def _many_eager_threads(monkeypatch):
    monkeypatch.setattr(planner, "thread_count", lambda: 5)
    monkeypatch.setattr(planner, "_CYCLES_PER_THREAD", 1000)
    fn.plan_cache.clear()
    yield
    fn.plan_cache.clear()


def threads_of(x, **options):
    return max(stage.threads for stage in stages_of(fn.fft.ifft, x, **options))


@pytest.mark.parametrize("name", SHAPES)
def test_the_thread_count_changes_no_bit(name):
    x = noise(SHAPES[name], np.complex64)
    assert [threads_of(x, workers=cap) for cap in (1, 3, 64, None)] == [1, 3, 5, 5]
    alone = fn.fft.ifft(x, workers=1)
    np.testing.assert_array_equal(fn.fft.ifft(x), alone)
    np.testing.assert_array_equal(fn.fft.ifft(x, out=x), alone)


@pytest.mark.parametrize("function", [fn.fft.rfft, fn.fft.dct, fn.fft.idct])
def test_threads_share_the_edges_of_one_line(function):
    x = noise((80000,), np.float32)
    np.testing.assert_array_equal(function(x), function(x, workers=1))


def test_small_transforms_stay_on_one_thread(monkeypatch):
    monkeypatch.undo()
    assert threads_of(np.ones((16, 1024), np.complex64)) == 1


def test_callers_share_plans_but_no_buffers():
    arrays = [noise(shape, np.complex64, seed) for shape in SHAPES.values() for seed in range(4)]
    expected = [fn.fft.ifft(x) for x in arrays]
    with ThreadPoolExecutor(8) as callers:
        for result, wanted in zip(callers.map(fn.fft.ifft, arrays * 3), expected * 3, strict=True):
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork_and_at_exit():
    script = textwrap.dedent("""
        import atexit, os
        import numpy as np
        import ferrum_numba as fn

        x = np.random.default_rng(0).standard_normal((1024, 2000), np.float32).view(np.complex64)
        expected = fn.fft.ifft(x)

        def report(when):
            print(when, np.array_equal(fn.fft.ifft(x), expected), flush=True)

        if os.fork() == 0:
            report("child")
            os._exit(0)
        os.wait()
        atexit.register(report, "exit")
    """)
    root = Path(fn.__file__).parents[1]
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=root, timeout=120)
    assert printed.split() == [b"child", b"True", b"exit", b"True"]
