"""The disk cache of compiled kernels."""

import shutil
import subprocess
from dataclasses import dataclass, replace

import numpy as np
import pytest

from ferrum_numba.backends.cpu import kernels
from ferrum_numba.backends.cuda.launch import compile_kernel
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.jit import cache
from tests.processes import ROOT, output_of, python
from tests.small_kernels import launch_of

BINARY = cache.Binary("entry", bytes(range(256)) * 64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRUM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def was_built(description="kernel"):
    builds = []
    assert cache.cached(description, lambda: builds.append(1) or BINARY) == BINARY
    return bool(builds)


def test_each_description_is_built_once():
    assert [was_built(name) for name in "abab"] == [True, True, False, False]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_file_is_rebuilt(folder, damage):
    was_built()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [was_built(), was_built()] == [True, False]


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    def refuse(path, data):  # permissions do not stop root
        raise PermissionError(path)

    was_built("old")
    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    assert [was_built(name) for name in ("old", "new", "new")] == [False, True, True]
    assert len(list(folder.iterdir())) == 1


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in the way")
    assert [was_built(), was_built()] == [True, True]


def test_two_processes_build_at_once(folder):
    script = """
        from ferrum_numba.jit import cache

        def build():
            input("building\\n")
            return cache.Binary("entry", bytes(range(256)) * 64)

        print(len(cache.cached("kernel", build).image))
    """
    with (
        subprocess.Popen(**python(script), stdin=subprocess.PIPE) as first,
        subprocess.Popen(**python(script), stdin=subprocess.PIPE) as second,
    ):
        assert first.stdout.readline() == second.stdout.readline() == "building\n"
        for process in (first, second):
            print(file=process.stdin, flush=True)
        assert first.stdout.read() == second.stdout.read() == f"{len(BINARY.image)}\n"
    assert len(list(folder.iterdir())) == 1
    assert not was_built()


def test_editing_any_source_file_rebuilds(tmp_path):
    shutil.copytree(ROOT / "ferrum_numba", tmp_path / "ferrum_numba")
    script = """
        from ferrum_numba.jit import cache
        cache.cached("kernel", lambda: print("built") or cache.Binary("entry", b""))
    """
    was_built()
    assert output_of(script, cwd=tmp_path) == ""
    with (tmp_path / "ferrum_numba/fft/butterflies.py").open("a") as helper:
        helper.write("\n")
    assert output_of(script, cwd=tmp_path) == "built"


@dataclass(frozen=True)
class EmptyKernel:
    def build(self):
        return lambda unused: None


def test_another_processors_code_is_not_used(folder, monkeypatch):
    name, features = kernels.host_cpu()
    for cpu, files in [
        ((name, features), 1),
        ((name, features | {"wider"}), 2),
        ((name, features), 2),
    ]:
        monkeypatch.setattr(kernels, "host_cpu", lambda cpu=cpu: cpu)
        kernels.compile_kernel(EmptyKernel())
        assert len(list(folder.iterdir())) == files


def test_another_gpus_code_is_not_used():
    launch, hopper = (
        launch_of(lambda *_: None, [np.dtype("f4")], staged=True),
        Limits.typical(90, 2),
    )
    cards = hopper, Limits.typical(80, 2), replace(hopper, architecture=80)
    images = [compile_kernel(launch, limits).image for limits in cards]
    assert images[0] != images[1] != images[2]


def test_a_new_process_runs_from_the_cache_without_numba():
    script = """
        import sys, numpy as np, ferrum_numba as fn
        print(fn.fft.fft(np.arange(4, dtype="F"))[0].real, "numba" in sys.modules)
    """
    assert [output_of(script), output_of(script)] == ["6.0 True", "6.0 False"]
