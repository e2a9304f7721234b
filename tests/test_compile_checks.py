"""What the real planners choose for cards that are not here compiles, and compiles cleanly."""

import functools
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ferrum_numba as fn
from benchmarks import catalogue
from ferrum_numba.backends.cuda import ptx, ptx_matrix
from ferrum_numba.backends.cuda.launch import compile_kernel
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.jit.control import clamped, where
from ferrum_numba.jit.gpu import compares_in_a_clamp, linker_of
from ferrum_numba.jit.native import branch
from tests.families import FAMILIES
from tests.small_kernels import launch_of, run

ARCHITECTURES = (75, 80, 89, 90, 100, 120)
H100 = replace(Limits.typical(90, sm_count=132, memory_bytes=80 << 30), l2_bytes=50 << 20)

TUNED = {
    row.name: row
    for domain in catalogue.modules()
    for row in domain.rows()
    if row.group is getattr(domain, "TARGETS", None) and row.device == "cuda" and row.explainable
}
TUNED_IN_EVERY_RUN = (
    *("fft-1024", "fft-4096", "rfft-1024", "fft-65536", "fft-127"),
    *("4096x4096x4096", "4096x4096x4096-bfloat16", "4096x4096x4096-float64"),
)
FROM_AMPERE = ("quantized_rows", "sliding_convolution")
ONLY_ON_HOPPER = (
    "hopper_attention",
    "hopper_gemm",
    "hopper_quantized",
    "make_strips",
)


@functools.cache
def posed(limits):
    """A device that can be planned for. Its memory is never touched."""
    driver = mock.Mock(**{"limits.return_value": limits, "allocate.return_value": 1 << 40})
    return fn.cuda.Device.open(driver, 0)


def architectures_of(family):
    return (90,) if family in ONLY_ON_HOPPER else ARCHITECTURES[family in FROM_AMPERE :]


def launches_of(function, limits, *inputs):
    blanks = [fn.empty(shape, dtype=dtype, device=posed(limits)) for shape, dtype, *_ in inputs]
    return [launch for plan in fn.explain(function, *blanks).plans for launch in plan.launches]


def assemble(image, architecture):
    """What ptxas says of a kernel."""
    options = {"verbose": True, "ptxas_options": ["-v"], "no_cache": True}
    linker = linker_of(image.decode(), architecture, **options)
    assert linker.link("cubin").code
    return linker.get_info_log()


def local_bytes(log):
    """A thread's stack frame, which holds its spills and any array that stayed out of registers."""
    return int(re.search(r"(\d+) bytes stack frame", log)[1])


def float64_instructions(image):
    return re.findall(rb"^[^/\n]*\.f64\b.*", image, re.M)


def sums_in_float64(launch):
    return getattr(getattr(launch.kernel, "tile", None), "math", "") == "wide"


def check_row(row, limits):
    launches = launches_of(lambda *blanks: row.ours.bind(*blanks)(), limits, *row.inputs)
    assert launches
    for launch in {launch.kernel: launch for launch in launches}.values():
        entry, image = compile_kernel(launch, limits, "ptx")
        log = assemble(image, limits.architecture)
        assert "Performance Loss" not in log  # such as `wgmma`s that wait for each other
        frame = local_bytes(log)
        assert frame == 0 or limits != H100, f"{entry} spills {frame} bytes"
        is_meant = row.inputs[0].dtype in ("float64", "complex128") or sums_in_float64(launch)
        assert is_meant or not float64_instructions(image)


def test_every_family_has_a_case():
    source = "".join(path.read_text() for path in Path(fn.__file__).parent.rglob("*.py"))
    assert sorted(re.findall(r"@cuda_jit\s+def (\w+)", source)) == sorted(FAMILIES)


@pytest.mark.exhaustive
def test_the_cases_that_call_a_kernel_by_hand_can_run(gpu):
    def result_of(family):
        function, (size,), dtype = FAMILIES[family]
        return function(fn.arange(1, size + 1, dtype=dtype, device=gpu)).numpy()

    np.testing.assert_array_equal(np.sort(result_of("sparse_routine")), np.arange(1, 2049))
    np.testing.assert_array_equal(result_of("find_nonzero"), [np.arange(99)])


