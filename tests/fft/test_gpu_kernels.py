"""A small case for each variant of the GPU kernels, checking that it is the one that ran."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.backends.cuda.limits import Limits
from tests.comparing import assert_close, in_double, noise


@pytest.fixture
def pose(gpu, monkeypatch):
    """Plan as for a card of two SMs, so that small problems take the paths of large ones."""

    def as_architecture(architecture, shared_kib=None, **others):
        real, posed = gpu.limits, replace(Limits.typical(architecture, sm_count=2), **others)
        if architecture > real.architecture or posed.shared_per_block > real.shared_per_block:
            pytest.skip(f"needs the features of sm_{architecture}")
        if shared_kib:
            posed = replace(
                posed, shared_per_block=shared_kib << 10, shared_per_sm=4 * shared_kib << 10
            )
        monkeypatch.setattr(gpu, "limits", replace(posed, capability=real.capability))
        fn.plan_cache.clear()
        return gpu

    yield as_architecture
    fn.plan_cache.clear()


def check(device, name, shape, dtype, expected, launches=1, **options):
    x, function = noise(shape, dtype), getattr(fn.fft, name)
    on_gpu = fn.asarray(x, device=device)
    plan = fn.explain(function, on_gpu, **options)
    assert expected in plan.algorithm
    assert plan.launches == launches
    assert_close(function(on_gpu, **options), getattr(scipy.fft, name)(in_double(x), **options))
    return plan


def passes(plan):
    kernels = [launch.kernel for launch in plan.plans[0].launches]
    return [
        part for k in kernels for part in ((k.first, k.second) if hasattr(k, "first") else (k,))
    ]


@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_a_ragged_mixed_radix_on_each_architecture(pose, architecture):
    check(pose(architecture), "ifft", (11, 1001), "complex64", "stockham 1001")


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options", "expected"),
    [
        ("fft", (9, 1024), "complex128", {}, "stockham 1024"),
        ("fft", (131, 37), "complex64", {}, "stockham 37 (37)"),
        ("fft", (23, 257), "complex64", {}, "rader 257"),
        ("fft", (2, 257, 21), "complex64", {"axis": 1}, "rader 257"),
        ("rfft", (23, 514), "float32", {}, "rader 257"),
        ("fft", (23, 263), "complex64", {}, "bluestein 263"),
        ("dct", (23, 263), "float64", {"type": 3}, "bluestein 263"),
        ("fft", (3, 100, 37), "complex64", {"axis": 1}, "stockham 100"),
        ("rfft", (23, 400), "float32", {}, "stockham 200"),
        ("irfft", (23, 201), "complex64", {}, "stockham 200"),
        ("irfft", (701, 8), "complex64", {}, "stockham 7"),
        ("idct", (401, 24), "float32", {}, "stockham 12"),
        ("dst", (401, 21), "float32", {"type": 4}, "stockham 21"),
        ("fft2", (83, 8, 8), "complex64", {}, "in one block"),
        ("rfft2", (7, 30, 64), "float32", {}, "in one block"),
        ("irfft2", (7, 30, 33), "complex64", {}, "in one block"),
        ("idctn", (47, 9, 12), "float32", {"axes": (1, 2)}, "in one block"),
        ("fft2", (47, 9, 12), "complex64", {"s": (12, 10)}, "in one block"),
        ("fft2", (1, 256, 256), "complex64", {}, "in a cluster"),
        ("ifft", (2, 32768), "complex64", {}, "in a cluster"),
    ],
)
def test_one_kernel_needs_no_scratch(pose, name, shape, dtype, options, expected):
    assert check(pose(90), name, shape, dtype, expected, **options).scratch_bytes == 0


def test_short_lines_are_read_as_one_run_whether_or_not_they_touch(pose):
    gpu = pose(90)
    (gapless,) = passes(check(gpu, "fft", (1001, 5), "complex64", "stockham 5"))
    (cropped,) = passes(check(gpu, "fft", (1001, 7), "complex64", "stockham 5", n=5))
    assert (gapless.entry.order, gapless.entry.access.pitch) == ("flat", 5)
    assert (cropped.entry.order, cropped.entry.access.pitch) == ("flat", 0)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options", "expected", "launches"),
    [
        ("fft", (3, 6000), "complex64", {}, "stockham", 2),
        ("fft", (3, 5000), "complex64", {"n": 6000}, "stockham", 2),
        ("fft", (3000, 33), "complex64", {"axis": 0}, "stockham", 2),
        ("fft", (3, 67 * 48), "complex64", {}, " 67 (", 2),
        ("ifft", (1, 1 << 17), "complex128", {}, "stockham", 3),
        ("rfft", (3, 12000), "float32", {}, "stockham", 2),
        ("rfft", (3, 2 * 75 * 81), "float32", {}, "stockham", 2),
        ("dct", (3, 12000), "float32", {}, "stockham", 2),
        ("irfft", (3, 6001), "complex64", {}, "stockham", 2),
        ("dct", (3, 12000), "float32", {"type": 4}, "stockham", 2),
        ("fft", (3, 2003), "complex128", {}, "bluestein 2003:", 3),
        ("dct", (3, 4006), "float32", {}, "pairs", 4),
        ("fft", (1, 100003), "complex64", {}, "bluestein 100003:", 5),
    ],
)
def test_long_transforms(pose, name, shape, dtype, options, expected, launches):
    check(pose(75, shared_kib=8), name, shape, dtype, expected, launches, **options)


@pytest.mark.parametrize("n", [6000, 1 << 18])
def test_long_transforms_in_place(pose, n):
    x = noise((2, n), "complex64")
    on_gpu = fn.asarray(x, device=pose(75, shared_kib=8))
    assert fn.explain(fn.fft.fft, on_gpu, out=on_gpu).scratch_bytes == x.nbytes
    assert_close(fn.fft.fft(on_gpu, out=on_gpu), scipy.fft.fft(in_double(x)))


@pytest.fixture
def chaining(pose, monkeypatch):
    """A card whose cache is so small that a few items make a chain, which is always preferred."""
    monkeypatch.setattr("ferrum_numba.fft.cuda.chains._SLOWDOWN", 0)
    monkeypatch.setattr("ferrum_numba.fft.cuda.cost.LAUNCH_TIME", 0)
    monkeypatch.setattr("ferrum_numba.fft.cuda.chains._MOST_WAITING", 100)
    monkeypatch.setattr("ferrum_numba.fft.cuda.chains._SLACK", 0)
    return pose(75, shared_kib=32, l2_bytes=256 << 10)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("fft2", (5, 64, 96), "complex64", {}),
        ("irfft2", (7, 60, 65), "complex64", {}),
        ("rfft", (5, 12000), "float32", {}),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in [
                ("fft", (7, 6000), "complex64", {}),
                ("fft", (7, 5000), "complex128", {"n": 6000}),
                ("fft", (2, 3, 8192), "complex64", {}),
                ("fft", (6000, 130), "complex64", {"axis": 0}),
                ("fft", (9, 4001), "complex64", {}),
                ("irfft", (7, 6001), "complex64", {}),
                ("dct", (7, 12000), "float32", {}),
                ("rfft2", (7, 100, 128), "float32", {}),
                ("ifft2", (101, 16, 20), "complex64", {}),
                ("dctn", (7, 100, 128), "float32", {"axes": (1, 2)}),
                ("fftn", (5, 16, 20, 24), "complex64", {"axes": (1, 2, 3)}),
                ("fftn", (5, 30, 20, 24), "complex64", {"s": (16, 32, 20)}),
                ("irfftn", (5, 16, 20, 24), "complex64", {"axes": (1, 2, 3)}),
                ("irfftn", (4, 6, 8, 20, 24), "complex64", {"s": (8, 6, 30, 40)}),
            ]
        ),
    ],
)
def test_chains(chaining, name, shape, dtype, options):
    x, function = noise(shape, dtype), partial(getattr(fn.fft, name), **options)
    on_gpu = fn.asarray(x, device=chaining)
    assert "a chain of" in fn.explain(function, on_gpu).algorithm
    assert_close(function(on_gpu), getattr(scipy.fft, name)(in_double(x), **options))


@pytest.mark.parametrize(("shape", "axes"), [((7, 6000), (1,)), ((5, 64, 96), (1, 2))])
def test_chains_in_place(chaining, shape, axes):
    x = noise(shape, "complex64")
    on_gpu = fn.asarray(x, device=chaining)
    plan = fn.explain(fn.fft.fftn, on_gpu, axes=axes, out=on_gpu)
    assert "a chain of" in plan.algorithm
    assert plan.scratch_bytes < x.nbytes
    assert_close(
        fn.fft.fftn(on_gpu, axes=axes, out=on_gpu), scipy.fft.fftn(in_double(x), axes=axes)
    )


def test_scratch_is_bounded_by_working_in_chunks(pose):
    plan = check(pose(75, shared_kib=8), "rfft", (7, 2003), "float32", "in 2 chunks", 6)
    assert plan.scratch_bytes <= 2 * 7 * (2003 * 4 + 1002 * 8)


@pytest.mark.parametrize(
    ("shape", "axes", "real", "launches"),
    [
        ((9, 1000), (1,), False, 1),
        ((23, 257), (1,), False, 1),
        ((9, 1000), (1,), True, 1),
        ((41, 107), (1,), True, 1),
        ((3, 48, 64), (1, 2), False, 3),
        ((3, 48, 64), (1, 2), True, 3),
        ((1, 12000), (1,), False, 4),
    ],
)
def test_filters_fuse_where_a_line_fits(pose, shape, axes, real, launches):
    x = noise(shape, "float32" if real else "complex64")
    forward, inverse = (
        (scipy.fft.rfftn, scipy.fft.irfftn) if real else (scipy.fft.fftn, scipy.fft.ifftn)
    )
    spectrum = forward(in_double(x), axes=axes)
    response = noise(spectrum.shape[1:], "complex64", seed=1)
    arguments = fn.asarray(x, device=pose(75)), response, axes, real
    assert fn.explain(fn.fft.spectral_filter, *arguments).launches == launches
    assert_close(fn.fft.spectral_filter(*arguments), inverse(spectrum * response, shape[1:], axes))


def test_a_transposed_array_stays_so_only_on_a_gpu(gpu):
    x = noise((5, 12), "complex64")
    exact = scipy.fft.irfft2(in_double(x.T))
    result = fn.fft.irfft2(fn.asarray(x, device=gpu).T)
    assert result.strides == (4, 48)
    assert_close(result, exact)
    with fn.offload(gpu):
        assert_close(fn.fft.irfft2(x.T), exact)
    assert fn.fft.fft2(x.T).flags.c_contiguous


def test_indices_of_64_bits(pose, monkeypatch):
    monkeypatch.setattr("ferrum_numba.fft.cuda.passes._NARROW_LINES", 0)
    plan = check(pose(75, shared_kib=8), "rfft", (3, 12000), "float32", "stockham", 2)
    assert all(part.wide for part in passes(plan))


@pytest.mark.parametrize("n", [256, 1024, 4096])
def test_powers_of_two_write_whole_sectors_and_have_no_bank_conflicts(pose, interpreted, n):
    x = fn.asarray(noise((16384 // n, n), "complex64"), device=pose(90))
    with interpreted.profile() as reports:
        fn.fft.fft(x).numpy()
    (report,) = reports
    assert report.global_sectors["store"] * 32 == x.nbytes
    assert report.bank_conflicts["load"] + report.bank_conflicts["store"] == 0


def drawn_call(random):
    """Any transform, on lengths of every kind up to a few times what fits in a small block."""
    family = random.choice(
        ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "dct", "dst", "filter"]
    )
    shape = [int(2 ** random.uniform(0, 13.5))]
    for _ in range(random.integers(3)):
        shape.insert(random.integers(2), int((40000 / np.prod(shape)) ** random.random()))
    if random.random() < 0.5:
        shape = [scipy.fft.next_fast_len(size) for size in shape]
    shape = [max(size, 2) for size in shape]
    axes = random.permutation(len(shape))[: random.integers(1, 3)].tolist()
    options = {"axes": axes}
    if family in ("dct", "dst"):
        options["type"] = int(random.integers(1, 5))
    if family != "filter" and random.random() < 0.3:
        options["s"] = [max(2, int(shape[axis] * random.uniform(0.6, 1.4))) for axis in axes]
    real = family in ("rfft", "ihfft") or random.random() < (0.8 if "type" in options else 0.3)
    dtype = [["complex64", "complex128"], ["float32", "float64"]][real][random.random() < 0.3]
    return family, tuple(shape), dtype, options


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(400))
def test_drawn_calls_on_small_cards(pose, seed):
    random = np.random.default_rng(seed)
    family, shape, dtype, options = drawn_call(random)
    x = noise(shape, dtype)
    on_gpu = fn.asarray(x, device=pose(int(random.choice([75, 90])), [8, 32, None][seed % 3]))
    if family == "filter":
        real, axes = x.dtype.kind == "f", options["axes"]
        spectrum = (scipy.fft.rfftn if real else scipy.fft.fftn)(in_double(x), axes=axes)
        response, sizes = noise(spectrum.shape, "complex64"), [shape[axis] for axis in axes]
        exact = (scipy.fft.irfftn if real else scipy.fft.ifftn)(spectrum * response, sizes, axes)
        call = partial(fn.fft.spectral_filter, on_gpu, response, axes, real)
    else:
        exact = getattr(scipy.fft, f"{family}n")(in_double(x), **options)
        call = partial(getattr(fn.fft, f"{family}n"), on_gpu, **options)
    result = call()
    assert_close(result, exact)
    if (result.shape, result.dtype) == (x.shape, x.dtype):
        assert_close(call(out=on_gpu), exact)
