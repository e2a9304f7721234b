"""The GPU kernels move few bytes, and compile cleanly for cards that are not here."""

from dataclasses import replace

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cuda.launch import compile_kernel
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.sparse.kernels import routines
from tests import test_compile_checks as checks
from tests.comparing import on
from tests.sparse.matrices import dominant, poisson, ragged, whole_numbers, with_lengths


def bytes_asked_for(model, interpreted, gpu):
    matrix, x = fn.sparse.csr_array(model, device=gpu), on(gpu, whole_numbers(model.shape[1]))
    matrix @ x
    with interpreted.profile() as reports:
        matrix @ x
    return sum(report.global_bytes.total() for report in reports) / model.nnz


def test_a_stencil_reads_no_column_and_a_dense_row_costs_nothing_extra(interpreted, gpu):
    """Each entry also asks for 4 bytes of x, which the caches serve."""
    assert bytes_asked_for(poisson(32, "f4"), interpreted, gpu) < 4 + 4 + 2
    even, dense_row = (
        bytes_asked_for(with_lengths(lengths, 999), interpreted, gpu)
        for lengths in ([16] * 512, [8192 - 511] + [1] * 511)
    )
    assert dense_row < 1.01 * even < 4 + 6 + 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_kernel_assembles_without_spills_or_stray_float64(dtype, gpu, monkeypatch):
    launches, plan = {}, routines.gpu_plan

    def noting(device, algorithm, made, scratch_bytes):
        launches.update({launch.kernel: launch for launch in made})
        return plan(device, algorithm, made, scratch_bytes)

    monkeypatch.setattr(routines, "gpu_plan", noting)
    fn.plan_cache.clear()
    b, block = on(gpu, np.ones(36, dtype)), on(gpu, np.ones((36, 16), dtype))
    stencil = fn.sparse.csr_array(poisson(6, dtype), device=gpu)
    for name in ("cg", "bicgstab", "gmres"):
        getattr(fn.sparse, name)(stencil, b, maxiter=1, M=fn.sparse.ic0(stencil))
    fn.sparse.ilu0(fn.sparse.csr_array(dominant(36, dtype, per_row=36), device=gpu)) @ block
    fn.sparse.sddmm(stencil @ stencil, block, block.T) @ block
    (stencil + stencil).diagonal()
    for width in (99, 70_000):
        fn.sparse.csr_array(ragged(999, width, dtype), device=gpu) @ on(gpu, np.ones(width, dtype))
    assert len(launches) > 25
    for launch in launches.values():
        image = compile_kernel(launch, checks.H100, "ptx").image
        assert checks.local_bytes(checks.assemble(image, 90)) == 0, launch.kernel
        assert dtype == "f8" or not checks.float64_instructions(image), launch.kernel
        on_turing = replace(launch, kernel=replace(launch.kernel, follows=False))
        checks.assemble(compile_kernel(on_turing, Limits.typical(75, sm_count=64), "ptx").image, 75)
