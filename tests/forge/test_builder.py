"""What is built, what is built again, and what a failure leaves."""

import json
import runpy
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.forge import targets
from tests.processes import output_of

SETS = 'extern "C" __global__ void {}(int* x) {{ *x = {}; }}\n'
IN_PYTHON = """
    import numpy as np
    from numba import cuda
    import ferrum_numba as fn
    import helpers

    TABLE = np.array([{table}], np.int32)

    @fn.cuda.unrolled
    def shifted(x):
        return x + {shift}

    def make(factor):
        @cuda.jit
        def kernel(x):
            x[0] = shifted(helpers.offset(x[0])) * factor + TABLE[0]
        return kernel

    kernel = make({factor})
    UNUSED = {unused}
"""
HELPERS = "from numba import cuda\n@cuda.jit(device=True)\ndef offset(x):\n    return x + {}\n"


def result_of(kernel, gpu):
    x = fn.asarray(np.zeros(1, np.int32), device=gpu)
    kernel[1, 1](x)
    return x.item()


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*.*")}


def test_only_what_changed_is_compiled(builder, write, tmp_path, gpu):
    write("headers/deep.cuh", "#define DEEP 1")
    write("src/near.cuh", "#include <deep.cuh>\n#define NEAR (DEEP + 10)")
    write("src/a.cu", '#include "near.cuh"\n' + SETS.format("a", "NEAR"))
    write("src/more/b.cu", '// #include "../near.cuh"\n' + SETS.format("b", "EXTRA"))
    write("src/c.cu", '#define NAME "deep.cuh"\n#include NAME\n' + SETS.format("c", "DEEP"))

    def build(extra="7", **options):
        made = builder(**options).include(tmp_path / "headers")
        return made.add_sources(tmp_path / "src", define_macro=("EXTRA", extra)).build()

    assert build().compiled == ("a", "c", "more/b")
    before = contents(tmp_path / "out")
    (tmp_path / "src/a.cu").touch()
    shutil.rmtree(tmp_path / "cache")
    assert build().compiled == ()
    assert contents(tmp_path / "out") == before

    write("headers/deep.cuh", "#define DEEP 2")
    kernels = build()
    assert kernels.compiled == ("a", "c")
    assert [result_of(kernels[name], gpu) for name in "abc"] == [12, 7, 2]
    kernels.files["a"].write_bytes(b"spoiled")
    with pytest.raises(ValueError, match="build it again"):
        fn.forge.load(tmp_path / "out")
    assert build().compiled == ()
    assert result_of(fn.forge.load(tmp_path / "out")["a"], gpu) == 12
    assert result_of(build("8")["b"], gpu) == 8
    assert len(build(target=75).compiled) == 3


def test_a_python_kernel_is_rebuilt_when_anything_that_it_reaches_changes(
    builder, write, tmp_path, gpu
):
    values = {"table": 1, "shift": 10, "factor": 2, "offset": 100, "unused": 0}

    def build(**changes):
        values.update(changes)
        helpers = type(json)("helpers")
        exec(HELPERS.format(values["offset"]), vars(helpers))
        with mock.patch.dict("sys.modules", helpers=helpers):
            kernel = runpy.run_path(write("kernels.py", IN_PYTHON.format(**values)))["kernel"]
        kernels = builder().add(kernel, "void(int32[::1])").build()
        expected = (values["offset"] + values["shift"]) * values["factor"] + values["table"]
        assert result_of(kernels["kernel"], gpu) == expected
        return kernels.compiled

    assert build() == ("kernel",)
    assert build() == build(unused=1) == ()
    for name in ("table", "shift", "factor", "offset"):
        assert build(**{name: 5}) == ("kernel",)


def test_a_script_builds_in_parallel_without_a_gpu_and_then_compiles_nothing(write, tmp_path):
    write("a.cu", SETS.format("a", 1))
    script = f"""
        import operator
        from numba import cuda
        import ferrum_numba as fn

        block_sum = fn.cuda.block_reduce(lambda a, b: a + b)

        @cuda.jit
        def total(x):
            x[0] = block_sum(x[cuda.threadIdx.x])

        builder = fn.forge.KernelBuilder({str(tmp_path / "out")!r}, workers=2)
        builder.add(total, "(float32[:],)").add_sources({str(tmp_path / "*.cu")!r})
        kernels = builder.build()
        print(*kernels.compiled, *(path.read_bytes()[:4] for path in kernels.files.values()))
    """
    settings = {"CUDA_COMPUTE_CAP": "90", "CUDA_VISIBLE_DEVICES": ""}
    elf = b"\x7fELF"
    assert output_of(script, FERRUM_CACHE_DIR=tmp_path / "1", **settings) == f"total a {elf} {elf}"
    assert output_of(script, FERRUM_CACHE_DIR=tmp_path / "2", **settings) == f"{elf} {elf}"


def test_errors_name_every_file_and_leave_the_outputs_whole(builder, write, tmp_path):
    from numba import cuda

    @cuda.jit
    def wrong(x):
        x[0] = x.no_such_thing

    for name in "abc":
        write(f"src/{name}.cu", SETS.format(name, 1))
    builder().add_sources(tmp_path / "src").build()
    before = contents(tmp_path / "out")
    write("src/a.cu", SETS.format("a", 2))
    write("src/b.cu", "\n" + SETS.format("b", "missing"))
    with pytest.raises(fn.forge.CompileError) as failure:
        builder().add_sources(tmp_path / "src").add(wrong, "(int32[:],)").build()
    for words in ("b.cu(2)", '"missing" is undefined', "test_builder.py", "no_such_thing"):
        assert words in str(failure.value)
    assert contents(tmp_path / "out") == before
    write("src/b.cu", SETS.format("b", 3))
    assert builder().add_sources(tmp_path / "src").build().compiled == ("b",)


