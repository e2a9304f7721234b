"""What the table says about a public function."""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from hypothesis.strategies import SearchStrategy


@dataclass(frozen=True)
class Array:
    """An array argument: noise in `dtype`, passed through `domain` and rounded to `dtype` again.

    With neither, it has the call's dtype and the operation's domain. A `written` array is updated
    in place, and counts among the results. An array that `broadcasts` stays in its domain when
    some of its elements stand for the others; a well-conditioned matrix does not.
    """

    shape: tuple[int, ...]
    dtype: str | None = None
    domain: Callable | None = None
    written: bool = False
    broadcasts: bool = True

    @property
    def may_repeat(self):
        return self.broadcasts and not self.written

    def __repr__(self):
        return ("x".join(map(str, self.shape)) or "scalar") + f":{self.dtype}" * bool(self.dtype)


def indices(shape, stop, start=0, dtype="int64"):
    return Array(shape, dtype, lambda values: start + values % (stop - start))


def _substituted(argument, change):
    if type(argument) in (list, tuple):
        return type(argument)(_substituted(each, change) for each in argument)
    return change(argument) if isinstance(argument, Array) else argument


def _is_shape(argument):
    return type(argument) is tuple and all(type(size) is int for size in argument)


class Sample:
    """A call's arguments. An `Array` may stand anywhere among them, in a list or a tuple too.

    A positional tuple of integers is short for an `Array` of that shape. The rest is passed as is.
    """

    def __init__(self, *arguments, **options):
        self.arguments = [Array(each) if _is_shape(each) else each for each in arguments]
        self.options, self.arrays = options, []
        self._changed(self.arrays.append)

    def _changed(self, change):
        options = {name: _substituted(value, change) for name, value in self.options.items()}
        return _substituted(self.arguments, change), options

    def holding(self, arrays):
        """The positional and the keyword arguments, with these in place of the `Array`s."""
        remaining = iter(arrays)
        return self._changed(lambda _: next(remaining))

    def resized(self, size):
        """The first array's first axis, and every axis of the same length, gets this size."""
        old = self.arrays[0].shape[0]
        arguments, options = self.holding(
            replace(array, shape=tuple(size if each == old else each for each in array.shape))
            for array in self.arrays
        )
        return Sample(*arguments, **options)

    def __repr__(self):
        options = [
            f"{name}={getattr(value, '__name__', value)}" for name, value in self.options.items()
        ]
        return ",".join([*map(str, self.arguments), *options]).replace(" ", "")


@dataclass(frozen=True)
class Mistake:
    """A bad call. The reference must raise the same exception, unless `only_ours`."""

    sample: Sample
    exception: type[Exception]
    message: str
    dtype: str | None = None
    only_ours: bool = False


def resolve(name):
    """The public object that a record names. What follows a colon tells two records apart."""
    return pkgutil.resolve_name(f"ferrum_numba:{name.partition(':')[0]}")


@dataclass(frozen=True)
class Operation:
    """A function that takes or makes arrays.

    `reference` is independent of our code and takes the same arguments. From inputs in double
    precision it gives the values. From the inputs as they are it gives everything else: how many
    results there are, their shapes and dtypes, and which of them are views or read-only.

    The first sample in the first dtype is the usual call, which goes through every test. `draws`
    gives Hypothesis more samples. A sample with no array is passed `dtype=` and `device=`.
    """

    name: str
    reference: Callable
    dtypes: Sequence[str | None]
    samples: Sequence[Sample]
    mistakes: Sequence[Mistake]
    draws: SearchStrategy
    # Floating-point results have the reference's bits, as the others always must.
    exact: bool = False
    # Otherwise, from the call's arguments: how many terms are added one after another.
    terms: Callable = lambda *arguments, **options: 0
    # Whether it need not pass a NaN or an infinity on to what depends on it.
    hides_non_finite: bool = False
    # Turns noise into values that the function takes.
    domain: Callable = lambda values: values
    # If not, it shares its engine with a record that is, and runs among the exhaustive tests.
    routine: bool = True
    # The type of the results, if it is not that of the arguments.
    returns: type | None = None
    # `through(function, *arguments)` makes the call, where a plain one gives nothing to compare.
    through: Callable | None = None

    @cached_property
    def function(self):
        function = resolve(self.name)
        return partial(self.through, function) if self.through else function

    @cached_property
    def takes_out(self):
        return "out" in inspect.signature(self.function).parameters

    def __repr__(self):
        return self.name


def like_numpy(name, dtypes, samples, mistakes, draws, reference=None, **traits):
    """A record whose reference is NumPy's function of that name. It is exact and not routine."""
    traits = {"exact": True, "routine": False, **traits}
    reference = reference or getattr(np, name)
    return Operation(name, reference, dtypes, samples, mistakes, draws, **traits)


@dataclass(frozen=True)
class Elsewhere:
    """A public name that is not a function of arrays, and the file that tests it.

    That is a dtype, a constant, a class, a setting, or a function of other functions or of sizes.
    """

    name: str
    tests: str

    def __repr__(self):
        return self.name


def elsewhere(tests, *names):
    return [Elsewhere(name, tests) for name in names]
