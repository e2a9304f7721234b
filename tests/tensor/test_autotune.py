"""The autotuner and its store. Times are made up, except in the tests that say otherwise."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba import cli
from ferrum_numba.backends.cuda import autotune, timing
from ferrum_numba.core import disk, tuning
from tests.processes import output_of

QUESTION = tuning.Question("family", "key", "card")
SIGNAL = np.random.default_rng(0).standard_normal((3, 32)).astype(np.complex64)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """A folder for choices alone: kernels stay in the suite's cache."""
    path_of = disk.path_of

    def apart(description, suffix):
        path = path_of(description, suffix)
        return tmp_path / path.name if suffix == tuning.SUFFIX else path

    monkeypatch.setattr(disk, "path_of", apart)
    monkeypatch.setattr(autotune, "LEADING", 2)
    yield tmp_path
    fn.plan_cache.clear()


@pytest.fixture
def second_wins(monkeypatch):
    """The plans really run, but the second is said to take half the time."""
    race = timing.race
    monkeypatch.setattr(timing, "ROUNDS", 2)
    monkeypatch.setattr(timing, "race", lambda *all: np.ones_like(race(*all)) * [[2], [1]])


def choose(key="key", card="card", candidates=(1, 2, 3)):
    return tuning.choose("family", key, candidates, card)


def kernels(function, *args):
    return [each.kernel for plan in fn.explain(function, *args).plans for each in plan.launches]


def test_a_choice_is_for_its_key_card_candidates_and_source(monkeypatch):
    assert choose() == 1
    tuning.store(QUESTION, "3")
    assert choose() == 3
    assert choose(key="other") == choose(card="other") == choose(candidates=(1, 2)) == 1
    monkeypatch.setattr(disk, "_toolchain", lambda: b"edited")
    assert choose() == 1


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1] + b"2", lambda b: b"\xff" * 99])
def test_a_damaged_choice_is_ignored(store, damage):
    tuning.store(QUESTION, "3")
    (path,) = store.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert choose() == 1


def test_writers_at_once_lose_nothing(store):
    def write_and_read(number):
        tuning.store(QUESTION._replace(key=str(number)), "2")
        tuning.store(QUESTION, str(2 + number % 2))
        return choose()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(40))) <= {2, 3}
    assert {choose(str(number)) for number in range(40)} == {2}
    assert len(list(store.iterdir())) == 41


def test_a_later_process_finds_the_choice(store, monkeypatch):
    monkeypatch.setenv("FERRUM_CACHE_DIR", str(store))
    tuning.store(QUESTION, "3")
    asking = (
        "from ferrum_numba.core.tuning import *; print(choose('family', 'key', [1, 3], 'card'))"
    )
    assert output_of(asking) == "3"


@pytest.mark.parametrize(
    ("rivals", "best"),
    [
        ([[0.99] * 9], 0),
        ([[0.5] * 7 + [1.1] * 2], 0),
        ([[0.9] * 8 + [5]], 1),
        ([[0.95] * 9, [0.8] * 9, [0.1] * 6 + [1] * 3], 2),
    ],
)
def test_a_candidate_must_beat_the_default_by_more_than_noise(rivals, best):
    drift = np.linspace(1, 1.3, 9)
    assert autotune.winner(np.array([[1] * 9, *rivals]) * drift) == best


def test_later_calls_use_the_winner(gpu, second_wins, capsys):
    x = fn.asarray(SIGNAL, device=gpu)
    fn.fft.fft(x)
    default = kernels(fn.fft.fft, x)
    (result,) = fn.autotune(lambda: [fn.fft.fft(x) for _ in range(2)])
    assert (result.family, result.seconds, result.default_seconds) == ("fft", 1, 2)
    assert "fft (3, 32)" in capsys.readouterr().err
    assert kernels(fn.fft.fft, x) != default
    np.testing.assert_allclose(fn.fft.fft(x).numpy(), np.fft.fft(SIGNAL), atol=1e-5)


