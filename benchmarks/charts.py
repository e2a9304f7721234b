"""The docs' charts. A ratio is the peer's time over ours, on a logarithmic scale."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.verdicts import Record
from ferrum_numba.fft.factors import largest_prime_factor

_AHEAD, _BEHIND, _AWKWARD, _INK = "#1b7f79", "#c8462f", "#d9962b", "#333333"


def _ratio_axis(axis: Any, label: str) -> None:
    axis.set_major_locator(LogLocator(2))
    axis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axis.set_minor_formatter(NullFormatter())
    axis.set_label_text(label)
    axis.grid(color="#e4e4e4")
    axis.axes.set_axisbelow(True)
    axis.axes.spines[["top", "right"]].set_visible(False)


def _save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ferrum"}):
        figure.savefig(path, metadata={"Date": None})


def ratio_chart(records: Sequence[Record], hardware: str, path: Path) -> None:
    ranked = sorted(records, key=lambda record: record["ratio"])
    ratios = [record["ratio"] for record in ranked]
    figure = Figure((8, 1 + 0.19 * len(ranked)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [record["case"] for record in ranked],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=[_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios],
    )
    axes.bar_label(bars, [f"{r['ratio']:.2f} {r['peer']}" for r in ranked], padding=3, fontsize=7)
    axes.axvline(1, color=_INK, linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set(title=hardware, xlim=(min(*ratios, 1) / 1.5, max(*ratios, 1) * 1.5))
    axes.margins(y=0.01)
    axes.tick_params("y", labelsize=8, length=0)
    _ratio_axis(axes.xaxis, "Speed relative to the fastest peer")
    _save(figure, path)


def sweep_chart(records: Sequence[Record], hardware: str, path: Path) -> None:
    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    for smooth, color, label in (
        (True, _AHEAD, "prime factors up to 13"),
        (False, _AWKWARD, "a larger prime factor"),
    ):
        chosen = [r for r in records if (largest_prime_factor(int(r["case"])) <= 13) == smooth]
        lengths, ratios = [int(r["case"]) for r in chosen], [r["ratio"] for r in chosen]
        axes.scatter(lengths, ratios, 14, color, label=label)
    axes.axhline(1, color=_INK, linewidth=1)
    axes.set_yscale("log", base=2)
    axes.set(title=hardware, xscale="log", xlabel="Length of the complex64 FFT")
    axes.legend(frameon=False)
    _ratio_axis(axes.yaxis, "Speed relative to cuFFT")
    _save(figure, path)