def test_choosing_files(builder, write, tmp_path):
    for name in ("a", "a_old", "tests/t", "deep/d"):
        write(f"src/{name}.cu", SETS.format("k", 1))
    theirs, notes = write("out/theirs.ptx", "kept"), write("notes.txt", "1")

    def build(*sources, **options):
        return builder().add_sources(*sources, **options).watch(notes).build()

    kernels = build(tmp_path / "src", exclude=["*_old.cu", "tests"])
    assert list(kernels) == ["a:k", "deep/d:k"]
    with pytest.raises(KeyError, match="deep/d:k"):
        kernels["k"]
    assert list(build(tmp_path / "src/a*.cu").files) == ["a", "a_old"]
    assert not kernels.files["deep/d"].exists()
    assert theirs.read_text() == "kept"
    assert build(tmp_path / "src/a.cu").compiled == ()
    notes.write_text("2")
    assert build(tmp_path / "src/a.cu").compiled == ("a",)


def test_headers_from_a_commit(builder, write, tmp_path, gpu):
    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        command = ["git", "-C", tmp_path / "library", *identity, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    commits = []
    for version in (1, 2):
        write("library/include/version.h", f"#define VERSION {version}")
        git("init"), git("add", "."), git("commit", "-m", "A version")
        commits.append(git("rev-parse", "HEAD"))
    source = write("a.cu", "#include <version.h>\n" + SETS.format("a", "VERSION"))

    def built(commit):
        made = builder().include_git(tmp_path / "library", commit, "include")
        return result_of(made.add_sources(source).build()["a"], gpu)

    assert [built(commit) for commit in commits] == [1, 2]
    with pytest.raises(OSError, match="could not get commit"):
        built("0" * 40)
    with pytest.raises(ValueError, match="40 hexadecimal digits"):
        built("main")
    shutil.rmtree(tmp_path / "library")
    assert built(commits[0]) == 1


def test_targets(builder, write, tmp_path, monkeypatch, gpu):
    for name in ("fresh", "old_one", "old_two"):
        write(f"src/{name}.cu", SETS.format(name, 1))

    def built(made):
        files = made.add_sources(tmp_path / "src").build().files.values()
        return [path.read_text().partition(".target ")[2].split()[0] for path in files]

    own = str(targets.Target(gpu.limits.capability))
    assert built(builder(output="ptx")) == [own] * 3
    monkeypatch.setenv("CUDA_COMPUTE_CAP", "120")
    made = builder(output="ptx").override("old_*", target=80).override("*two", target="sm_75")
    assert built(made) == ["sm_120a", "sm_80", "sm_75"]
    assert built(builder(output="ptx", target="90a")) == ["sm_90a"] * 3
    monkeypatch.delenv("CUDA_COMPUTE_CAP")
    monkeypatch.setattr(targets, "Device", mock.Mock(side_effect=fn.DeviceError("no GPU")))
    with pytest.raises(fn.DeviceError, match="set CUDA_COMPUTE_CAP"):
        builder()


def test_a_folder_in_the_first_format_opens(write, tmp_path, gpu):
    ptx = write(
        "a.ptx",
        ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry a(\n.param .u64 x\n)\n{\n"
        ".reg .b64 %rd<2>;\nld.param.u64 %rd1, [x];\nst.global.u32 [%rd1], 42;\nret;\n}\n",
    )
    checksum = fn.forge.outputs.checksum_of(ptx.read_bytes())
    write(
        "ferrum-kernels.json",
        '{"format": 1, "units": {"a": {"file": "a.ptx", "capability": 75, "key": "", "checksum": '
        f'"{checksum}", "entries": [["a", "a", [["word", "uint64", 0, "C", true]]]]}}}}}}',
    )
    assert result_of(fn.forge.load(tmp_path)["a"], gpu) == 42


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda make, _: make(target="80a"), ValueError, "target is '80a'"),
        (lambda make, _: make(target=61), ValueError, "from 75 on"),
        (lambda make, _: make(output="fatbin"), ValueError, "output"),
        (lambda make, _: make(workers=0), ValueError, "workers"),
        (lambda make, _: make().build(), ValueError, "nothing to build"),
        (lambda make, _: make().add(print, "()"), TypeError, "@cuda.jit"),
        (lambda make, a: make().add_sources(a.parent / "b*.cu"), FileNotFoundError, "no file"),
        (lambda make, a: make().add_sources(a).add_sources(a), ValueError, "both named 'a'"),
        (lambda make, a: make().add_sources(a, arch="sm_80"), ValueError, "target"),
        (lambda make, a: make().add_sources(a, fast=True), TypeError, "fast"),
        (lambda make, a: make().include(a), FileNotFoundError, "no folder"),
        (lambda make, a: make().watch(a.parent / "b.h"), FileNotFoundError, "no file"),
    ],
)
def test_mistakes(call, exception, message, builder, write):
    with pytest.raises(exception, match=message):
        call(builder, write("a.cu", ""))
