"""Check and time ferrum_numba against the libraries that are installed."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import ferrum_numba as fn
from benchmarks import catalogue
from benchmarks.rows import Row
from benchmarks.run import run

PEERS = sorted({name for row in catalogue.everything() for name in getattr(row, "peers", ())})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="groups, names or globs (default: all for the default device)")
    add("--list", action="store_true", help="print the rows' names and stop")
    add("--peers", nargs="*", choices=PEERS, help="default: all that are installed")
    add("--rounds", type=int, default=9, help="bursts for each contender (default: 9)")
    add("--output", type=Path, help="the JSON file (default: a new one in build/benchmarks)")
    add("--keep-cache", action="store_true", help="reuse compiled kernels; no compile times")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    devices = ["cpu", "cuda"]
    if not options.list:
        devices = [d.type for d in (fn.devices() if options.rows else [fn.default_device()])]
    try:
        rows = catalogue.select(options.rows or ["*"], dict.fromkeys(devices))
    except LookupError as error:
        parser.error(str(error))
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0

    installed = [name for name in PEERS if find_spec(name.partition(".")[0])]
    if missing := set(options.peers or ()) - set(installed):
        parser.error(f"--peers names {', '.join(sorted(missing))}, which is not installed")
    if "torch" not in installed and any(isinstance(r, Row) and r.device == "cuda" for r in rows):
        parser.error("the GPU rows keep their data in PyTorch; install it, or select 'cpu'")

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would take 75% of the GPU's memory
    output = options.output or Path("build/benchmarks", time.strftime("%Y%m%d-%H%M%S.json"))
    peers = installed if options.peers is None else options.peers
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as empty_cache:
        if not options.keep_cache:
            os.environ["FERRUM_CACHE_DIR"] = empty_cache
        records = run(rows, peers, options.rounds, output, cold=not options.keep_cache)
    print(f"{len(records)} rows in {time.perf_counter() - start:.0f} s, written to {output}")
    return int(any("failure" in record for record in records))


if __name__ == "__main__":
    sys.exit(main())
