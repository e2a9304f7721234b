"""The results, worst first."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.verdicts import Record


def read(file: Path) -> tuple[Record, dict[str, Record]]:
    """The first line describes the run, and the others are its rows."""
    run, *rows = map(json.loads, file.read_text().splitlines())
    return run, {row["name"]: row for row in rows}


def line(record: Record) -> str:
    name = record["name"].ljust(52)
    if "failure" in record:
        return f"{name} FAILED {record['failure'].splitlines()[0][:120]}"
    ours = f"{name} first {record['first_call_seconds']:5.2f} s {record['seconds'] * 1e6:10.1f} us"
    if "ratio" not in record:
        return f"{ours} no peer{' agreed' * bool(record['failed_peers'])}"
    return (
        f"{ours} {record['peer']:>5} {record['peer_seconds'] * 1e6:10.1f} us {record['ratio']:6.2f}"
    )


def report(records: Sequence[Record], worst: int) -> Iterator[str]:
    """A tiny call is ranked by the time that it adds, and a large one by its ratio."""
    rated = [record for record in records if "ratio" in record]
    tiny = [record for record in rated if record["variant"] == "tiny"]
    large = [record for record in rated if record["variant"] != "tiny"]
    tables = {
        "Large inputs": sorted(large, key=lambda r: r["ratio"])[:worst],
        "Tiny inputs": sorted(tiny, key=lambda r: r["peer_seconds"] - r["seconds"])[:worst],
        "First calls": sorted(rated, key=lambda r: -r["first_call_seconds"])[: worst // 4],
        "Not compared": [record for record in records if "ratio" not in record],
    }
    for title, rows in tables.items():
        if rows:
            yield f"[{title}]"
            yield from map(line, rows)
    for variant in dict.fromkeys(record["variant"] for record in rated):
        ratios = [record["ratio"] for record in rated if record["variant"] == variant]
        yield (
            f"{variant}: geometric mean of {len(ratios)} ratios "
            f"{statistics.geometric_mean(ratios):.2f}; {sum(r < 0.5 for r in ratios)} under 0.5"
        )
