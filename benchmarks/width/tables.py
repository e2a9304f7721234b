"""A run's summary, for the performance page."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from benchmarks.verdicts import Record, markdown

_FAR_BEHIND = 0.5


def _function(record: Record) -> str:
    return record["name"].partition("/")[0].partition(":")[0]


def _namespace(record: Record) -> str:
    return f"`{f'fn.{_function(record)}'.rpartition('.')[0]}`"


def _inputs(record: Record) -> str:
    _, variant, kind = record["name"].split("/")
    has_own_line = variant == "tiny" or kind in ("scipy", "njit")
    return f"`{variant}`, `{kind}`" if has_own_line else f"`{variant}`"


def _grouped(records: Iterable[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(sorted(groups.items()))


def _means(heading: str, groups: dict[str, list[Record]]) -> str:
    def line(name: str, ratios: list[float]) -> list[str]:
        counts = (sum(ratio < limit for ratio in ratios) for limit in (1, _FAR_BEHIND))
        return [
            name,
            str(len(ratios)),
            f"{statistics.geometric_mean(ratios):.2f}",
            *map(str, counts),
        ]

    return markdown(
        [heading, "Rows", "Geometric mean", "Under 1", f"Under {_FAR_BEHIND}"],
        [line(name, [record["ratio"] for record in rows]) for name, rows in groups.items()],
    )


def _far_behind(records: Sequence[Record], inputs: str) -> str:
    behind = _grouped((record for record in records if record["ratio"] < _FAR_BEHIND), _function)
    least = sorted((min(r["ratio"] for r in rows), name) for name, rows in behind.items())
    names = ", ".join(f"`{name}` {ratio:.2g}" for ratio, name in least)
    return f"Under {_FAR_BEHIND} on {inputs}, with the least ratio of each: {names or 'none'}."


def _first_calls(records: Sequence[Record]) -> str:
    seconds = [
        (max(record["first_call_seconds"] for record in rows), name)
        for name, rows in _grouped(records, _function).items()
    ]
    median, most = np.percentile([time for time, _ in seconds], [50, 90])
    slowest = ", ".join(f"`{name}` {time:.0f} s" for time, name in sorted(seconds)[:-6:-1])
    return (
        f"A function's slowest first call takes {median:.1f} s at the median, and under "
        f"{most:.1f} s for nine in ten. The longest: {slowest}."
    )


def summary(run: Record, records: Sequence[Record]) -> str:
    timed = [record for record in records if "failure" not in record]
    rated = [record for record in timed if "ratio" in record]
    tiny = [record for record in rated if record["variant"] == "tiny"]
    large = [record for record in rated if record["variant"] != "tiny"]
    command = f"python -m benchmarks.width --device {run['device']} --seed {run['seed']}"
    return "\n\n".join(
        [
            f"**{len(_grouped(records, _function))} functions** (`{command}`; "
            f"{run['hardware'][run['device']]}; {run['date'][:10]}, commit {run['commit']}). "
            f"Of {len(records)} rows, {len(timed) - len(rated)} have no peer that agrees, "
            f"and {len(records) - len(timed)} failed.",
            _means("Inputs", _grouped(rated, _inputs)),
            _means("All but tiny inputs", _grouped(large, _namespace)),
            _far_behind(large, "some large input"),
            _first_calls(timed),
            *([_far_behind(tiny, "a tiny input")] if run["device"] == "cuda" else []),
        ]
    )
