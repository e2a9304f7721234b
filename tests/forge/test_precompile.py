"""A recorded program's cache is built with no GPU, and then it compiles nothing."""

import os
import pickle

import cloudpickle
import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba import cli
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import description_of
from ferrum_numba.core import disk, recording
from ferrum_numba.forge import precompiling
from ferrum_numba.jit import cache
from tests.operations.calls import Call
from tests.operations.table import OPERATIONS
from tests.processes import output_of

PROGRAM = """
    import sys
    import numpy as np
    import ferrum_numba as fn
    from tests import interpreter

    interpreter.install_unless_gpu()
    a = np.random.default_rng(0).standard_normal((48, 48), np.float32)
    for x in fn.asarray(a, device="cuda"), a:
        np.testing.assert_allclose(fn.asnumpy(fn.fft.fft(x)), np.fft.fft(a), atol=1e-4)
        np.testing.assert_allclose(fn.asnumpy(fn.matmul(x, x)), a @ a, atol=1e-4)
    print("numba" in sys.modules)
"""


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRUM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_COMPUTE_CAP", raising=False)
    return tmp_path / "cache"


def test_a_process_with_the_cache_compiles_nothing(tmp_path, gpu):
    plans, built = tmp_path / "plans", tmp_path / "cache"
    output_of(PROGRAM, FERRUM_RECORD=plans)
    building = f"""
        from pathlib import Path
        from ferrum_numba.forge import precompiling

        precompiling._CARDS[{gpu.limits.capability}] = {{}}
        plans = Path({str(plans)!r})
        for _ in range(2):
            print(precompiling.fill_cache(plans, None, 2, {gpu.driver.image_format!r}))
    """
    first, second = output_of(building, FERRUM_CACHE_DIR=built, CUDA_VISIBLE_DEVICES="").split()
    assert (int(first), int(second)) == (len(files := set(built.iterdir())), 0)
    built.chmod(0o555)
    assert output_of(PROGRAM, FERRUM_CACHE_DIR=built) == "False"
    assert set(built.iterdir()) == files


def test_a_run_on_the_cpu_gives_cubins_for_named_cards(tmp_path, empty_cache, capsys):
    x = np.ones((64, 16), np.complex64)
    with fn.forge.record(tmp_path / "plans"):
        fn.explain(fn.fft.fft, x)
    assert recording.SETTING not in os.environ
    cli.main(["precompile", str(tmp_path / "plans"), "--arch", "80", "90a", "--workers", "1"])
    assert f"kernels into {empty_cache}" in capsys.readouterr().out
    (recorded,) = recording.read(tmp_path / "plans")
    for card in (*precompiling._cards(80, ()), *precompiling._cards(90, ())):
        (launch,) = precompiling._plan(recorded, Device.described(card)).launches
        assert cache.stored(description_of(launch, card, "cubin")).image.startswith(b"\x7fELF")


def test_recordings_that_cannot_be_used(tmp_path, empty_cache, monkeypatch, gpu):
    with pytest.raises(ValueError, match="has no plans"):
        fn.forge.precompile(tmp_path)
    with fn.forge.record(tmp_path):
        fn.explain(fn.negative, fn.empty(4, device=gpu))
    with pytest.raises(ValueError, match="no card of architecture 87"):
        fn.forge.precompile(tmp_path, 87)
    monkeypatch.setenv("FERRUM_CACHE_MIB", "0")
    with pytest.raises(OSError, match="did not keep the kernels"):
        fn.forge.precompile(tmp_path, 80, workers=1)
    next(tmp_path.glob("*.task")).write_bytes(b"cut short")
    with pytest.raises(ValueError, match="is damaged"):
        fn.forge.precompile(tmp_path)
    monkeypatch.setattr(disk, "source_digest", lambda: bytes(32))
    with pytest.raises(ValueError, match="another version"):
        fn.forge.precompile(tmp_path)


@pytest.mark.parametrize(
    "operation",
    [
        pytest.param(each, id=each.name, marks=() if each.routine else pytest.mark.exhaustive)
        for each in OPERATIONS
    ],
)
def test_a_recorded_task_gives_the_same_kernels(operation, gpu, monkeypatch):
    """Where the card is only described, and the task has been through a file."""
    tasks = []
    monkeypatch.setattr(recording, "note", lambda *noted: tasks.append(noted))
    fn.plan_cache.clear()
    Call(operation).on(gpu, Call(operation).inputs())
    monkeypatch.undo()
    for name, task, _ in (each for each in tasks if each[1].device is gpu):
        original = recording.Recorded(name, task, gpu.limits, {})
        copy = pickle.loads(cloudpickle.dumps(original))
        plans = (
            precompiling._plan(original, gpu),
            precompiling._plan(copy, Device.described(gpu.limits)),
        )
        first, second = ([description_of(x, gpu.limits, "") for x in p.launches] for p in plans)
        assert first == second != []


def fill(count):
    for number in range(count):
        cache.cached(str(number), lambda: cache.Binary("", bytes(100_000)))
        os.utime(disk.path_of(str(number), cache.SUFFIX), (number, number))


def test_the_cache_keeps_to_its_limit_and_drops_what_was_used_longest_ago(empty_cache, monkeypatch):
    monkeypatch.setenv("FERRUM_CACHE_MIB", "1")
    fill(2)
    assert cache.stored("0")
    for number in range(2, 11):
        cache.cached(str(number), lambda: cache.Binary("", bytes(100_000)))
    assert [number for number in range(11) if not cache.stored(str(number))] == [1]


def test_the_cache_command_touches_only_its_own_files(empty_cache, capsys):
    def shown(*arguments):
        cli.main(["cache", *arguments])
        return " ".join(capsys.readouterr().out.split())

    fill(15)
    (empty_cache / "linux.kernel").write_text("someone's")
    (empty_cache / f"{'a' * 40}.checkout/include").mkdir(parents=True)
    assert "kernels 15, 1.4 MiB limit 1024 MiB tuned choices 0 git checkouts 1" in shown()
    assert "kernels 10," in shown("trim", "--mib", "1")
    assert cache.stored("14")
    assert "kernels 0," in shown("clear")
    assert [path.name for path in empty_cache.iterdir()] == ["linux.kernel"]
    with pytest.raises(SystemExit):
        shown("clear", "--mib", "1")
