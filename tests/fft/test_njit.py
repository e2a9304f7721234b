"""The transforms inside a user's @njit function."""

import gc
import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import ferrum_numba as fn
from ferrum_numba.backends.cpu import native_cache, native_lookup
from ferrum_numba.fft import rfft
from ferrum_numba.fft.cpu import njit_calls
from tests.comparing import noise

ROOT = Path(fn.__file__).parents[1]


@numba.njit(nogil=True)
def compiled_fft(x, n, axis, norm):
    return fn.fft.fft(x, n, axis, norm)


@numba.njit
def the_others(x, n):
    spectrum = rfft(x, n=n, norm="ortho")
    return spectrum, fn.fft.irfft(spectrum), fn.fft.ifft(spectrum, axis=0)


@pytest.fixture
def misses(monkeypatch):
    """The keys for which compiled code has entered Python."""
    fn.plan_cache.clear()
    keys, add = [], native_cache.native_cache.add

    def counting(hashed, key, *rest):
        keys.append(key)
        return add(hashed, key, *rest)

    monkeypatch.setattr(native_cache.native_cache, "add", counting)
    return keys


def strided(shape):
    """Numba compiles once for every strided array of this dtype and number of axes."""
    return noise((*shape[:-1], 2 * shape[-1]), np.complex64)[..., ::-2]


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize(("n", "axis"), [(8, -1), (64, 1), (5, 0), (1024, -2), (257, 1)])
def test_gives_the_bits_of_the_python_call(n, axis, norm):
    x = strided((5, 64))
    result = compiled_fft(x, n, axis, norm)
    np.testing.assert_array_equal(result, fn.fft.fft(x, n, axis, norm), strict=True)


def test_real_transforms_keywords_and_promotion():
    x = np.arange(16, dtype=np.int16)
    for n in (16, 8):
        for ours, theirs in zip(the_others(x, n), the_others.py_func(x, n), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_empty_arrays():
    x = np.ones((0, 4), np.complex64)
    assert compiled_fft(x, 8, 1, "ortho").shape == (0, 8)
    np.testing.assert_array_equal(compiled_fft(x, 8, 0, "ortho"), np.zeros((8, 4)))


def test_python_is_entered_only_on_a_miss(misses):
    x = strided((5, 64))
    for n in (8, 64, 8, 64, 8):
        compiled_fft(x, n, 1, "ortho")
    assert len(misses) == 2
    compiled_fft(x[::-1], 8, 1, "ortho")
    assert len(misses) == 3


@pytest.mark.parametrize(
    "arguments", [(0, 1, "ortho"), (-3, 1, "ortho"), (8, 2, "ortho"), (8, 1, "orthogonal")]
)
def test_raises_what_the_python_call_raises(arguments):
    x = strided((5, 64))
    with pytest.raises(ValueError, match=r"(?i)invalid|exceeds") as expected:
        fn.fft.fft(x, *arguments)
    with pytest.raises(expected.type) as raised:
        compiled_fft(x, *arguments)
    assert (raised.type, str(raised.value)) == (expected.type, str(expected.value))


def test_complex_input_to_rfft_can_be_caught():
    @numba.njit
    def refused(x):
        try:
            rfft(x)
        except Exception:
            return True
        return False

    assert refused(np.ones(8, np.complex64))


def test_wrong_types_are_named_while_compiling():
    with pytest.raises(TypingError, match="n must be an integer or None"):
        compiled_fft(strided((5, 64)), 8.0, 1, "ortho")
    with pytest.raises(TypingError, match="x must be a NumPy array of numbers"):
        compiled_fft(1.0, 8, 1, "ortho")


def test_plans_are_bounded_by_the_plan_cache(monkeypatch, misses):
    monkeypatch.setattr(fn.plan_cache, "max_plans", 4)
    programs, add = weakref.WeakSet(), native_cache.native_cache.add

    def watching(hashed, key, shape, program, scratch_bytes):
        programs.add(program)
        return add(hashed, key, shape, program, scratch_bytes)

    monkeypatch.setattr(native_cache.native_cache, "add", watching)
    for rows in range(2, 40):
        compiled_fft(strided((rows, 8)), 8, 1, "ortho")
    gc.collect()
    assert (len(misses), len(programs)) == (38, 4)
    fn.plan_cache.clear()
    gc.collect()
    assert not programs


def test_an_evicted_plan_outlives_the_thread_that_holds_it():
    x = strided((5, 64))
    _, record, _ = njit_calls.find_plan(0, (0, -1), x, (64, 1))
    fn.plan_cache.clear()
    gc.collect()
    finish = numba.njit(lambda record, x: native_lookup.run_and_release(record, x, np.complex64))
    np.testing.assert_array_equal(finish(record, x), fn.fft.fft(x))


def test_threads_while_plans_are_evicted(monkeypatch):
    monkeypatch.setattr(fn.plan_cache, "max_plans", 2)
    x = strided((5, 64))
    expected = {n: fn.fft.fft(x, n, norm="ortho") for n in (8, 64, 1024)}

    def check(n):
        return all(np.array_equal(compiled_fft(x, n, 1, "ortho"), expected[n]) for _ in range(20))

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(check, [*expected] * 10))


def test_prange_and_the_users_cache_whichever_is_imported_first(tmp_path):
    """In processes of their own: Numba's threading layer does not survive this suite's forks."""
    script = tmp_path / "user.py"
    script.write_text(
        textwrap.dedent("""
        import sys
        if sys.argv[1] == "numba":
            import numba
        import ferrum_numba as fn
        if sys.argv[1] == "ferrum":
            fn.fft
            assert "numba" not in sys.modules
        import numba
        import numpy as np

        @numba.njit(cache=True, parallel=True)
        def energies(x, lengths, out):
            for i in numba.prange(len(lengths)):
                out[i] = abs(fn.fft.fft(x, lengths[i])[1])

        @numba.njit
        def uncached(x):
            return fn.fft.fft(x)

        x, lengths, out = np.arange(64, dtype=np.complex64), np.array([8, 64] * 50), np.zeros(100)
        energies(x, lengths, out)
        np.testing.assert_allclose(out, [abs(np.fft.fft(x, n)[1]) for n in lengths], rtol=1e-5)
        if sys.argv[1] == "ferrum":
            np.testing.assert_array_equal(uncached(x), fn.fft.fft(x))
        print(sum(energies.stats.cache_hits.values()))
        """)
    )
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": str(tmp_path)}
    hits = [
        subprocess.check_output([sys.executable, script, first], env=environment, text=True)
        for first in ("numba", "ferrum")
    ]
    assert hits == ["0\n", "1\n"]
