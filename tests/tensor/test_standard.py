"""The array API standard, as array-api-strict states it."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ferrum_numba as fn
from tests.tensor.checking import assert_same, counting

strict = pytest.importorskip("array_api_strict")

CPU = fn.devices()[-1]
DTYPES = list(fn.__array_namespace_info__().dtypes())


@pytest.fixture(autouse=True)
def _our_version():
    with strict.ArrayAPIStrictFlags(api_version=fn.__array_api_version__):
        yield


def names_in(module):
    own = [name for name in module.__all__ if "strict" not in name.lower() and name != "Device"]
    return sorted(set(own) - {"__version__", "ModuleType"})


def assert_takes_the_same_calls(ours, theirs):
    """Ours may take more: an argument by position that need only be taken by name."""
    parameters = list(inspect.signature(theirs).parameters.values())
    signature = inspect.signature(ours)
    by_position = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    by_name = {p.name: p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
    signature.bind(*by_position, **by_name)
    only = [p.name for p in parameters if p.kind == p.POSITIONAL_ONLY]
    signature.bind(*only, **{name: name for name in by_position[len(only) :]}, **by_name)
    for wanted in parameters:
        found = signature.parameters.get(wanted.name)
        if found and isinstance(wanted.default, int | float | str) and found.default is not None:
            assert found.default == wanted.default, wanted.name


@pytest.mark.parametrize("name", names_in(strict))
def test_every_name(name):
    ours, theirs = getattr(fn, name), getattr(strict, name)
    if inspect.isfunction(theirs):
        assert_takes_the_same_calls(ours, theirs)
    elif isinstance(theirs, float | None):
        np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("name", names_in(strict.fft))
def test_every_name_of_the_fft_extension(name):
    assert_takes_the_same_calls(getattr(fn.fft, name), getattr(strict.fft, name))


@pytest.mark.parametrize("name", names_in(strict.linalg))
def test_every_name_of_the_linalg_extension(name):
    assert_takes_the_same_calls(getattr(fn.linalg, name), getattr(strict.linalg, name))


LINALG_CALLS = {
    "cholesky": lambda linalg, x: linalg.cholesky(x, upper=True),
    "cross": lambda linalg, x: linalg.cross(x, x[::-1, ...], axis=-2),
    "det": lambda linalg, x: linalg.det(x),
    "diagonal": lambda linalg, x: linalg.diagonal(x, offset=1),
    "eigh": lambda linalg, x: abs(linalg.eigh(x).eigenvectors),
    "eigvalsh": lambda linalg, x: linalg.eigvalsh(x),
    "inv": lambda linalg, x: linalg.inv(x),
    "matmul": lambda linalg, x: linalg.matmul(x, x),
    "matrix_norm": lambda linalg, x: linalg.matrix_norm(x, keepdims=True, ord="nuc"),
    "matrix_power": lambda linalg, x: linalg.matrix_power(x, -2),
    "matrix_rank": lambda linalg, x: linalg.matrix_rank(x, rtol=0.5),
    "matrix_transpose": lambda linalg, x: linalg.matrix_transpose(x[:, :2, :]),
    "outer": lambda linalg, x: linalg.outer(x[0, 0, :], x[1, 1, :2]),
    "pinv": lambda linalg, x: linalg.pinv(x, rtol=0.5),
    "qr": lambda linalg, x: linalg.qr(x, mode="complete").R,
    "slogdet": lambda linalg, x: linalg.slogdet(x).logabsdet,
    "solve": lambda linalg, x: linalg.solve(x, x[0, 0, :]),
    "svd": lambda linalg, x: abs(linalg.svd(x, full_matrices=False).Vh),
    "svdvals": lambda linalg, x: linalg.svdvals(x),
    "tensordot": lambda linalg, x: linalg.tensordot(x, x[0, ...], axes=1),
    "trace": lambda linalg, x: linalg.trace(x, offset=-1),
    "vecdot": lambda linalg, x: linalg.vecdot(x, x, axis=-2),
    "vector_norm": lambda linalg, x: linalg.vector_norm(x, axis=(0, 2), keepdims=True),
}


@pytest.mark.parametrize("name", names_in(strict.linalg))
def test_results_of_the_linalg_extension(name):
    """NumPy's own functions must reach ours too, or they would not return a Tensor."""
    factor = np.random.default_rng(0).standard_normal((2, 3, 3))
    x, call = factor @ factor.mT + np.eye(3), LINALG_CALLS[name]
    expected = np.from_dlpack(call(strict.linalg, strict.asarray(x)))
    for linalg in (fn.linalg, np.linalg):
        found = call(linalg, fn.asarray(x, device=CPU))
        assert isinstance(found, fn.Tensor)
        np.testing.assert_allclose(found.numpy(), expected, 1e-13, 1e-13, strict=True)


def test_frequencies_take_a_dtype(device):
    expected = np.fft.rfftfreq(6, 0.5).astype("f4")
    assert_same(fn.fft.rfftfreq(6, d=0.5, dtype=fn.float32, device=device), expected, device)
    with pytest.raises(ValueError, match="dtype must be a real floating dtype, got int8"):
        fn.fft.fftfreq(6, dtype=fn.int8)


