"""Running one expression on NumPy's arrays and on Tensors."""

import numpy as np
import pytest

import ferrum_numba as fn


def counting(*shape, dtype="float32"):
    """Every element differs, so one from the wrong place shows."""
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def assert_same(result, expected, device=None, rtol=0):
    """Tensors, in any nest of tuples and lists, have the shapes, dtypes and values expected."""
    if isinstance(expected, tuple | list):
        assert len(result) == len(expected)
        for pair in zip(result, expected, strict=True):
            assert_same(*pair, device, rtol)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(result, fn.Tensor)
        assert device in (None, result.device)
        if rtol:
            np.testing.assert_allclose(result.numpy(), expected, rtol, rtol, strict=True)
        else:
            np.testing.assert_array_equal(result.numpy(), expected, strict=True)
    else:
        assert (type(result), result) == (type(expected), expected)


def check(expression, device, *arrays, rtol=0):
    """`expression(xp, *arrays)` gives what NumPy gives, or raises what it raises."""
    tensors = [fn.array(array, device=device) for array in arrays]
    arrays = [array.copy() for array in arrays]
    try:
        expected = expression(np, *arrays)
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        kinds = (IndexError, OverflowError, TypeError, ValueError)
        with pytest.raises(tuple(kind for kind in kinds if isinstance(error, kind))):
            expression(fn, *tensors)
    else:
        assert_same(expression(fn, *tensors), expected, device, rtol)
    assert_same(tensors, arrays, rtol=rtol)


def cases(*expressions):
    """Parametrise a test by lambdas, which are known by their line."""
    lines = [f"line{each.__code__.co_firstlineno}" for each in expressions]
    return pytest.mark.parametrize("expression", expressions, ids=lines)
