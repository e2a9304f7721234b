"""The distributions: their fit, their sameness on every device, and NumPy's conventions."""

import pickle

import numpy as np
import pytest
from scipy import stats

import ferrum_numba as fn
from ferrum_numba.random import XORWOW, Generator, MRG32k3a, Philox, default_rng
from tests.comparing import on
from tests.operations.layouts import LAYOUTS, poisoned

MANY, LEAST_P = 400_000, 1e-4
CONTINUOUS = {
    "uniform": ((-2.0, 5.0), stats.uniform(-2, 7)),
    "normal": ((3.0, 0.5), stats.norm(3, 0.5)),
    "lognormal": ((0.5, 0.75), stats.lognorm(0.75, scale=np.exp(0.5))),
    "exponential": ((4.0,), stats.expon(scale=4)),
}
RECURRENCES = [pytest.param(kind, marks=pytest.mark.exhaustive) for kind in (MRG32k3a, XORWOW)]


def on_cpu(seed=0):
    return default_rng(seed, device="cpu")


@pytest.mark.parametrize("kind", [Philox, *RECURRENCES])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_fit_and_independence(name, dtype, kind):
    arguments, model = CONTINUOUS[name]
    x = getattr(on_cpu(kind(1)), name)(*arguments, MANY, dtype=dtype).numpy()
    assert x.dtype == dtype
    ranks = model.cdf(x.astype(np.float64))
    assert stats.kstest(ranks, "uniform").pvalue > LEAST_P
    for lag in (1, 2, 4):
        pairs = ranks.reshape(-1, 2, lag).transpose(1, 0, 2).reshape(2, -1)
        counts, *_ = np.histogram2d(*pairs, 24, [(0, 1)] * 2)
        assert stats.chisquare(counts.ravel()).pvalue > LEAST_P
    assert stats.binomtest(int((ranks > 1 - 1e-4).sum()), MANY, 1e-4).pvalue > LEAST_P


@pytest.mark.parametrize("kind", [Philox, *RECURRENCES])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in CONTINUOUS]
    + [("normal", "float64")]
    + [pytest.param(name, "float64", marks=pytest.mark.exhaustive) for name in CONTINUOUS],
)
def test_a_gpu_draws_what_the_cpu_does(name, dtype, kind, gpu):
    ours, theirs = (
        getattr(Generator(kind(2), device=device), name)(*CONTINUOUS[name][0], 5003, dtype=dtype)
        for device in (gpu, "cpu")
    )
    assert ours.device is gpu
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=8 * eps, atol=4 * eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_numbers_follow_from_the_words(dtype):
    width, eps = 8 * np.dtype(dtype).itemsize, np.finfo(dtype).eps
    bits = Philox(3).random_raw(8000, device="cpu").numpy().view(f"u{width // 8}")
    digits = np.finfo(dtype).nmant + 1
    expected = (bits >> width - digits) / 2**digits
    np.testing.assert_array_equal(on_cpu(3).random(bits.size, dtype), expected)
    exponential = -np.log((bits.astype(np.longdouble) + 0.5) / 2**width)
    drawn = on_cpu(3).standard_exponential(bits.size, dtype).numpy()
    np.testing.assert_allclose(drawn, exponential, rtol=2 * eps, atol=eps)
    pairs = on_cpu(3).standard_normal(bits.size, dtype).numpy().reshape(-1, 2)
    np.testing.assert_allclose((pairs**2).sum(1) / 2, exponential[::2], rtol=6 * eps, atol=eps)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [Philox, MRG32k3a, XORWOW])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_normals_are_those_of_the_cpu_and_of_small_draws(dtype, kind, gpu):
    size, eps = 2**24 + 3, np.finfo(dtype).eps
    whole = Generator(kind(2), device=gpu).standard_normal(size, dtype).numpy()
    np.testing.assert_allclose(whole, on_cpu(kind(2)).standard_normal(size, dtype), rtol=4 * eps)
    rng = Generator(kind(2), device=gpu)
    pieces = [rng.standard_normal(2**17, dtype).numpy() for _ in range(8)]
    np.testing.assert_array_equal(np.concatenate(pieces), whole[: 2**20])


