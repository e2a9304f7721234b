"""Running compilers on several cores."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.pool import thread_count


class CompileError(RuntimeError):
    """Kernels did not compile. The message has each one's file and what its compiler said."""


class Job(NamedTuple):
    label: str
    work: Callable[[], Any]


def worker_limit(workers: int | None) -> int:
    if workers is not None and operator.index(workers) < 1:
        raise ValueError(f"workers must be at least 1, got {workers}")
    return workers or thread_count()


def _attempt(job: Job) -> Any:
    """Compilers' own exceptions do not all survive the way back from another process."""
    try:
        return job.work()
    except Exception as error:
        return CompileError(f"{job.label}: {error}")


def run_jobs(jobs: Sequence[Job], workers: int) -> list[Any]:
    """Every job's result. They all run even if some fail, so that one build shows every error."""
    from tqdm.auto import tqdm

    progress: dict[str, Any] = {"desc": "compiling", "total": len(jobs), "disable": None}
    if min(workers, len(jobs)) < 2:
        results = [_attempt(job) for job in tqdm(jobs, leave=False, **progress)]
    else:
        from loky import ProcessPoolExecutor  # Numba's compiler holds the GIL

        with ProcessPoolExecutor(min(workers, len(jobs))) as pool:
            futures = [pool.submit(_attempt, job) for job in jobs]
            for _ in tqdm(as_completed(futures), leave=False, **progress):
                pass
        results = [future.result() for future in futures]
    if failures := [str(result) for result in results if isinstance(result, CompileError)]:
        raise CompileError("\n\n".join(failures))
    return results
