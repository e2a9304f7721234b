"""Measuring the candidates of each choice that a task's planner makes, and storing the best."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import timing
from ferrum_numba.core import dispatch, tuning
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.core.tuning import Question

LEADING = 8
_LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Tuned:
    """One choice that was measured. The times are of the whole operation that made it."""

    family: str
    key: str
    choice: str
    algorithm: str
    seconds: float
    default_seconds: float

    def __str__(self) -> str:
        gain = self.default_seconds / self.seconds
        return f"{self.algorithm}: {1e6 * self.seconds:.1f} us, {gain:.2f}x the default's speed"


def winner(seconds: np.ndarray[Any, Any]) -> int:
    """The quickest row that beats the first by more than noise: clearly, in all rounds but one."""
    losses = (seconds > (1 - _LEAST_GAIN) * seconds[0]).sum(1)
    return int(np.where(losses <= 1, np.median(seconds, 1), np.inf).argmin())


def _plans(
    operation: Operation, task: Task[Any], question: Question, candidates: Sequence[str]
) -> dict[str, Plan]:
    """The plan that each leading candidate gives, unless the plan does not use the answer."""
    plans: dict[str, Plan] = {}
    for candidate in candidates[:LEADING]:
        with tuning.trial({question: candidate}), contextlib.suppress(Unsupported):
            _, plan = dispatch.plan_task(operation, task)
            if [plan.launches] == [each.launches for each in plans.values()]:
                break
            plans[candidate] = plan
    return plans


def tune_task(
    operation: Operation, task: Task[Any], addresses: Sequence[int], settled: set[Question]
) -> Iterator[Tuned]:
    """Take the task's questions in turn, since one answer may raise others."""
    from tqdm.auto import tqdm

    seen = set(settled)
    while True:
        with tuning.trial({}) as asked:
            dispatch.plan_task(operation, task)
        question = next((each for each in asked if each not in seen), None)
        if question is None:
            return
        seen.add(question)
        answers = _plans(operation, task, question, asked[question])
        if len(answers) < 2:
            continue
        plans = list(answers.values())
        progress = tqdm(plans, f"{question.family} {task.result.shape}", leave=False, unit="kernel")
        seconds = timing.race(task, plans, [plan.load() for plan in progress], addresses)
        best, medians = winner(seconds), np.median(seconds, 1).tolist()
        choice = list(answers)[best]
        tuning.store(question, choice)
        settled.add(question)
        plan_cache.clear()  # any operation's planner may ask this question
        yield Tuned(*question[:2], choice, plans[best].algorithm, medians[best], medians[0])
