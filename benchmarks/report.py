"""Rewrite the tables and charts of the performance page from the JSON results.

In the page, whatever lies between `<!-- benchmarks: PATTERN... -->` and `<!-- end -->` becomes the
tables of the groups that match; `<!-- summary: PATTERN... -->` gives one line for each group,
`<!-- overall: PATTERN... -->` the mean and the worst of their rows that have a target, and
`<!-- width: FILE -->` the summary of a run of `benchmarks.width`.
Where a row was measured more than once on the same hardware, the latest run counts.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import catalogue, charts, verdicts
from benchmarks.rows import Group
from benchmarks.verdicts import Record
from benchmarks.width import ranking, tables

Results = dict[tuple[Group, str], list[Record]]  # by group and hardware

_ROOT = Path(__file__).parents[1]
_MARKED = re.compile(
    r"(<!-- (benchmarks|summary|overall|width): (.+?) -->\n).*?(<!-- end -->)", re.DOTALL
)
_CHARTS = {
    "gpu/fft": (charts.ratio_chart, "fft-ratios.svg"),
    "gpu/fft-sweep": (charts.sweep_chart, "fft-sweep.svg"),
}


def load(files: Iterable[Path]) -> Results:
    """The rows that still exist, in the catalogue's order. Each record names its "run"."""
    latest: dict[str, dict[str, Record]] = defaultdict(dict)
    for run in sorted((json.loads(file.read_text()) for file in files), key=lambda r: r["date"]):
        for record in run["rows"]:
            hardware = run["hardware"][record["device"]]
            latest[f"{record['group']}/{record['case']}"][hardware] = record | {"run": run}
    results: Results = defaultdict(list)
    for row in catalogue.everything():
        for hardware, record in latest[row.name].items():
            results[row.group, hardware].append(record)
    return results


def _provenance(records: Sequence[Record]) -> str:
    peers = {name.partition(".")[0] for record in records for name in record.get("peers", ())}
    lines = []
    for run in (record["run"] for record in records):
        versions = [
            f"{name} {version}"
            for name, version in run["versions"].items()
            if name.partition("-")[0] in peers
        ]
        commit = [f"commit {run['commit']}"] if run["commit"] else []
        lines.append(", ".join([run["date"][:10], *commit, *versions]))
    return "; ".join(dict.fromkeys(lines))


def _table(group: Group, hardware: str, records: Sequence[Record]) -> str:
    summary = verdicts.summary(group, records)
    return "\n\n".join(
        [
            f"**{group.title}** (`python -m benchmarks {group.name}`; {hardware}; "
            f"{_provenance(records)})",
            verdicts.markdown(verdicts.HEADINGS, [verdicts.cells(record) for record in records]),
            *([f"{summary[0].upper()}{summary[1:]}."] if summary else []),
        ]
    )


def _overall(records: Iterable[Record]) -> str:
    """A row that was measured on several cards counts once, by its latest run."""
    by_date = sorted(records, key=lambda record: record["run"]["date"])
    latest = {(record["group"], record["case"]): record for record in by_date}
    judged = [r for r in latest.values() if r.get("must") is not None and "ratio" in r]
    judged.sort(key=lambda record: record["ratio"])
    ratios = [record["ratio"] for record in judged]
    cards = sorted({record["run"]["hardware"][record["device"]] for record in judged})
    worst = [verdicts.cells(r | {"case": f"{r['group']}/{r['case']}"})[:8] for r in judged[:10]]
    return (
        f"The geometric mean of the {len(ratios)} rows that have a target is "
        f"**{statistics.geometric_mean(ratios):.2f}**, and {sum(ratio < 1 for ratio in ratios)} "
        f"are behind their peer ({'; '.join(cards)}). The worst:\n\n"
        + verdicts.markdown(verdicts.HEADINGS[:8], worst)
    )


def fill(page: str, results: Results, folder: Path) -> str:
    def generate(marked: re.Match[str]) -> str:
        opening, style, patterns, closing = marked.groups()
        chosen = [
            (group, hardware, records)
            for pattern in patterns.split()
            for (group, hardware), records in results.items()
            if fnmatchcase(group.name, pattern)
        ]
        if style == "width":
            run, rows = ranking.read(folder / patterns)
            text = tables.summary(run, list(rows.values()))
        elif style == "overall":
            text = _overall(record for _, _, records in chosen for record in records)
        elif style == "benchmarks":
            text = "\n\n".join(_table(*table) for table in chosen)
        else:
            text = "\n".join(
                f"- {group.title} ({hardware}): {verdicts.summary(group, records)}."
                for group, hardware, records in chosen
            )
        return f"{opening}{text or 'Not measured yet.'}\n\n{closing}"

    return _MARKED.sub(generate, page)


def draw(results: Results, folder: Path) -> None:
    """Each chart shows the hardware that was measured last."""
    for name, (chart, filename) in _CHARTS.items():
        candidates = [
            (max(record["run"]["date"] for record in compared), hardware, compared)
            for (group, hardware), records in results.items()
            if group.name == name and (compared := [r for r in records if "ratio" in r])
        ]
        if candidates:
            _, hardware, compared = max(candidates, key=lambda candidate: candidate[0])
            chart(compared, hardware, folder / filename)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=_ROOT / "benchmarks/results")
    parser.add_argument("--page", type=Path, default=_ROOT / "docs/performance.md")
    options = parser.parse_args(arguments)
    results = load(options.results.glob("*.json"))
    if not results:
        parser.error(f"{options.results} holds no results; write some there with --output")
    page = options.page.read_text("utf-8")
    if not _MARKED.search(page):
        parser.error(f"{options.page} has no '<!-- benchmarks: PATTERN -->' and '<!-- end -->'")
    options.page.write_text(fill(page, results, options.results), "utf-8")
    draw(results, options.page.parent / "images")


if __name__ == "__main__":
    main()
