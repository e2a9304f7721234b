"""Reading records: whether they meet their targets, and their figures as text."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks.rows import Group

Record = dict[str, Any]

_NEAR_THE_FLOOR = 1.15

HEADINGS = (
    "Case", "Time", "Spread", "Fastest peer", "Its time", "Ratio", "Target", "Time over floor",
    "Whole call", "Compile",
)  # fmt: skip


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 0.01 else (1e6, "us")
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def _verdict(target: str, met: bool) -> str:
    return f"{target} {'met' if met else 'MISSED'}"


def target(record: Record) -> str:
    if "must_seconds" in record:
        limit = record["must_seconds"]
        return _verdict(f"{limit:g} s", record["seconds"] <= limit)
    if record.get("must") is None or "ratio" not in record:
        return ""
    met = record["ratio"] >= record["must"]
    if not met and record.get("floor_suffices") and record["floor_ratio"] <= _NEAR_THE_FLOOR:
        return f"{record['must']:g}; at the floor"
    return _verdict(f"{record['must']:g}", met)


def cells(record: Record) -> list[str]:
    """A record's text under each of HEADINGS."""
    if "failure" in record:
        return [record["case"], "FAILED", *[""] * (len(HEADINGS) - 2)]

    def shown(key: str, form: Any) -> str:
        return form(record[key]) if key in record else ""

    return [
        record["case"],
        duration(record["seconds"])
        + shown("cuda_start_seconds", " ({:.2f} s in CUDA's start)".format),
        shown("spread", "{:.0%}".format),
        shown("peer", str),
        shown("peer", lambda name: duration(record["peers"][name]["seconds"])),
        shown("ratio", "{:.2f}".format),
        target(record),
        shown("floor_ratio", "{:.2f}".format),
        shown("whole_call_seconds", duration),
        shown("compile_seconds", "{:.1f} s".format),
    ]


def markdown(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """A table, without the columns that are empty."""
    used = [i for i in range(len(headings)) if any(line[i] for line in lines)]
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(
        f"| {' | '.join(line[i] for i in used)} |" for line in (headings, rule, *lines)
    )


def summary(group: Group, records: Sequence[Record]) -> str:
    """One sentence on a group's records; empty if there is nothing to say."""
    compared = [record for record in records if "ratio" in record]
    parts = []
    if len(compared) > 1:
        mean = statistics.geometric_mean(record["ratio"] for record in compared)
        least, case = min((record["ratio"], record["case"]) for record in compared)

        def judged(value: float, must: float | None) -> str:
            return "" if must is None else f", {_verdict(f'target {must:g}', value >= must)}"

        parts += [
            f"geometric mean of {len(compared)} ratios {mean:.2f}{judged(mean, group.mean_must)}",
            f"least {least:.2f} ({case}){judged(least, group.least_must)}",
            f"{sum(record['ratio'] < 1 for record in compared)} behind the peer",
        ]
    if missed := [r["case"] for r in records if "failure" not in r and "MISSED" in target(r)]:
        parts.append(f"targets missed: {', '.join(missed)}")
    if failed := sum("failure" in record for record in records):
        parts.append(f"{failed} FAILED")
    return "; ".join(parts)
