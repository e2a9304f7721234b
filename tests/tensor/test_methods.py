"""A Tensor's operators, methods and printing, and NumPy's functions on it."""

import copy
import operator

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.tensor import staging
from tests.tensor.checking import assert_same, cases, check, counting

CPU = fn.devices()[-1]
X = counting(3, 4)
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, "lt", "le", "gt", "ge", "eq", "ne"])
def test_binary_operators(name):
    a = counting(2, 3, dtype="int64" if name in BITWISE else "float32")
    b, apply = np.ascontiguousarray(a[::-1]), getattr(operator, f"__{name}__")
    forms = [lambda xp, a, b: [apply(a, b), apply(3, b), apply(a, np.array(b))]]
    if in_place := getattr(operator, f"__i{name}__", None):
        forms.append(lambda xp, a, b: in_place(a, b) is a)
    for form in forms:
        check(form, CPU, a, b, rtol=1e-6)


@cases(
    lambda xp, x: [-x, +x, abs(-x), ~(x > 3), divmod(x, 5)],
    lambda xp, x: [np.float32(2) * x, x * np.array(2, "f4"), x + [1, 2, 3, 4]],  # noqa: RUF005
    lambda xp, x: operator.iadd(x[1:], x[:-1]),
    lambda xp, x: operator.iadd(x[:, :3], x[:, :3].T),
    lambda xp, x: operator.iadd(x, x[0]),
    lambda xp, x: operator.iadd(x[0], x),
    lambda xp, x: operator.iadd(x, 1j),
    lambda xp, x: [x.sum(1), x.max(), x.min(0, keepdims=True), x.argmax(1), x.cumsum(1)],
    lambda xp, x: [x.T, x.mT, x.reshape(2, -1), x.reshape((12,)), x.transpose(1, 0), x.flatten()],
    lambda xp, x: [x.real, x.imag, x.view("int32"), x.view("complex64").imag, x.view("uint8")],
    lambda xp, x: [x.tolist(), x.item(5), x.item(2, 1), x[:1, :1].item(), x.tobytes(), x.itemsize],
    lambda xp, x: [float(x[0, 1]), int(x[0, 1]), complex(x[0, 1]), bool(x[0, 0]), len(x)],
    lambda xp, x: [f"{x[0, 1]:.2f}", round(x[0, 1]), 7 in x, 0 in x, list(x)],
    lambda xp, x: [copy.copy(x), copy.deepcopy(x), x.copy(), x.astype("float64")],
    lambda xp, x: x.fill(3),
    lambda xp, x: float(x),
    lambda xp, x: bool(x),
    lambda xp, x: x.item(),
    lambda xp, x: operator.index(x[0, 0]),
    lambda xp, x: iter(x[0, 0, ...]),
    lambda xp, x: hash(x),
    lambda xp, x: x + "a",
)
def test_as_in_numpy(expression, device):
    check(expression, device, X)


@cases(
    lambda xp, x: [x.prod(0), x.mean(1), x.var(0, ddof=1), x.std(), x.any(), x.all(0), x.argmin()],
    lambda xp, x: [x.cumprod(0), x.clip(2, 5), x.round(-1), x.conj(), x.dot(x[0]), x.trace()],
    lambda xp, x: [x.take([1]), x.repeat(2, 0), x.diagonal(1), x.nonzero(), x[None].squeeze()],
    lambda xp, x: [x.swapaxes(0, 1).ravel(), (-x).argsort(), x[0].searchsorted(x[0])],
    lambda xp, x: x[:, ::-1].sort(),
    lambda xp, x: setattr(x.view("complex64"), "imag", 0),
    lambda xp, x: list(range(x.argmax())),
)
def test_more_methods(expression):
    expression(np, X.copy())
    check(expression, CPU, X, rtol=1e-6)


def test_bfloat16_numbers(device):
    x = fn.ones(3, fn.bfloat16, device=device)
    x[1] = 2.5
    x *= fn.bfloat16(2)
    assert repr(x) == f"Tensor([2., 5., 2.], dtype=bfloat16, device='{device}')"


def test_parts_in_a_fused_function():
    z = X * np.complex64(1 + 3j)
    np.testing.assert_array_equal(fn.fuse(lambda z: fn.imag(z) - fn.real(z))(z), 2 * X)


def test_to_device(gpu):
    x = fn.asarray(X, device=CPU)
    assert x.to_device("cpu") is x
    assert_same(x.to_device(gpu, stream=fn.cuda.Stream(gpu)).to_device(CPU), X, CPU)
    with pytest.raises(ValueError, match="stream must be"):
        x.to_device(gpu, stream=1)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 4), (1001,), (7, 8, 2, 9), (40, 50)], ids=str)
def test_printing(shape, device):
    values = np.asarray(counting(*shape) / 8)
    x = fn.asarray(values, device=device)
    assert str(x) == str(values)
    expected = repr(values).replace("array(", "Tensor(").replace("32)", f"32, device='{device}')")
    assert repr(x).split() == expected.split()


def test_printing_downloads_only_what_is_shown(gpu, monkeypatch):
    huge = fn.broadcast_to(fn.asarray(counting(1000), device=gpu), (10**9, 1000))
    sizes, download = [], staging.download
    monkeypatch.setattr(staging, "download", lambda *a: (sizes.append(a[1].size), download(*a)))
    assert str(huge).endswith("[   1.    2.    3. ...  998.  999. 1000.]]")
    assert sizes == [64]


@cases(
    lambda xp, x: [np.abs(x), np.maximum(x, 3), np.add(x, x, out=x)],
    lambda xp, x: [np.add.reduce(x), np.maximum.reduce(x, 1), np.add.accumulate(x, 1)],
    lambda xp, x: [np.zeros(2, like=x), np.asarray(X, like=x)],
    lambda xp, x: np.multiply.outer(x[0], x[1]),
    lambda xp, x: [np.sum(x, 1), np.max(a=x), np.clip(x, 2, a_max=5), np.where(x > 3, x, 0)],
    lambda xp, x: [np.concatenate([x, x], 1), np.tile(x, reps=2), np.reshape(x, (2, 6))],
    lambda xp, x: [np.zeros_like(x), np.take(x, [1], 1), np.meshgrid(x[0], x[1]), np.real(x)],
    lambda xp, x: [np.shape(x), np.ndim(x), np.size(x), np.iscomplexobj(x), np.allclose(x, x)],
    lambda xp, x: [np.fft.fftshift(x, 1), np.ravel(x, order="C")],
)
def test_numpy_s_functions_reach_ours(expression, device):
    expression(np, X.copy())
    check(expression, device, X)


def test_with_a_numpy_array_the_result_is_a_tensor():
    x, total = fn.asarray(X, device=CPU), X.copy()
    assert_same([X + x, np.concatenate([X, x])], [2 * X, np.concatenate([X, X])])
    total += x
    np.testing.assert_array_equal(total, 2 * X, strict=True)


@cases(
    lambda x: np.asarray(x),
    lambda x: np.array([x, x]),
    lambda x: np.kron(x, x),
    lambda x: np.spacing(x),
    lambda x: np.sum(x, where=X > 3),
    lambda x: np.add(x, 1, dtype="f8"),
    lambda x: np.reshape(x, -1, order="F"),
    lambda x: np.subtract.reduce(x),
    lambda x: X[0][x[0, :2].astype(int)],
)
def test_what_we_lack_runs_in_numpy_but_never_leaves_the_gpu_unasked(expression, gpu):
    np.testing.assert_array_equal(expression(fn.asarray(X, device=CPU)), expression(X), strict=True)
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        expression(fn.asarray(X, device=gpu))
