"""`fn.fft.plan`: reuse, and users' functions fused into a transform."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.core import dispatch
from tests.jit import user_functions as users
from tests.jit.user_functions import COUNT, WINDOW, in_python


def noise(shape, dtype="complex64"):
    z = np.random.default_rng(1).standard_normal((*shape, 2)) @ [1, 1j]
    return (z if np.dtype(dtype).kind == "c" else z.real).astype(dtype)


def assert_close(result, exact):
    result = result.numpy() if isinstance(result, fn.Tensor) else np.asarray(result)
    assert result.shape == exact.shape
    assert np.linalg.norm(result - exact) < 8 * np.finfo(result.dtype).eps * np.linalg.norm(exact)


def double(x):
    return x.astype(np.result_type(x, np.float64))


@pytest.mark.parametrize(
    ("kind", "args", "keywords"),
    [
        ("fft", (), {}),
        ("irfft", (20,), {"axis": 0, "norm": "ortho"}),
        ("ifft2", (), {"s": (8, 16)}),
        ("dctn", (3,), {"axes": -1}),
    ],
)
def test_a_plan_takes_its_transforms_arguments(kind, args, keywords):
    x = noise((8, 16))
    p = fn.fft.plan(np.zeros_like(x), kind, *args, **keywords)
    exact = getattr(scipy.fft, kind)(double(x), *args, **keywords)
    assert_close(p(x), exact)
    out = np.full(p.result_shape, np.nan, p.result_dtype)
    for _ in range(2):  # the second time by the fast path
        out.fill(np.nan)
        assert p(x, out=out) is out
        assert_close(out, exact)


def test_a_filter_plan_keeps_the_response_it_was_given(device):
    x, response = noise((3, 16)), noise((16,))
    exact = scipy.fft.ifft(scipy.fft.fft(double(x)) * response)
    p = fn.fft.plan(fn.asarray(x, device=device), "spectral_filter", response=response)
    response[:] = 0
    assert_close(p(fn.asarray(x, device=device)), exact)


def test_other_layouts_kinds_and_devices(gpu):
    x = noise((8, 16))
    p, exact = fn.fft.plan(x), scipy.fft.fft(double(x))
    misaligned = np.empty(x.size + 1, x.dtype)[1:].reshape(x.shape)
    misaligned[...] = x
    others = np.asfortranarray(x), x[::-1].copy()[::-1], misaligned, x.astype(">c8")
    for other in 2 * (*others, fn.asarray(x, device="cpu"), fn.asarray(x, device=gpu)):
        result = p(other)
        assert type(result) is type(other)
        assert_close(result, exact)


def test_an_out_that_overlaps_the_input():
    x, memory = noise((8, 16)), np.empty((12, 16), np.complex64)
    p = fn.fft.plan(x)
    for start in (4, 0, 2, 4, 0, 2):
        memory[2:10] = x
        assert_close(p(memory[2:10], out=memory[start : start + 8]), scipy.fft.fft(double(x)))


def test_a_read_only_out_is_refused_on_the_fast_path():
    x, out = noise((8, 16)), noise((8, 16))
    p = fn.fft.plan(x)
    p(x, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        p(x, out=out)


def test_a_plan_outlives_the_cache_and_drops_its_example(device, monkeypatch):
    x = noise((8, 16))
    example = fn.asarray(x, device=device)
    p, gone = fn.fft.plan(example), weakref.ref(example)
    del example
    fn.plan_cache.clear()
    gc.collect()
    assert gone() is None
    monkeypatch.setattr(dispatch, "make_task", lambda *_: pytest.fail("planned again"))
    assert_close(p(fn.asarray(x, device=device)), scipy.fft.fft(double(x)))


def test_a_plan_holds_few_layouts():
    wide = noise((2, 200))
    p = fn.fft.plan(wide[:, :16])
    with ThreadPoolExecutor(4) as threads:
        views = [wide[:, :pitch].copy()[:, :16] for pitch in range(16, 80)]
        for result in threads.map(p, views):
            assert_close(result, scipy.fft.fft(double(wide[:, :16])))
    assert len(p._held) <= 33


def test_a_plan_can_be_pickled():
    x = noise((8, COUNT), "float32")
    p = fn.fft.plan(x, "rfft", prologue=lambda v, i: v * WINDOW[i])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(p))(x), p(x))
    assert repr(p) == "<rfft plan: float32[8, 48] -> complex64[8, 25]>"


def test_explain_and_offload(gpu):
    x = noise((8, 16))
    p = fn.fft.plan(x)
    assert fn.explain(p, x).backend == "cpu"
    with fn.offload(gpu):
        assert fn.explain(p, x).backend == "cuda"
        assert_close(p(x), scipy.fft.fft(double(x)))
        with pytest.raises(ValueError, match="this plan is for"):
            p(x[1:])


def test_a_mismatch_raises():
    p = fn.fft.plan(noise((8, 16)))
    with pytest.raises(ValueError, match=r"x has shape \(4, 16\).* is for shape \(8, 16\)"):
        p(noise((4, 16)))
    with pytest.raises(TypeError, match=r"dtype complex128, but .* dtype complex64"):
        p(noise((8, 16), "complex128"))
    with pytest.raises(ValueError, match="out has shape"):
        p(noise((8, 16)), out=noise((8, 17)))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"kind": "fht"}, ValueError, "kind must be one of fft, fft2"),
        ({"kind": "fft2", "epilogue": users.power}, ValueError, "needs a 1-D kind"),
        ({"type": 2}, TypeError, "unexpected keyword argument 'type'"),
        ({"out": np.ones(1)}, TypeError, "plan takes no out"),
        ({"prologue": WINDOW}, TypeError, "prologue must be a function"),
        ({"kind": "rfft", "prologue": lambda v, i: v * 1j}, TypeError, "returns a complex value"),
        ({"prologue": lambda v, i: v * WINDOW[i]}, IndexError, "array of size 48"),
    ],
)
def test_bad_plans(keywords, error, message):
    with pytest.raises(error, match=message):
        fn.fft.plan(np.ones((2, 64)), **keywords)


def unchanged(value, index):
    return value


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "keywords", "prologue", "epilogue"),
    [
        ("rfft", "float32", (19, COUNT), {"n": 64}, users.windowed, users.decibels),
        ("fft", "complex64", (19, COUNT), {}, users.chirp, users.whitened),
        ("fft", "int16", (1, COUNT), {"n": 47}, users.OF_REALS["real_to_complex"], users.power),
        ("irfft", "complex128", (3, 9), {}, users.power, users.branches),
        ("dct", "float32", (19, 15), {"norm": "ortho"}, users.branches, users.with_numpy),
        ("ifft", "complex64", (1, 1 << 15), {}, unchanged, lambda v, i: v if i % 3 else i / 1e6),
    ],
)
def test_fused_functions(device, kind, dtype, shape, keywords, prologue, epilogue):
    x = noise(shape, dtype)
    data = fn.asarray(x, device=device)
    p = fn.fft.plan(data, kind, **keywords, prologue=prologue, epilogue=epilogue)
    exact = in_python(epilogue, getattr(scipy.fft, kind)(in_python(prologue, x), **keywords))
    precision = np.float32 if dtype in ("float32", "complex64") else np.float64
    assert p.result_dtype == np.result_type(precision, 1j if np.iscomplexobj(exact) else 1)
    assert_close(p(data), exact)
    assert (
        fn.explain(p, data).launches <= fn.explain(getattr(fn.fft, kind), data, **keywords).launches
    )


def test_the_index_is_the_position_in_memory_when_centered(device):
    def ramp(value, index):
        return value * index

    x, ramps = noise((7, 3)), np.arange(7)[:, None]
    data = fn.asarray(x, device=device)
    p = fn.fft.plan(data, axis=0, centered=True, prologue=ramp, epilogue=ramp)
    exact = np.fft.fftshift(scipy.fft.fft(np.fft.ifftshift(x * ramps, 0), axis=0), 0) * ramps
    assert_close(p(data), exact)


def test_one_body_capturing_4_and_8(device):
    x = noise((2, 16))
    data = fn.asarray(x, device=device)
    for factor in (4, 8):
        p = fn.fft.plan(data, epilogue=lambda value, index: value * factor)  # noqa: B023
        assert_close(p(data), factor * scipy.fft.fft(double(x)))


def signed(value, index):
    return value * (1 + index % 5) - (index % 3 == 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "ihfft", "irfft", "dct", "idct", "dst"])
@pytest.mark.parametrize(
    ("shape", "axis", "n"),
    [
        ((33, 2), 1, 2),
        ((3, 45), 1, 60),
        ((127, 19), 0, 127),
        ((2, 1100), 1, 1009),
        ((1, 40_000), 1, 65_536),
        ((1, 20_011), 1, 20_011),
    ],
)
def test_every_kernel_gives_the_right_index(device, kind, shape, axis, n):
    def along_axis(values):
        return signed(values, np.expand_dims(np.arange(values.shape[axis]), 1 - axis))

    x = noise(shape, "complex64" if kind in ("fft", "irfft") else "float32")
    data = fn.asarray(x, device=device)
    types = {"dct": (1, 2), "idct": (2, 4), "dst": (1, 3)}.get(kind, [None])
    for args in ([type] if type else [] for type in types):
        p = fn.fft.plan(data, kind, *args, n, axis, "ortho", prologue=signed, epilogue=signed)
        exact = getattr(scipy.fft, kind)(along_axis(double(x)), *args, n, axis, "ortho")
        assert_close(p(data), along_axis(exact))


@pytest.mark.parametrize(
    "precision", ["float32", pytest.param("float64", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize("name", ["integers", "roundings", "with_math", "complex_arithmetic"])
def test_users_functions_on_the_gpu(gpu, name, precision):
    function = (users.OF_REALS | users.OF_COMPLEX)[name]
    x = users.samples("f" if name in users.OF_REALS else "c", precision)
    data = fn.asarray(x, device=gpu)
    p = fn.fft.plan(data, prologue=function)
    assert_close(p(data), scipy.fft.fft(in_python(function, x)))