def test_every_attribute_of_an_array():
    theirs = vars(type(strict.asarray(0)))
    public = {name for name in theirs if name.endswith("__") or not name.startswith("_")}
    assert public - set(dir(fn.Tensor)) <= {
        "__buffer__", "__release_buffer__", "__dict__", "__firstlineno__", "__static_attributes__"
    }  # fmt: skip


def test_the_namespace_and_its_inspection():
    x, info = fn.asarray(0, device=CPU), fn.__array_namespace_info__()
    theirs = strict.__array_namespace_info__()
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2022.12") is fn
    with pytest.raises(ValueError, match="api_version must be one of"):
        x.__array_namespace__(api_version="1999.12")
    assert info.capabilities().keys() == theirs.capabilities().keys()
    assert (info.devices(), info.default_device()) == (fn.devices(), fn.default_device())
    assert info.default_dtypes().keys() == theirs.default_dtypes().keys()
    assert info.default_dtypes(device=CPU)["real floating"] == fn.asarray(0.0, device=CPU).dtype
    for kind in (None, "bool", "integral", ("real floating", "unsigned integer")):
        assert info.dtypes(kind=kind) == {n: getattr(fn, n) for n in theirs.dtypes(kind=kind)}


@pytest.mark.parametrize("name", DTYPES)
def test_data_type_functions(name):
    ours, theirs = getattr(fn, name), getattr(strict, name)
    for kind in ("bool", "signed integer", "integral", "real floating", ("numeric", "bool")):
        assert fn.isdtype(ours, kind) == strict.isdtype(theirs, kind)
    for other in DTYPES:
        try:
            common = strict.result_type(theirs, getattr(strict, other))
        except TypeError:  # the standard leaves it open
            continue
        assert getattr(strict, fn.result_type(ours, other).name) == common
        assert fn.can_cast(ours, other) == strict.can_cast(theirs, getattr(strict, other))
    if name != "bool":
        query = "iinfo" if "int" in name else "finfo"
        limits = getattr(fn, query)(fn.empty(0, ours, device=CPU))
        for field, value in vars(getattr(strict, query)(theirs)).items():
            if field != "dtype":
                assert (getattr(limits, field), type(getattr(limits, field))) == (
                    value,
                    type(value),
                )


def test_beyond_the_standard_s_dtypes():
    assert fn.result_type(fn.float16, fn.bfloat16) == fn.float32
    assert fn.result_type(fn.bfloat16, 1.0, 2) == fn.bfloat16
    assert fn.result_type(fn.float32, 1j) == fn.complex64
    assert fn.isdtype(fn.bfloat16, "real floating")
    assert fn.finfo(fn.bfloat16).eps == 2**-7
    assert not fn.can_cast(fn.bfloat16, fn.float16)
    assert fn.iscomplexobj(1j)
    assert fn.isrealobj([1])
    assert (fn.shape([[1, 2]]), fn.ndim(1), fn.size([[1, 2]], 1)) == ((1, 2), 0, 2)


@pytest.mark.parametrize(
    "name",
    [
        *("bool_", "complexfloating", "dtype", "floating", "integer", "intp", "isscalar"),
        *("issubdtype", "e", "inf", "nan", "newaxis", "pi", "bool", "complex128", "float64"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    ],
)
def test_names_that_are_numpy_s_own(name):
    assert getattr(fn, name) is getattr(np, name)


CALLS = [
    lambda xp, x, axis, n: xp.concat([x, x[::-1, ...]], axis=axis),
    lambda xp, x, axis, n: xp.stack([x, x], axis=axis),
    lambda xp, x, axis, n: xp.expand_dims(xp.flip(x, axis=axis), axis=axis),
    lambda xp, x, axis, n: xp.moveaxis(x, axis, 0),
    lambda xp, x, axis, n: xp.reshape(xp.moveaxis(x, 0, axis), (x.size,)),
    lambda xp, x, axis, n: xp.repeat(x, n, axis=axis),
    lambda xp, x, axis, n: xp.roll(x, -n, axis=axis),
    lambda xp, x, axis, n: xp.roll(x, n),
    lambda xp, x, axis, n: xp.tile(x, (n, 2)),
    lambda xp, x, axis, n: xp.diff(x * x, axis=axis, n=n, append=x),
    lambda xp, x, axis, n: xp.take_along_axis(x, xp.argsort(-x, axis=axis), axis=axis),
    lambda xp, x, axis, n: x[x > n],
    lambda xp, x, axis, n: xp.vecdot(x, x, axis=axis - x.ndim if axis >= 0 else axis),
    lambda xp, x, axis, n: xp.full_like(x, n),
]


@settings(max_examples=300)
@given(st.data(), st.sampled_from(CALLS), arrays.array_shapes(max_dims=3, min_side=0, max_side=4))
def test_results(data, call, shape):
    x = counting(*shape)
    axis, n = data.draw(st.integers(-x.ndim, x.ndim - 1)), data.draw(st.integers(0, 3))
    expected = np.from_dlpack(call(strict, strict.asarray(x), axis, n))
    assert_same(call(fn, fn.asarray(x, device=CPU), axis, n), expected)


def test_another_namespace_s_arrays_come_back_in_it():
    x = strict.asarray(counting(2, 3))
    for result, expected in [
        (fn.flip(x, axis=1), strict.flip(x, axis=1)),
        (fn.concat([x, x]), strict.concat([x, x])),
        (fn.take(x, [1], axis=0), x[1:, :]),
    ]:
        assert strict.all(strict.equal(result, expected))