def test_the_upper_bound_is_never_drawn():
    assert set(on_cpu().uniform(1, 1 + 2**-22, 1000, dtype="float32").tolist()) == {1, 1 + 2**-23}
    assert set(on_cpu().uniform(3, 3, 9).tolist()) == {3}


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 4, "int64"),
        (0, 2**32, "int64"),
        (-5, 3 * 2**61, "int64"),
        (0, 2**64, "uint64"),
        (-128, 128, "int8"),
        (0, 2, "bool"),
    ],
)
def test_integers_are_the_words_scaled(low, high, dtype, device):
    each = 2 if high - low <= 2**32 else 4
    words = Philox(4).random_raw((501, each), device="cpu").numpy()
    fractions = [int.from_bytes(row.tobytes(), "little") for row in words]
    expected = [low + (fraction * (high - low) >> 32 * each) for fraction in fractions]
    drawn = default_rng(4, device=device).integers(low, high, 501, dtype)
    assert (drawn.dtype, drawn.tolist()) == (dtype, expected)


def test_integers_between_arrays(device):
    low, rng = np.array([[-3], [2**62]]), default_rng(5, device=device)
    drawn = rng.integers(low, on(device, low + 5), (2, 6000), endpoint=True).numpy()
    for row in drawn - low:
        counts = np.bincount(row)
        assert counts.size == 6
        assert stats.chisquare(counts).pvalue > LEAST_P
    np.testing.assert_array_equal(rng.integers(low, low + 1).numpy(), low)


def poisson_fit(counts, lam):
    edges = np.unique(stats.poisson.ppf(np.r_[1e-4, 1e-3, 0.02:1:0.02, 0.999, 0.9999], lam))
    observed = np.bincount(np.searchsorted(edges, counts), minlength=edges.size + 1)
    chances = np.diff(np.r_[0, stats.poisson.cdf(edges, lam), 1])
    return stats.chisquare(observed, chances * counts.size).pvalue


@pytest.mark.parametrize("lam", [0.01, 1, 9.99, 10, 13.5, 100, 1e4, 1e9])
def test_poisson_fits(lam):
    assert poisson_fit(on_cpu(6).poisson(lam, MANY).numpy(), lam) > LEAST_P


@pytest.mark.parametrize("lam", [1e15, 1e18])
def test_a_huge_mean_gives_normal_counts(lam):
    standard = (on_cpu(6).poisson(lam, MANY).numpy() - int(lam)) / lam**0.5
    assert stats.kstest(standard, "norm").pvalue > LEAST_P


def test_poisson_of_an_array_is_the_same_everywhere(gpu):
    lam = np.tile(np.float32([0, 0.5, 40, 9, 10, 3000, 2]), (500, 1))
    counts = on_cpu(7).poisson(lam).numpy()
    np.testing.assert_array_equal(default_rng(7, device=gpu).poisson(on(gpu, lam)).numpy(), counts)
    assert (np.abs(counts.mean(0) - lam[0]) <= 4 * np.sqrt(lam[0] / 500)).all()
    alone = on_cpu(7).poisson(np.where(lam == 40, lam, 0)).numpy()
    np.testing.assert_array_equal(alone[:, 2], counts[:, 2])


def test_parameters_broadcast(device):
    loc, scale = np.arange(3.0)[:, None], [1.0, 0.0, 5.0, np.nan]
    standard = default_rng(8, device=device).standard_normal((2, 3, 4)).numpy()
    drawn = default_rng(8, device=device).normal(on(device, loc), scale, (2, 3, 4))
    np.testing.assert_allclose(drawn.numpy(), loc + scale * standard, atol=1e-14)
    assert default_rng(device=device).normal(loc, scale).shape == (3, 4)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_an_array_of_one_parameter_draws_as_the_number_does(name):
    *others, last = CONTINUOUS[name][0]
    drawn = getattr(on_cpu(), name)(*others, np.full(50, last, np.float16))
    np.testing.assert_allclose(drawn, getattr(on_cpu(), name)(*others, last, 50), rtol=1e-14)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_out(layout, device):
    expected = on_cpu().random((5, 7), np.float32).numpy()
    out = poisoned(expected, device, LAYOUTS[layout])
    assert default_rng(0, device=device).random(out=out.array) is out.array
    np.testing.assert_array_equal(out.read(), expected)
    out.assert_surroundings_unchanged()


