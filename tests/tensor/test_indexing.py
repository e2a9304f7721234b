"""Indexing by arrays, assignment and scatter-add agree with NumPy."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.tensor.indexing import cpu, cuda
from tests.backends.test_libraries import Cupy, Numba, Torch, overwrite
from tests.comparing import noise
from tests.interpreter.faults import Trap
from tests.operations.layouts import LAYOUTS, Placed, any_layout
from tests.tensor.checking import assert_same, cases, check, counting

CPU = fn.devices()[-1]
X = counting(4, 5, 6)
ROWS, COLUMNS = np.array([[3], [-4], [3]]), np.array([5, 0])
MASK = noise((4, 5), bool)
KEYS = {
    "rows": [2, -1, 2],
    "between slices": np.s_[1:, COLUMNS - 1, ::2],
    "neighbours": np.s_[:, ROWS, COLUMNS],
    "apart": np.s_[ROWS, :, COLUMNS],
    "an integer counts": np.s_[1, :, COLUMNS],
    "an empty ellipsis parts": np.s_[:, ROWS, ..., COLUMNS],
    "new axes": np.s_[None, ROWS, None, 1],
    "0-d": np.array(2),
    "nothing": [],
    "mask": MASK,
    "mask of a later axis": np.s_[:, MASK[0]],
    "mask and integers": np.s_[MASK, np.array([1])],
    "no element": np.zeros((4, 5), bool),
    "true": np.s_[1, True],
    "false": np.False_,
    "narrow": np.array([3, 0], np.uint8),
}


def moved(key, device):
    """With its arrays on the device."""
    items = key if isinstance(key, tuple) else (key,)
    return tuple(fn.asarray(i, device=device) if isinstance(i, np.ndarray) else i for i in items)


def check_key(x, key, device, layout, values_shape=None):
    """Reading, assigning and adding, with nothing written around the array."""
    placed = Placed(x, device, layout)
    tensor, expected = fn.asarray(placed.array, device=device), placed.values.copy()
    assert_same(tensor[moved(key, device)], expected[key], device)
    shape = expected[key].shape if values_shape is None else values_shape
    values = -counting(*shape, dtype=x.dtype)
    tensor[moved(key, device)] = fn.asarray(values, device=device)
    expected[key] = values
    np.testing.assert_array_equal(placed.read(), expected)
    fn.scatter_add(tensor, key, values)
    positions = np.arange(x.size).reshape(x.shape)[key]
    np.add.at(expected.reshape(-1), positions, np.broadcast_to(values, positions.shape))
    np.testing.assert_array_equal(placed.read(), expected)
    placed.assert_surroundings_unchanged()


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_keys_on_the_cpu(key):
    for layout in LAYOUTS.values():
        check_key(X, key, CPU, layout)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=() if name in ("rows", "apart", "mask") else pytest.mark.exhaustive
        )
        for name in KEYS
    ],
)
def test_keys_on_a_gpu(name, gpu):
    check_key(X, KEYS[name], gpu, LAYOUTS["contiguous"])


@st.composite
def keys(draw, shape):
    common = draw(arrays.array_shapes(min_dims=0, max_dims=2, max_side=3))
    key, axis = [], 0
    while axis < len(shape) and draw(st.integers(0, 5)):
        size = shape[axis]
        kind = draw(st.sampled_from(["array", "array", "slice", "integer", "new", "mask", "..."]))
        if kind == "mask" and not any(isinstance(item, np.ndarray) for item in key):
            key.append(draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            common, axis = (1,), axis + key[-1].ndim
        elif kind == "array":
            own = [draw(st.sampled_from([n, 1])) for n in common]
            key.append(draw(arrays.arrays("i8", own, elements=st.integers(-size, size - 1))))
            axis += 1
        elif kind == "..." and not any(item is ... for item in key):
            return (*key, ..., draw(arrays.arrays("i8", (), elements=st.integers(-1, 0))))
        elif kind == "new":
            key.append(None)
        else:
            key.append(draw(st.slices(size) if kind == "slice" else st.integers(-size, size - 1)))
            axis += 1
    return tuple(key)


def check_a_drawn_key(data, device, dtypes):
    shape = data.draw(arrays.array_shapes(max_dims=3, max_side=4))
    x, key = counting(*shape, dtype=data.draw(st.sampled_from(dtypes))), data.draw(keys(shape))
    picked = x[key].shape
    values_shape = picked[data.draw(st.integers(0, len(picked))) :]
    check_key(x, key, device, data.draw(any_layout(x.ndim, writable=True)), values_shape)


@settings(max_examples=200)
@given(st.data())
def test_drawn_keys(data):
    check_a_drawn_key(data, CPU, ["float32"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "int8", "int64", "complex128"])
@settings(max_examples=12)
@given(data=st.data())
def test_more_drawn_keys(data, dtype, device):
    check_a_drawn_key(data, device, [dtype])


@pytest.mark.parametrize(("size", "count"), [(50, 3000), (100_000, 3000)], ids=["direct", "hashed"])
def test_the_last_of_many_writes_stays(device, size, count):
    index = np.random.default_rng(0).choice(size, 40)[noise(count, "u1") % 40]
    x, expected = fn.zeros(size, "f4", device=device), np.zeros(size, "f4")
    x[fn.asarray(index, device=device)] = expected[index] = counting(count)
    assert_same(x, expected)


def test_a_few_writes_need_little_scratch(gpu):
    x, index = fn.empty(10**7, "i1", device=gpu), fn.asarray([5, 7, 5], device=gpu)
    assert fn.explain(x.__setitem__, index, x[:3].copy()).scratch_bytes <= 128


def test_threads_share_only_what_cannot_collide(monkeypatch):
    monkeypatch.setattr(pool, "thread_count", lambda: 3)
    monkeypatch.setattr(cpu, "_WORDS_PER_THREAD", 16)
    check_key(counting(7, 1001), noise(50, "u1").astype("i8") % 7, CPU, LAYOUTS["gaps"])
    check_key(counting(11), noise(999, "u1").astype("i8") % 11, CPU, LAYOUTS["gaps"], ())


@pytest.mark.parametrize("far", [False, True])
def test_the_cpu_s_gather_finds_a_bad_index_on_any_thread(far, monkeypatch):
    monkeypatch.setattr(pool, "thread_count", lambda: 3)
    monkeypatch.setattr(cpu, "_WORDS_PER_THREAD", 16)
    monkeypatch.setattr(cpu, "_CACHED_BYTES", 0 if far else 1 << 30)
    x, index = noise(50, "f8" if far else "f4"), np.arange(-50, 50)  # a plan for each
    np.testing.assert_array_equal(fn.take(x, index), x[index])
    for place, bad in (0, -51), (99, 50):
        with pytest.raises(IndexError, match=str(bad)):
            fn.take(x, np.where(np.arange(100) == place, bad, index))


@pytest.mark.parametrize("width", [3, 7, 9])
@pytest.mark.parametrize("picked", [[4, -1], [0, 3, 3, -5, 1, 2, 4]])
def test_short_rows_with_more_threads_than_rows(width, picked, monkeypatch):
    monkeypatch.setattr(pool, "thread_count", lambda: 5)
    monkeypatch.setattr(cpu, "_WORDS_PER_THREAD", 1)
    check_key(counting(5, width), np.array(picked), CPU, LAYOUTS["contiguous"])


def test_long_rows_on_the_cpu():
    check_key(counting(7, 101), np.array([6, -7, 3]), CPU, LAYOUTS["contiguous"])


def assigned(x, key, values):
    x[key] = values
    return x


@cases(
    lambda xp, x: assigned(x, np.s_[1:], x[:-1]),
    lambda xp, x: assigned(x, ..., x[::-1]),
    lambda xp, x: assigned(x, [1, 2, 3], x[:3]),
    lambda xp, x: assigned(x, x > 9, -1.5),
    lambda xp, x: assigned(x, x[:, 0] > 9, 0),
    lambda xp, x: assigned(x, x > 9, x[0, 0]),
    lambda xp, x: assigned(x, 0, [6, 5, 4, 3, 2, 1]),
    lambda xp, x: assigned(x, 0, x[None, 2:3]),
    lambda xp, x: assigned(x, [0, 3], np.arange(6)),
    lambda xp, x: assigned(x, [0, 0], 7),
    lambda xp, x: assigned(x, [0, 0], x[[0, 0]] + 1),
    lambda xp, x: assigned(x, [x.argmin(), 1], 0),
    lambda xp, x: assigned(x, 0, 1j),
    lambda xp, x: assigned(x, 0, x),
    lambda xp, x: assigned(x, [0, 1], x[:3]),
    lambda xp, x: assigned(x, [0, 4], 0),
)
def test_assignment(expression, device):
    check(expression, device, counting(4, 6))


def test_an_element_is_a_value_and_not_a_view(device):
    def program(xp, x):
        x[0], x[1] = x[1], x[0]
        total = x[2]
        total += x[3]
        x[3] *= 2
        view = x[0, ...]
        view += 10
        return total

    check(program, device, counting(4))
    with pytest.raises(ValueError, match="read-only"):
        fn.negative(1.0, out=fn.ones(2, device=device)[0])


@cases(
    lambda xp, i: assigned(i, i, i[::-1]),
    lambda xp, i: assigned(i, 0, 2.9),
    lambda xp, i: assigned(i, 0, 2**63),
    lambda xp, i: assigned(i, 0, np.nan),
    lambda xp, i: assigned(i, np.s_[:1], [2**62 + 1]),
)
def test_assignment_to_integers(expression):
    check(expression, CPU, np.array([2, 0, 1, 3]))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (4, "index 4 is out of bounds for axis 0 with size 4"),
        (np.s_[:, np.array([0, -6])], "index -6 is out of bounds for axis 1 with size 5"),
        (np.s_[None, 0, ..., np.array([2**40])], "index 1099511627776 .* axis 2 with size 6"),
        (np.s_[0, 0, 0, 0], "too many indices"),
        (np.s_[MASK, 0, 0], "too many indices"),
        (np.s_[..., ...], "only one ellipsis"),
        (np.s_[:, MASK], r"boolean index of shape \(4, 5\)"),
        (np.s_[[0, 1], [0, 1, 2]], "do not broadcast"),
        (1.0, "got 1.0"),
        ("a", "got 'a'"),
        (np.zeros(2), "got an array of float64"),
    ],
)
def test_a_bad_key_raises_and_nothing_is_written(key, message, device):
    x = fn.array(X, device=device)
    with pytest.raises(IndexError):
        X[key]
    for attempt in (x.__getitem__, lambda k: x.__setitem__(k, 0), lambda k: fn.add.at(x, k, 1)):
        with pytest.raises(IndexError, match=message):
            attempt(moved(key, device))
    assert_same(x, X)


def test_a_huge_unsigned_index_is_not_negative():
    with pytest.raises(IndexError, match="index 18446744073709551615"):
        fn.take(X, np.array([2**64 - 1], np.uint64))


def test_an_index_on_another_device_raises(gpu):
    with pytest.raises(ValueError, match="is on cuda:0 but the array is on cpu"):
        fn.asarray(X, device=CPU)[fn.asarray([0], device=gpu)]


def test_indexing_in_a_graph(gpu):
    def step(x, index):
        x[index] = x[index][::-1]
        x[x > 5] = 0
        return x.copy()

    x, index = counting(8), np.array([1, 6, 1, 4])
    graph = fn.capture(step, *moved((x, index), gpu))
    for index in np.array([[0, 7, 7, 2], [3, 3, 3, -1]]):
        assert_same(graph(*moved((x, index), gpu)), step(x.copy(), index))


def test_a_bad_index_in_a_graph_stops_the_kernel(gpu, interpreted):
    x, index = moved((counting(8), np.array([1, 8])), gpu)
    graph = fn.capture(lambda x, index: x[index], x, index)
    with pytest.raises(Trap, match="__assertfail"):
        graph(x, index).numpy()


@pytest.mark.parametrize("dtype", ["complex64", "float16", "int8", "bool"])
def test_scatter_add(dtype, device):
    """4096 ones would stop at 2048 in float16."""
    index, values = np.arange(8192) % 2, np.full(8192, 1 + 2j if dtype == "complex64" else 1, dtype)
    x = fn.zeros(3, dtype, device=device)
    np.add.at(x, index, values)
    assert_same(x, (np.array([4096, 4096, 0]) * values[0].item()).astype(dtype))


@pytest.mark.parametrize("width", [2, 8])
def test_rows_are_added_in_vectors(width, gpu):
    index, values, expected = np.arange(100) % 7, counting(100, width), counting(70, width)
    x = fn.asarray(expected, device=gpu)
    fn.scatter_add(x, *moved((index, values), gpu))
    np.add.at(expected, index, values)
    assert_same(x, expected)


@pytest.mark.parametrize(
    "dtype", ["f4", *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("i8", "c16"))]
)
@pytest.mark.parametrize("layout", ["gaps", "reversed"])
def test_many_terms_are_summed_in_shared_memory(dtype, layout, gpu):
    count = 7 * 1024 * gpu.limits.sm_count + 5
    index, values = np.arange(count) % 7 - 3, (np.arange(count) % 5).astype(dtype)
    placed = Placed(counting(9, dtype=dtype), gpu, LAYOUTS[layout])
    arguments, expected = (placed.array, *moved((index, values), gpu)), placed.values.copy()
    assert "shared" in fn.explain(fn.scatter_add, *arguments).algorithm
    fn.scatter_add(*arguments)
    np.add.at(expected, index, values)
    np.testing.assert_array_equal(placed.read(), expected)
    placed.assert_surroundings_unchanged()


@pytest.mark.parametrize("where", [0, 1500, 2999])
def test_one_bad_index_among_many_is_found_on_any_stream(where, gpu):
    positions = np.arange(3000) % 8
    x, good, out = moved((counting(8), positions.copy(), counting(3000)), gpu)
    positions[where] = -9
    with fn.cuda.Stream(gpu):
        bad = fn.asarray(positions, device=gpu)
        for target in None, out:
            with pytest.raises(IndexError, match="index -9 is out of bounds for axis 0"):
                fn.take(x, bad, out=target)
        assert_same(out, counting(3000))
        assert_same(x[good], counting(8)[np.arange(3000) % 8])


def test_many_indices_are_checked_as_they_are_gathered(gpu, monkeypatch):
    monkeypatch.setattr(cuda, "_MOST_CHECKED_AHEAD", 0)
    x, good, bad = moved((counting(9), np.arange(1111) % 9, np.arange(1111) - 1101), gpu)
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        x[bad]
    assert_same(x[good], counting(9)[np.arange(1111) % 9])


def test_scatter_add_refuses_a_list():
    with pytest.raises(TypeError, match="x must be an array"):
        fn.scatter_add([0.0], [0], 0.5)


@pytest.mark.gpu
def test_take_inside_pytorch_s_capture():
    torch = pytest.importorskip("torch")
    x, index = torch.arange(8.0, device="cuda"), torch.tensor([1, 2], device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        taken = fn.take(x, index)
    index += 4
    graph.replay()
    assert taken.tolist() == [5, 6]


@pytest.mark.gpu
@pytest.mark.usefixtures("whole_card")
def test_past_32_bits(gpu):
    size = 2**32 + 10
    x, far = fn.zeros(size, "u1", device=gpu), [size - 1, 2**32, 2**31, size - 1]
    x[far] = [1, 2, 3, 4]
    assert x[far].tolist() == [4, 2, 3, 4]
    both = fn.take(x[None], [0, 0], axis=0)[:, 1:]  # two rows, of more than 2**32 words together
    assert both[:, -1].tolist() == [4, 4]
    assert fn.take(x[None, 1:], [0], axis=0)[0, -10:].tolist() == [2, *[0] * 8, 4]


@pytest.mark.gpu
@pytest.mark.parametrize("library", [Torch, Cupy, Numba])
def test_checks_and_counts_follow_the_callers_stream(gpu, library):
    arrays = library()
    with arrays.new_stream() as stream:
        x, bulk = arrays.upload(counting(8)), arrays.upload(np.zeros(2**26, "f4"))
        index, good, bad = (arrays.upload(np.array([0, last])) for last in (0, 0, 8))
        for source in good, bad, good, bad:  # the first two compile
            for _ in range(20):
                fn.negative(bulk, out=bulk)
            overwrite(gpu, index, source, stream)
            with pytest.raises(IndexError) if source is bad else contextlib.nullcontext():
                fn.take(x, index)
            overwrite(gpu, index, bad, stream)
            assert fn.flatnonzero(index).shape == (1,)