def test_a_cached_plan_is_dropped_and_a_call_never_measures(gpu, second_wins):
    x, other = fn.asarray(SIGNAL, device=gpu), fn.asarray(SIGNAL[:2], device=gpu)
    with mock.patch.object(timing, "race", side_effect=AssertionError):
        fn.fft.fft(other)
    fn.autotune(fn.fft.fft, x)
    assert fn.plan_cache.info().plans == 1


def test_arguments_are_put_back_and_the_function_sees_true_values(gpu, second_wins):
    x, wide = fn.asarray(SIGNAL, device=gpu), fn.asarray(np.tile(SIGNAL, (2, 1)), device=gpu)
    kept = []

    def model(x, *, outputs):
        fn.fft.fft(x, out=x)
        fn.fft.ifft(x, out=outputs["wide"][::-2])
        kept.extend([outputs["wide"].numpy()[::-2], fn.ones(3, device=gpu)])
        x += 1

    assert fn.autotune(model, x, outputs={"wide": wide})
    np.testing.assert_array_equal(x.numpy(), SIGNAL)
    np.testing.assert_array_equal(wide.numpy(), np.tile(SIGNAL, (2, 1)))
    np.testing.assert_allclose(kept[0], SIGNAL, atol=1e-5)
    np.testing.assert_array_equal(kept[1].numpy(), 1)


def test_arguments_are_put_back_after_an_error(gpu):
    def failing(x):
        x += 1
        raise KeyboardInterrupt

    x = fn.asarray(SIGNAL, device=gpu)
    with pytest.raises(KeyboardInterrupt):
        fn.autotune(failing, x)
    np.testing.assert_array_equal(x.numpy(), SIGNAL)


def test_mistakes(gpu):
    assert fn.autotune(fn.abs, fn.asarray(SIGNAL, device=gpu)) == []
    with pytest.raises(ValueError, match="ran nothing on a GPU"):
        fn.autotune(fn.abs, SIGNAL)
    with pytest.raises(TypeError, match="pass a function, and then its arguments"):
        fn.autotune(SIGNAL)


@pytest.mark.parametrize(
    ("family", "shape", "dtype"),
    [
        ("fft", "3x32", "complex64"),
        ("gemm", "40x32x64", "bfloat16"),
        pytest.param("convolution", "2x4000x300", "float32", marks=pytest.mark.exhaustive),
        pytest.param("spectra", "2x400x32x16", "float32", marks=pytest.mark.exhaustive),
        pytest.param("polyphase", "2x400x3x2", "float32", marks=pytest.mark.exhaustive),
        pytest.param("recursive", "2x400x2", "float32", marks=pytest.mark.exhaustive),
    ],
)
def test_the_command_with_real_times(gpu, store, capsys, family, shape, dtype):
    cli.main(["tune", family, "--shape", shape, "--dtype", dtype])
    assert f"{family} {dtype} {shape}: " in capsys.readouterr().out
    assert list(store.glob("*.tuning"))


def test_the_standard_set(gpu, second_wins, monkeypatch):
    from ferrum_numba.fft import tuning_set

    small = tuning_set.STANDARD._replace(shapes=[(3, 32)], dtypes=["complex64"])
    monkeypatch.setattr(tuning_set, "STANDARD", small)
    monkeypatch.setattr(tuning, "PROBLEM_SETS", {"fft": tuning.PROBLEM_SETS["fft"]})
    assert {result.family for result in fn.autotune()} == {"fft"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--shape 3x32", "--shape needs a family"),
        ("fft --shape 32", "fft takes BATCHxN"),
        ("fft --shape 3x0", "is not positive sizes"),
        ("fft --shape 3x32 --dtype wide", "wide"),
        ("fft --device cpu", "only GPU kernels are tuned"),
        ("fft --device cuda:99", "there is no device"),
    ],
)
def test_the_commands_mistakes(gpu, arguments, complaint, capsys):
    with pytest.raises(SystemExit):
        cli.main(["tune", *arguments.split()])
    assert complaint in capsys.readouterr().err