def test_out_may_be_a_parameter_or_in_the_other_byte_order():
    x, swapped = np.arange(9.0), np.empty(9, ">f8")
    expected = on_cpu().normal(x).numpy()
    np.testing.assert_array_equal(on_cpu().normal(x, out=swapped), expected)
    np.testing.assert_array_equal(on_cpu().normal(x, out=x), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.random(),
        lambda rng: rng.random(()),
        lambda rng: rng.random((0, 3)),
        lambda rng: rng.normal(size=[2, 3]),
        lambda rng: rng.normal(np.array(1.0)),
        lambda rng: rng.uniform([1.0], 2),
        lambda rng: rng.integers(5),
        lambda rng: rng.integers(5.5, size=3),
        lambda rng: rng.integers(0, 0, 0),
        lambda rng: rng.integers(3, 3, 2, np.int8, True),
        lambda rng: rng.poisson(),
        lambda rng: rng.poisson(0, 4),
    ],
)
def test_shapes_and_types_are_numpys(call):
    ours, theirs = call(on_cpu()), call(np.random.default_rng(0))
    if isinstance(theirs, np.ndarray):
        assert (type(ours), ours.shape, ours.dtype) == (fn.Tensor, theirs.shape, theirs.dtype)
    else:
        assert type(ours) is type(theirs)


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda rng: rng.random(-1), ValueError, "negative"),
        (lambda rng: rng.random(2.5), TypeError, "size"),
        (lambda rng: rng.random(3, np.int32), TypeError, "dtype"),
        (lambda rng: rng.random(10**14), MemoryError, "bytes"),
        (lambda rng: rng.random(3, out=np.empty(4)), ValueError, "out has shape"),
        (lambda rng: rng.random(dtype="f4", out=np.empty(4)), TypeError, "out has dtype"),
        (lambda rng: rng.random(out=np.broadcast_to(0.0, 4)), ValueError, "read-only"),
        (lambda rng: rng.normal(0, -1), ValueError, "scale"),
        (lambda rng: rng.normal(0, [1, -1]), ValueError, "scale"),
        (lambda rng: rng.normal(1j), TypeError, "loc"),
        (lambda rng: rng.normal([1, 2], size=3), ValueError, "broadcast"),
        (lambda rng: rng.normal([[1], [2]], size=3), ValueError, "broadcast"),
        (lambda rng: rng.lognormal(0, -1), ValueError, "sigma"),
        (lambda rng: rng.exponential(-1), ValueError, "scale"),
        (lambda rng: rng.uniform(0, np.inf), OverflowError, "finite"),
        (lambda rng: rng.uniform(0, [1, np.nan]), OverflowError, "finite"),
        (lambda rng: rng.uniform(2, 1), ValueError, "below low"),
        (lambda rng: rng.integers(0), ValueError, "no integer"),
        (lambda rng: rng.integers([0, 4], [1, 4]), ValueError, "no integer"),
        (lambda rng: rng.integers(0, 257, dtype="u1"), ValueError, "high is out of bounds"),
        (lambda rng: rng.integers(0, [257], dtype="u1"), ValueError, "high is out of bounds"),
        (lambda rng: rng.integers([-1], 5, dtype="u1"), ValueError, "low is out of bounds"),
        (lambda rng: rng.integers(5, dtype=float), TypeError, "dtype"),
        (lambda rng: rng.poisson(-1), ValueError, "lam"),
        (lambda rng: rng.poisson([1, np.nan]), ValueError, "lam"),
        (lambda rng: rng.poisson(1e19), ValueError, "lam"),
    ],
)
def test_a_mistake_raises_as_in_numpy_and_draws_nothing(call, exception, message):
    with pytest.raises(exception):
        call(np.random.default_rng(0))
    rng = on_cpu()
    with pytest.raises(exception, match=message):
        call(rng)
    assert rng.bit_generator.state == Philox(0).state


def test_arrays_on_another_device_are_refused(gpu):
    with pytest.raises(ValueError, match="lam is on cuda:0"):
        on_cpu().poisson(fn.asarray([1.0], device=gpu))
    with pytest.raises(ValueError, match="out is on cpu"):
        default_rng(device=gpu).random(out=np.empty(3))
    with pytest.raises(TypeError, match="numpy"):
        Generator(np.random.PCG64())


def test_pickles_and_children_keep_their_device(device):
    rng = default_rng(9, device=device)
    rng.random(5, np.float32)
    twin, (child,) = pickle.loads(pickle.dumps(rng)), rng.spawn(1)
    assert twin.device is child.device is device
    assert twin.bit_generator.state == rng.bit_generator.state != child.bit_generator.state
    assert default_rng(rng) is rng


def test_explaining_draws_nothing():
    rng = on_cpu()
    assert fn.explain(rng.normal, [0.0, 1.0], [1.0, 2.0]).backend == "cpu"
    assert fn.explain(rng.random, 100).launches == 1
    assert rng.bit_generator.state == Philox(0).state


def test_a_graph_never_repeats_its_numbers(gpu):
    rng, x = default_rng(0, device=gpu), fn.zeros(8, device=gpu)
    for draw in (rng.random, lambda size: rng.poisson(1, size)):
        with pytest.raises(fn.CaptureError, match="every replay"):
            fn.capture(lambda x, draw=draw: x + draw(8), x)
