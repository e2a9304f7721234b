"""Time every function in the table of operations beside its peer, and rank them by the gap."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import random
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

import ferrum_numba as fn
from benchmarks import machine
from benchmarks.measure import describe
from benchmarks.verdicts import Record
from benchmarks.width import ranking, timing
from benchmarks.width.cases import KINDS, VARIANTS, Case, every_case


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.width", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="functions or globs, such as sort or 'fft.*' (default: all)")
    add("--skip", nargs="+", default=[], metavar="NAME", help="functions or globs to leave out")
    add("--variants", nargs="+", choices=VARIANTS, default=VARIANTS, help="default: all")
    add("--kinds", nargs="+", choices=sorted({*KINDS["cpu"], *KINDS["cuda"]}),
        help="default: all for tiny inputs, and NumPy's or PyTorch's for the others")  # fmt: skip
    add("--device", choices=KINDS, help="default: the default device")
    add("--threads", type=int, default=1, help="CPU threads on both sides (default: 1)")
    add("--seed", type=int, default=random.randrange(1000), help="of the drawn sizes")
    add("--rounds", type=int, default=9, help="bursts for each contender (default: 9)")
    add("--jobs", type=int, default=0, help="first compile in so many processes")
    add("--output", type=Path, help="a file of JSON lines; rows that it has are not run again")
    add("--worst", type=int, default=40, help="rows in each ranking (default: 40)")
    add("--list", action="store_true", help="print the rows, and the functions with no peer")
    return parser


def _matches(case: Case, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, p) for p in patterns for name in (case.label, case.function_name))


def _is_wanted(case: Case, options: argparse.Namespace) -> bool:
    return (
        case.variant in options.variants
        and (case.kind in options.kinds if options.kinds else case.is_usual)
        and (case.arrays == "tensor" or find_spec(case.arrays) is not None)
        and _matches(case, options.names or ["*"])
        and not _matches(case, options.skip)
    )


@functools.cache
def _cases(device: str, seed: int) -> dict[str, Case]:
    return {case.name: case for case in every_case(device, seed)}


def _first_call_seconds(device: str, seed: int, name: str) -> float:
    warnings.simplefilter("ignore")
    return timing.first_calls(_cases(device, seed)[name])[1]["first_call_seconds"]


def _compile(cases: Sequence[Case], seed: int, jobs: int) -> dict[str, float]:
    """Fills our disk cache, and CuPy's. A row that fails here is reported when it is measured."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {c.name: pool.submit(_first_call_seconds, c.device, seed, c.name) for c in cases}
        return {name: run.result() for name, run in runs.items() if run.exception() is None}


@contextlib.contextmanager
def _limited_to(threads: int) -> Iterator[None]:
    import scipy.fft
    from threadpoolctl import threadpool_limits

    os.environ["NUMBA_NUM_THREADS"] = str(threads)
    if find_spec("torch"):
        import torch

        torch.set_num_threads(threads)
        torch.backends.cudnn.allow_tf32 = False  # ours convolves in full precision
    with threadpool_limits(threads), scipy.fft.set_workers(threads), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def record_of(case: Case, rounds: int) -> Record:
    record: Record = {"name": case.name, "variant": case.variant, "sample": repr(case.sample)}
    try:
        return record | timing.measure(case, rounds)
    except Exception as error:
        return record | {"failure": describe(error)}


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    device = options.device or fn.default_device().type
    cases = [case for case in _cases(device, options.seed).values() if _is_wanted(case, options)]
    if options.list:
        print(*(f"{case.name} {case.sample}" for case in cases), sep="\n")
        print("No peer:", *sorted({case.label for case in cases if not timing.peers_of(case)}))
        return 0
    if not cases:
        parser.error("no function is selected; see --list")

    output = options.output or Path("build/benchmarks", time.strftime("width-%Y%m%d-%H%M%S.jsonl"))
    output.parent.mkdir(parents=True, exist_ok=True)
    if not output.exists():
        run = machine.describe_run(uses_gpu=device == "cuda") | {"device": device}
        output.write_text(json.dumps(run | {"seed": options.seed}) + "\n")
    records = ranking.read(output)[1]
    remaining = [case for case in cases if case.name not in records]
    print(f"{len(remaining)} rows to run on {device}, with --seed {options.seed}, into {output}")
    compiled = _compile(remaining, options.seed, options.jobs) if options.jobs else {}
    with _limited_to(options.threads), output.open("a") as file:
        for case in remaining:
            records[case.name] = record = record_of(case, options.rounds)
            if case.name in compiled:
                record["first_call_seconds"] = compiled[case.name]
            print(json.dumps(record), file=file, flush=True)
            print(ranking.line(record), file=sys.stderr)
    chosen = [records[case.name] for case in cases]
    print(*ranking.report(chosen, options.worst), sep="\n")
    return int(any("failure" in record for record in chosen))


if __name__ == "__main__":
    sys.exit(main())