def families_and_architectures():
    """By default a family's oldest architecture, and one more, which the families take in turn."""
    for turn, family in enumerate(FAMILIES):
        oldest, *later = architectures_of(family)
        yield family, oldest
        for position, each in enumerate(later):
            marks = () if position == turn % len(later) else pytest.mark.exhaustive
            yield pytest.param(family, each, marks=marks)


@pytest.mark.parametrize(("family", "architecture"), list(families_and_architectures()))
def test_family_assembles(family, architecture):
    function, *x = FAMILIES[family]
    limits = Limits.typical(architecture, sm_count=64)
    compiled = (
        compile_kernel(each, limits, "ptx") for each in launches_of(function, limits, x)[::-1]
    )
    image = next(image for entry, image in compiled if entry == family)
    assert f"'{family}' for 'sm_{architecture}" in assemble(image, architecture)
    assert not float64_instructions(image)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(name, marks=() if row.case in TUNED_IN_EVERY_RUN else pytest.mark.exhaustive)
        for name, row in TUNED.items()
    ],
)
def test_tuned_kernels_have_no_spills_and_no_stray_float64(case):
    check_row(TUNED[case], H100)


@pytest.mark.exhaustive
@pytest.mark.parametrize("architecture", [each for each in ARCHITECTURES if each != 90])
@pytest.mark.parametrize("case", TUNED)
def test_tuned_cases_assemble_for_other_cards(case, architecture):
    check_row(TUNED[case], Limits.typical(architecture, sm_count=64))


def test_a_kernel_gets_the_registers_that_setmaxnreg_takes():
    def body(shared, x):
        def hold():
            ptx_matrix.set_registers(232, more=True)
            held = [ptx.load_global(x, 4 * i, np.float32)[0] for i in range(200)]
            ptx.warp_barrier()
            for i, value in enumerate(held):
                ptx.store_shared(ptx.shared_address(shared), 4 * i, [value * value])

        branch(ptx.thread_index() < 256, hold, lambda: ptx_matrix.set_registers(40, more=False))

    launch = launch_of(body, [np.dtype(np.float32)], threads=384, staged=True)
    report = assemble(compile_kernel(launch, H100, "ptx").image, 90)
    assert " 0 bytes stack frame" in report
    assert "ignored" not in report


@pytest.mark.parametrize("operand", [0, 1])
def test_a_clamped_integer_is_compared_rightly(operand, gpu):
    """Left to itself, ptxas would test `a <= b` instead."""

    def body(shared, x):
        row = x + 8 * ptx.thread_index()
        a, b = pair = ptx.load_global(row, 0, np.int32, 2)
        within = clamped(where(a < b, a, b), 0, 2**31 - 1)
        ptx.store_global(row, 0, [within, where(within == pair[operand], 7, 3)])

    pairs = np.stack([np.arange(-16, 16), np.tile([-2, 0, 5, 9], 8)], 1).astype(np.int32)
    launch = launch_of(body, [pairs.dtype], staged=True)
    assert not compares_in_a_clamp(compile_kernel(launch, H100).image)
    within = np.maximum(pairs.min(1), 0)
    expected = np.stack([within, np.where(within == pairs[:, operand], 7, 3)], 1)
    np.testing.assert_array_equal(run(gpu, body, pairs, staged=True), expected)


def test_the_checks_notice_a_spill_and_a_float64():
    def body(shared, x):
        held = [ptx.load_global(x, 8 * i, np.float64)[0] for i in range(64)]
        ptx.barrier()
        for i, value in enumerate(held):
            ptx.store_global(x, 8 * i, [value])

    launch = launch_of(body, [np.dtype(np.float64)], threads=1024, staged=True)
    image = compile_kernel(launch, H100, "ptx").image
    assert local_bytes(assemble(image, 90)) > 0
    assert float64_instructions(image)
