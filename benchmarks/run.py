"""Measuring a list of rows, and keeping the results as they come."""

from __future__ import annotations

import contextlib
import importlib
import json
import traceback
from collections.abc import Collection, Sequence
from pathlib import Path

from tqdm import tqdm

from benchmarks import verdicts
from benchmarks.arrays import release_memory
from benchmarks.machine import describe_run
from benchmarks.measure import describe, measure
from benchmarks.precompile import precompile
from benchmarks.rows import Row
from benchmarks.startup import Wait
from benchmarks.verdicts import Record

_WIDTHS = (25, 8, 4, 6, 8, 5, 11, 5, 8, 7)
_SHORT_HEADINGS = ("time", "+-", "peer", "its time", "ratio", "target", "floor", "call", "compile")


def _line(cells: Sequence[str]) -> str:
    first, *rest = cells
    return " ".join([first.ljust(_WIDTHS[0]), *map(str.rjust, rest, _WIDTHS[1:])]).rstrip()


def _import_peers(names: Collection[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # each row then reports why the peer cannot run
            importlib.import_module(name.partition(".")[0])


def _record(row: Row | Wait, peers: Collection[str], rounds: int) -> Record:
    record: Record = {"group": row.group.name, "case": row.case, "device": row.device}
    try:
        if isinstance(row, Wait):
            return record | row.measure()
        release_memory(row.device)
        return (
            record
            | {"must": row.must, "floor_suffices": row.floor_suffices}
            | measure(row, peers, rounds)
        )
    except Exception as error:
        return record | {"failure": describe(error), "traceback": traceback.format_exc()}


def _write(path: Path, run: Record) -> None:
    """Whole or not at all, so that a run that is cut short keeps what it had measured."""
    draft = path.with_suffix(".partial")
    draft.write_text(json.dumps(run, indent=1) + "\n")
    draft.replace(path)


def run(
    rows: Sequence[Row | Wait], peers: Collection[str], rounds: int, output: Path, cold: bool
) -> list[Record]:
    """`cold` says that the compile cache is empty, without which compile times mean nothing."""
    timed = [row for row in rows if isinstance(row, Row)]
    needed = {name for row in timed for name in row.peers if name in peers}
    facts = precompile(timed, meanwhile=lambda: _import_peers(sorted(needed)))
    records: list[Record] = []
    header = describe_run(uses_gpu=any(row.device == "cuda" for row in rows))
    output.parent.mkdir(parents=True, exist_ok=True)
    print(_line(["", *_SHORT_HEADINGS]))
    for row in tqdm(rows, "measuring", disable=None, leave=False):
        record = _record(row, peers, rounds) | facts.get(row.name, {})
        if not cold:
            record.pop("compile_seconds", None)
        if not records or records[-1]["group"] != record["group"]:
            tqdm.write(f"[{record['group']}]")
        records.append(record)
        _write(output, header | {"rows": records})
        tqdm.write(_line(verdicts.cells(record)))
        problems = record.get("failed_peers") or {}
        for who, problem in ({"failure": record.get("failure")} | problems).items():
            if problem:
                tqdm.write(f"    {who}: {problem.splitlines()[0][:160]}")

    for group in dict.fromkeys(row.group for row in rows):
        if text := verdicts.summary(group, [r for r in records if r["group"] == group.name]):
            print(f"{group.name}: {text}")
    return records
