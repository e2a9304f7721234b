"""The raw words: published values, the same on every device, skipping, and stored state."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.jit.gpu import cuda
from ferrum_numba.random import XORWOW, BitGenerator, MRG32k3a, Philox
from tests import small_kernels

KINDS = [Philox, MRG32k3a, XORWOW]
MARSAGLIA = [123456789, 362436069, 521288629, 88675123, 5783321, 6615241]
LOW = 2**32 - 1


def at(kind, words):
    stream = kind()
    stream.state = {"bit_generator": kind.__name__, "state": {"words": words}}
    return stream


def number_of(words):
    return sum(int(word, 16) << 32 * i for i, word in enumerate(words.split()))


def serial_philox(state):
    for counter in range(state["counter"], state["counter"] + 2**64):
        x = [counter >> 32 * i & LOW for i in range(4)]
        k0, k1 = state["key"] & LOW, state["key"] >> 32
        for _ in range(10):
            (h0, l0), (h1, l1) = divmod(0xD2511F53 * x[0], 2**32), divmod(0xCD9E8D57 * x[2], 2**32)
            x = [h1 ^ x[1] ^ k0, l1, h0 ^ x[3] ^ k1, l0]
            k0, k1 = (k0 + 0x9E3779B9) & LOW, (k1 + 0xBB67AE85) & LOW
        yield from x


def serial_mrg(state):
    x, y, m = state["words"][:3], state["words"][3:], 2**32 - 209
    while True:
        x = [*x[1:], (1403580 * x[1] - 810728 * x[0]) % m]
        y = [*y[1:], (527612 * y[2] - 1370589 * y[0]) % (2**32 - 22853)]
        yield (x[2] - y[2]) % m or m


def serial_xorwow(state):
    x, y, z, w, v, d = state["words"]
    while True:
        t = x ^ (x >> 2)
        x, y, z, w, v, d = y, z, w, v, (v ^ (v << 4) ^ t ^ (t << 1)) & LOW, d + 362437
        yield (d + v) & LOW


def serial(stream, count):
    model = {Philox: serial_philox, MRG32k3a: serial_mrg, XORWOW: serial_xorwow}[type(stream)]
    return np.fromiter(model(stream.state["state"]), np.uint32, count)


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_the_known_answers_of_random123(counter, key, words, device):
    drawn = Philox(counter=number_of(counter), key=number_of(key)).random_raw(4, device=device)
    assert drawn.tolist() == [int(word, 16) for word in words.split()]


def test_the_first_words_from_marsaglias_seeds(device):
    assert at(XORWOW, MARSAGLIA).random_raw(8, device=device).tolist() == [
        246875399, 3690007200, 1264581005, 3906711041, 1866187943, 2481925219, 2464530826,
        1604040631,
    ]  # fmt: skip


def test_the_published_states_of_rngstreams(device):
    def after(steps):
        return at(MRG32k3a, [12345] * 6).advance(steps)

    published = {
        35: [1040577685, 3747037609, 277208355, 1712706441, 627445683, 2408037141],
        2**127: [3692455944, 1366884236, 2968912127, 335948734, 4161675175, 475798818],
        2**128: [1015873554, 1310354410, 2249465273, 994084013, 2912484720, 3876682925],
    }
    assert {steps: after(steps).state["state"]["words"] for steps in published} == published
    word = after(35).random_raw(device=device)
    assert word / (2**32 - 208) == pytest.approx(0.07941673614985, abs=1e-14)


@pytest.mark.parametrize("kind", KINDS)
def test_the_words_are_the_serial_generators_however_the_work_is_cut(kind, device):
    stream = kind(1)
    assert isinstance(stream, BitGenerator)
    sizes = [1, 3, 4, 0, 1025, 140_001 if device.type == "cpu" else 34_001]
    expected, start = serial(stream, sum(sizes) + 20), 0
    for size in sizes:
        drawn = stream.random_raw(size, device=device).numpy()
        np.testing.assert_array_equal(drawn, expected[start : start + size])
        start += size + -size % 4


@pytest.mark.parametrize("kind", KINDS)
def test_threads_change_nothing(kind):
    def drawn(threads):
        fn.plan_cache.clear()
        with mock.patch("ferrum_numba.backends.cpu.pool.thread_count", return_value=threads):
            return kind(2).random_raw(2_000_003, device="cpu").numpy()

    words = drawn(1)
    np.testing.assert_array_equal(drawn(3), words)
    ahead = kind(2).advance(1_999_996 // (4 if kind is Philox else 1))
    np.testing.assert_array_equal(words[-7:], serial(ahead, 7))


@pytest.mark.parametrize("counter", [2**32 - 3, 2**64 - 3, 2**128 - 3])
def test_the_counter_carries(counter, device):
    stream = Philox(5, counter)
    expected = serial(stream, 400)
    np.testing.assert_array_equal(stream.random_raw(400, device=device).numpy(), expected)


@pytest.mark.parametrize("counter", [2**32 - 5000, 2**64 - 5000])
def test_the_counter_carries_among_threads_that_take_several_blocks(counter, gpu):
    size = gpu.limits.sm_count * 2**15 + 7
    ours, theirs = (Philox(5, counter).random_raw(size, device=each) for each in (gpu, "cpu"))
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


@pytest.mark.parametrize("kind", KINDS)
def test_skips_add_up(kind):
    far, farther = 3**90, 7**61
    assert kind(3).advance(far).advance(farther).state == kind(3).advance(far + farther).state
    assert kind(3).advance(far).state != kind(3).advance(far + 1).state
    assert kind(3).advance(0).state == kind(3).state


def test_xorwow_has_its_period():
    assert XORWOW(4).advance(2**192 - 2**32).state == XORWOW(4).state


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_goes_on_from_the_same_place(kind):
    stream = kind(6).advance(11)
    stream.spawn(2)
    twins = stream, pickle.loads(pickle.dumps(stream)), copy.deepcopy(stream)
    assert len({tuple(twin.random_raw(8, device="cpu").tolist()) for twin in twins}) == 1
    assert len({repr(twin.spawn(1)[0].state) for twin in twins}) == 1


def test_seeds_give_the_states_that_they_always_have():
    words = np.random.SeedSequence(42).generate_state(6).tolist()
    assert Philox(42).state == {
        "bit_generator": "Philox",
        "state": {"key": words[0] + (words[1] << 32), "counter": 0},
    }
    assert XORWOW(42).state["state"] == {"words": words}
    assert MRG32k3a(42).state["state"] == {"words": [word + 1 for word in words]}


def test_a_pickle_names_only_public_places():
    stored = pickle.dumps(fn.random.Generator(XORWOW(1), device="cpu"), protocol=0)
    assert b"ferrum_numba.random\nXORWOW" in stored
    assert b"ferrum_numba.random." not in stored
    assert b"backends" not in stored


@pytest.mark.parametrize("kind", KINDS)
def test_children_differ_from_each_other_and_their_parent(kind):
    parent = kind(7)
    family = [parent, *parent.spawn(3), *parent.spawn(2)]
    words = np.array([each.random_raw(4000, device="cpu").numpy() for each in family])
    assert np.abs(np.corrcoef(words) - np.eye(6)).max() < 0.07


def test_threads_that_share_a_stream_never_get_the_same_words():
    stream = Philox(8)
    expected = serial(stream, 1600).reshape(200, 8)
    with ThreadPoolExecutor(8) as pool:
        drawn = pool.map(lambda _: stream.random_raw(8, device="cpu").tolist(), range(200))
        assert sorted(drawn) == sorted(expected.tolist())


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda: Philox(1, key=2), ValueError, "both"),
        (lambda: Philox(key=2**64), ValueError, "key must be in range"),
        (lambda: Philox(1, counter=-1), ValueError, "counter must be in range"),
        (lambda: Philox(-1), ValueError, "negative"),
        (lambda: Philox(1.5), TypeError, "int"),
        (lambda: XORWOW(1).advance(-1), ValueError, "delta"),
        (lambda: at(XORWOW, [0] * 5 + [1]), ValueError, "zero"),
        (lambda: at(MRG32k3a, [1, 1, 1, 0, 0, 0]), ValueError, "zero"),
        (lambda: at(MRG32k3a, [LOW] * 6), ValueError, "below"),
        (lambda: at(MRG32k3a, [1] * 5), ValueError, "6 words"),
        (lambda: setattr(Philox(), "state", XORWOW().state), ValueError, "XORWOW"),
    ],
)
def test_mistakes(call, exception, message):
    with pytest.raises(exception, match=message):
        call()


def test_philox_in_a_users_kernel(gpu):
    philox, uniform, normal = fn.cuda.philox, fn.cuda.philox_uniform, fn.cuda.philox_normal

    def body(x):
        i = cuda.threadIdx.x
        words, fractions, normals = philox(2**40 + 9, (i, 3)), uniform(9, i), normal(9, i)
        for j in range(4):
            x[4 * i + j], x[128 + 4 * i + j], x[256 + 4 * i + j] = (
                words[j],
                fractions[j],
                normals[j],
            )

    words, fractions, normals = small_kernels.run(gpu, body, np.zeros((3, 128)))
    np.testing.assert_array_equal(words, serial(Philox(counter=3 << 64, key=2**40 + 9), 128))
    first, second = (fn.random.default_rng(Philox(key=9), device="cpu") for _ in range(2))
    np.testing.assert_array_equal(fractions, first.random(128, np.float32))
    np.testing.assert_allclose(normals, second.standard_normal(128, np.float32), rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_more_words_than_32_bits_can_count(kind, gpu, whole_card):
    size = 2**32 + 4096
    expected = serial(kind(9).advance((size - 64) // (4 if kind is Philox else 1)), 64)
    np.testing.assert_array_equal(kind(9).random_raw(size, device=gpu)[-64:].numpy(), expected)
