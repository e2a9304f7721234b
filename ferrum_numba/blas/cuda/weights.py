"""What each count of a method's work costs, from fits to measured times."""

from __future__ import annotations

from collections.abc import Mapping

# Microseconds for each count: in general, fitted to an H100, and for half precision on tensor
# cores, fitted to an H200. Counts are totals within a group. The groups overlap in time, but for
# "serial", so the largest of them all but decides.
_WEIGHTS: dict[str, dict[str, tuple[float, float]]] = {
    "serial": {
        "tiled": (1.29, 1.45),
        "tiled in turn": (1.59, 1.69),
        "hopper": (1.64, 1.46),
        "cluster": (0.0177, 0.0148),
        "fill": (0.00448, 0.00297),
        "box sums": (1.89e-05, 1.06e-05),
        "run sums": (5.78e-05, 4.74e-05),
        "single sums": (0.000103, 8.79e-05),
        "pack": (1.14, 1.37),
        "packed bytes": (3.03e-07, 2.55e-07),
        "narrow reads": (8.65e-08, 6.2e-08),
        "two planes": (8.95, 0),
        "parts": (1.23, 1.36),
        "part bytes": (3.51e-07, 2.47e-07),
        "single parts": (1.36e-06, 1.97e-06),
        "tiled runs": (9e-05, 0.000104),
        "tiled singles": (0.000122, 0.000115),
        "shallow rows": (0, 0.00094),
        "last sums": (0, 3e-05),
        "power": (0, 3.73e-10),
    },
    "tensor cores": {
        "words": (2.92e-07, 3.16e-07),
        "split": (1.58e-06, 0),
        "wide": (1.11e-06, 0),
        "f64": (5.53e-07, 0),
        "fma": (1.12e-06, 0),
        "wgmma": (1.9e-05, 1.33e-05),
        "lone wgmma": (3.67e-06, 3.96e-07),
        "promotions": (1.41e-05, 0),
        "wgmma rows": (0.000263, 0.000205),
    },
    "issue": {
        "copies": (0.0001, 0.000127),
        "narrow copies": (6.8e-05, 5.35e-05),
        "loads": (6.25e-05, 5.73e-05),
        "fragments": (4.63e-06, 2.99e-06),
        "conversions": (1.18e-05, 0),
        "rows": (0.000589, 0.000471),
        "odd rows": (0.000189, 0.000427),
        "outside rows": (0.0005, 0.000322),
        "ragged panels": (0.000688, 0.000706),
        "hopper steps": (0.0415, 0.0311),
        "straddling copies": (0, 7.38e-06),
    },
    "latency": {
        "rounds": (0.000556, 0.000542),
        "copy steps": (0.0995, 0.114),
        "load steps": (0.218, 0.238),
        "thread accesses": (0.00303, 0.00306),
        "warp work": (9.42e-06, 0),
        "warp words": (2.34e-06, 1.22e-06),
        "stage steps": (1.11, 0.769),
    },
    "cache": {
        "tile bytes": (1.05e-07, 1.45e-07),
        "box bytes": (9.39e-08, 5.13e-08),
        "odd box bytes": (8.5e-08, 3.55e-08),
        "straddling box bytes": (0, 4.12e-08),
        "unused bytes": (0, 7.56e-08),
    },
    "memory": {
        "cached bytes": (3.24e-07, 2.7e-07),
        "uncached bytes": (3.34e-07, 2.14e-07),
    },
}
_SHARPNESS = 4
_GROUPS = {name: (i, x) for i, group in enumerate(_WEIGHTS.values()) for name, x in group.items()}


def microseconds_of(counts: Mapping[str, float], of_halves: bool) -> float:
    totals = [0.0] * len(_WEIGHTS)
    for name, count in counts.items():
        group, weights = _GROUPS[name]
        totals[group] += weights[of_halves] * count
    return totals[0] + sum(total**_SHARPNESS for total in totals[1:]) ** (1 / _SHARPNESS)
