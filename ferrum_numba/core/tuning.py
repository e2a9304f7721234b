"""Planners' choices among kernels: what was measured on this GPU, else what a model ranks first.

Each stored choice is a file of its own, so processes that tune at once need no lock.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from ferrum_numba.core import disk

T = TypeVar("T")
Shape = tuple[int, ...]

SUFFIX = ".tuning"


class Question(NamedTuple):
    family: str
    key: str
    device_name: str


class ProblemSet(NamedTuple):
    """A family's standard problems: `function` on arrays whose shapes `operands(*shape)` gives."""

    function: Callable[..., Any]
    axes: str
    operands: Callable[..., Sequence[Shape]]
    shapes: Sequence[Shape]
    dtypes: Sequence[str]
    options: int = 0  # so many of a shape's last numbers are passed after the arrays


# For each family, the "module:name" of its ProblemSet.
PROBLEM_SETS = {
    "gemm": "ferrum_numba.blas.tuning_set:STANDARD",
    "fft": "ferrum_numba.fft.tuning_set:STANDARD",
    "convolution": "ferrum_numba.signal.tuning_sets:CONVOLUTION",
    "spectra": "ferrum_numba.signal.tuning_sets:SPECTRA",
    "polyphase": "ferrum_numba.signal.tuning_sets:POLYPHASE",
    "recursive": "ferrum_numba.signal.tuning_sets:RECURSIVE",
    "separable": "ferrum_numba.ndimage.tuning_set:STANDARD",
}

Asked = dict[Question, list[str]]
_trial: ContextVar[tuple[Mapping[Question, str], Asked] | None] = ContextVar("trial", default=None)


def stored(question: Question) -> str | None:
    answer = disk.read(disk.path_of(repr(question), SUFFIX))
    return None if answer is None else answer.decode()


def store(question: Question, answer: str) -> None:
    disk.write(disk.path_of(repr(question), SUFFIX), answer.encode())


def choose(family: str, key: str, candidates: Sequence[T], device_name: str) -> T:
    """The stored choice if it is among the candidates, else the first. Nothing is measured.

    Candidates are ranked best first and known by their reprs. Problems with one `key` share a
    choice. A planner must ask each time that it runs, and not remember the answer.
    """
    question = Question(family, key, device_name)
    answer = stored(question)
    if trial := _trial.get():
        forced, asked = trial
        asked.setdefault(question, [repr(each) for each in candidates])
        answer = forced.get(question, answer)
    if answer is None:
        return candidates[0]
    return next((each for each in candidates if repr(each) == answer), candidates[0])


@contextlib.contextmanager
def trial(forced: Mapping[Question, str]) -> Iterator[Asked]:
    """Give planners these answers, and collect what they ask, with the candidates."""
    asked: Asked = {}
    token = _trial.set((forced, asked))
    try:
        yield asked
    finally:
        _trial.reset(token)
