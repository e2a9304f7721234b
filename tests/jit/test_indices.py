"""Index formulas against the same arithmetic on plain integers."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrum_numba.jit.indices import Index, Symbol
from ferrum_numba.jit.values import Value, constant
from tests.jit.staging import mapped

COUNTS = (32, 6)
POINTS = [axis.ravel() for axis in np.indices(COUNTS)]
SYMBOLS = [Symbol(lambda: constant(0, np.int32), count) for count in COUNTS]

divisors = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64])
numbers = st.one_of(divisors, st.integers(-40, 40))
formulas = st.recursive(
    st.sampled_from([0, 1]),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from([operator.add, operator.sub]), inner, inner),
        st.tuples(st.sampled_from([operator.add, operator.mul]), inner, st.tuples(numbers)),
        st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, st.tuples(divisors)),
    ),
    max_leaves=8,
)


def apply(formula, variables):
    match formula:
        case (number,):
            return number
        case (function, left, right):
            return function(apply(left, variables), apply(right, variables))
    return variables[formula]


def assert_same(index, wanted):
    np.testing.assert_array_equal(index.evaluate(dict(zip(SYMBOLS, POINTS, strict=True))), wanted)
    assert index.low <= wanted.min()
    assert index.high >= wanted.max()


@settings(max_examples=300)
@given(formulas, numbers, numbers, divisors)
def test_formulas_and_their_bounds(formula, step, offset, divisor):
    def divided(variables):
        return divmod(apply(formula, variables) * step + variables[1] + offset, divisor)

    for index, wanted in zip(divided([*map(Index.of, SYMBOLS)]), divided(POINTS), strict=True):
        assert_same(index, wanted)


@pytest.mark.usefixtures("emitting")
@given(formulas, numbers, st.sampled_from([operator.lt, operator.le, operator.gt, operator.ge]))
def test_a_comparison_is_decided_early_only_if_it_always_holds(formula, bound, compare):
    answer = compare(apply(formula, [*map(Index.of, SYMBOLS)]), bound)
    assert isinstance(answer, Value) or (compare(apply(formula, POINTS), bound) == answer).all()


def test_division_resolves_from_the_ranges():
    lane, row = map(Index.of, SYMBOLS)
    assert divmod(row * 32 + lane + 64, 32) == (row + 2, lane)
    assert (lane < 32) is True
    assert (lane + row * np.int64(32)) // 32 == row
    assert np.int64(1) + lane == lane + 1


def test_an_index_does_not_pass_for_a_number():
    lane = Index.of(SYMBOLS[0])
    for mistake in (lambda: lane == 0, lambda: bool(lane)):
        with pytest.raises(TypeError, match="not known while compiling"):
            mistake()
    assert lane * 0 + 3 == 3


def test_staged_formulas(device):
    def expressions(a, b):
        mixed = 7 * a - 12 * b - 30
        return [mixed, mixed // 5, mixed % 8, (a // 4 * 6 + b) % 9, a < 5 * b, a >= 9, mixed <= 0]

    def on_values(*values):
        symbols = [Symbol(lambda v=v: v, count) for v, count in zip(values, COUNTS, strict=True)]
        results = expressions(*map(Index.of, symbols))
        return [each.staged() if isinstance(each, Index) else each for each in results]

    points = [axis.astype(np.int32) for axis in POINTS]
    wanted = expressions(*points)
    got = mapped(device, on_values, [each.dtype for each in wanted], *points)
    np.testing.assert_array_equal(got, wanted)
