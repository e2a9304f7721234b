"""Making Tensors and getting their values back."""

import copy
import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn

GRID = np.arange(24.0).reshape(4, 6)
DTYPES = [bool, "i1", "u2", "i8", "f2", "f4", "c16", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
HOST_DATA = {
    "plain": GRID,
    "transposed": GRID.T,
    "reversed": GRID[::-1, ::-2],
    "broadcast": np.broadcast_to(GRID[0], (3, 6)),
    "misaligned": np.frombuffer(b"\0" + GRID.tobytes(), GRID.dtype, offset=1),
    "empty": GRID[:0],
    "0-d": np.array(2.5),
    "list": [[1, 2], [3, 4]],
    "scalar": 1j,
    "numpy scalar": np.float32(3),
}


@pytest.mark.parametrize("data", HOST_DATA.values(), ids=HOST_DATA)
def test_round_trip(device, data):
    tensor, wanted = fn.asarray(data, device=device), np.asarray(data)
    assert tensor.device is device
    for name in ("shape", "dtype", "ndim", "size", "nbytes"):
        assert getattr(tensor, name) == getattr(wanted, name)
    np.testing.assert_array_equal(tensor.numpy(), wanted, strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_dtypes(device, dtype):
    tensor = fn.asarray(GRID, dtype=np.dtype(dtype).name, device=device)
    for same in (tensor, pickle.loads(pickle.dumps(tensor))):
        assert same.device is device
        np.testing.assert_array_equal(same.numpy(), GRID.astype(dtype), strict=True)


def test_swapped_bytes_become_native(device):
    tensor = fn.asarray(GRID.astype(">f8"), device=device)
    np.testing.assert_array_equal(tensor.numpy(), GRID, strict=True)


def test_host_memory_is_shared_unless_a_copy_is_asked_for():
    data = GRID.copy()
    shared, copied = (fn.asarray(data[::-1], device="cpu", copy=flag) for flag in (False, True))
    duplicate = copy.deepcopy(shared)
    data += 1
    np.testing.assert_array_equal(shared.numpy(), data[::-1])
    np.testing.assert_array_equal([copied.numpy(), duplicate.numpy()], [GRID[::-1]] * 2)


def test_a_tensor_stays_where_it_is(device):
    tensor = fn.asarray(GRID, device=device)
    assert fn.asarray(tensor) is tensor
    assert fn.asarray(tensor, copy=True).device is device


def test_moving_between_all_devices():
    tensor = GRID
    for device in fn.devices():
        tensor = fn.asarray(tensor, device=device)
        assert tensor.device is device
    np.testing.assert_array_equal(tensor.numpy(), GRID)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([1.0], {}),
        (np.float64(1), {}),
        (GRID.astype(">f8"), {}),
        (GRID, {"dtype": "f4"}),
        (GRID, {"device": "cuda"}),
    ],
)
def test_copy_false_refuses_to_copy(data, options):
    with pytest.raises(ValueError, match="copy=False"):
        fn.asarray(data, **{"device": "cpu", **options}, copy=False)


def test_gpu_data_takes_no_detour_through_the_host(gpu):
    tensor = fn.asarray(GRID, device=gpu)
    with pytest.raises(TypeError, match=r"copy it to the host with \.numpy\(\)"):
        np.asarray(tensor)
    assert fn.explain(fn.asarray, tensor, dtype="f4").backend == "cuda"


def test_views_keep_memory_alive_and_no_longer():
    data = GRID.copy()
    alive = weakref.ref(data)
    view = np.asarray(fn.asarray(data, device="cpu"))
    del data
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


def test_read_only_memory_stays_read_only():
    tensor = fn.asarray(np.frombuffer(bytes(32), np.complex64), device="cpu")
    for view in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)):
        assert not view.flags.writeable
    with pytest.raises(ValueError, match="out is read-only"):
        fn.fft.fft(np.ones(4, np.complex64), out=tensor)


@pytest.mark.parametrize(
    "shape", [3, np.int64(3), (2, 0, 3), [2, 3], np.array([2, 3]), ()], ids=repr
)
def test_empty(device, shape):
    tensor, wanted = fn.empty(shape, device=device), np.empty(shape)
    assert (tensor.shape, tensor.dtype, tensor.device) == (wanted.shape, wanted.dtype, device)
    assert tensor.numpy().shape == wanted.shape


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "match"),
    [
        ((2, -1), "f4", ValueError, "negative size"),
        (2.5, "f4", TypeError, "integer"),
        (2, object, TypeError, "dtype must be a boolean or numeric dtype, got object"),
        (2**50, "f4", MemoryError, "needs 4,503,599,627,370,496 bytes"),
    ],
)
def test_bad_empty(device, shape, dtype, error, match):
    with pytest.raises(error, match=match):
        fn.empty(shape, dtype=dtype, device=device)


def test_python_protocols(device):
    pair, zero = fn.asarray([1.0, 2.0], device=device), fn.asarray(0, device=device)
    assert repr(pair) == f"Tensor([1., 2.], dtype=float64, device='{device}')"
    assert len(pair) == 2
    assert not zero
    with pytest.raises(TypeError, match="0-d"):
        len(zero)
    with pytest.raises(ValueError, match=r"without \.any\(\) or \.all\(\)"):
        bool(pair)
