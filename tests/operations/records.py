"""What the table says about a public function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hypothesis.strategies import SearchStrategy


class Sample:
    """A call: the shapes of its arrays, which are filled with noise, and its keyword arguments."""

    def __init__(self, *shapes, **options):
        self.shapes, self.options = shapes, options

    def with_batch(self, size):
        data, *others = self.shapes
        return Sample((size, *data[1:]), *others, **self.options)

    def __repr__(self):
        shapes = ["x".join(map(str, shape)) or "scalar" for shape in self.shapes]
        options = [f"{name}={value}" for name, value in self.options.items()]
        return ",".join(shapes + options).replace(" ", "")


@dataclass(frozen=True)
class Mistake:
    """A bad call. The reference must raise the same exception, unless `only_ours`."""

    sample: Sample
    exception: type[Exception]
    message: str
    dtype: str | None = None
    only_ours: bool = False


@dataclass(frozen=True)
class Operation:
    """A function of arrays.

    `reference` is independent of our code. It gives the values from inputs in double precision,
    and the result's dtype from the inputs as they are. The first sample in the first dtype is the
    usual call, which goes through every test; its first axis is a batch of at least three
    independent items. `draws` gives Hypothesis more samples. An `exact` function only moves data.
    One that `hides_non_finite` need not pass a NaN or an infinity on to what depends on it.
    `domain` turns noise into values that the function takes. A record that is not `routine`
    shares its engine with one that is, and runs only among the exhaustive tests.
    """

    name: str
    reference: Callable
    dtypes: Sequence[str]
    samples: Sequence[Sample]
    mistakes: Sequence[Mistake]
    draws: SearchStrategy
    exact: bool = False
    takes_out: bool = True
    hides_non_finite: bool = False
    domain: Callable = lambda values: values
    routine: bool = True

    def __repr__(self):
        return self.name


@dataclass(frozen=True)
class Elsewhere:
    """A public name that the generic tests do not run, and the file that tests it."""

    name: str
    tests: str

    def __repr__(self):
        return self.name


def elsewhere(tests, *names):
    return [Elsewhere(name, tests) for name in names]
