"""What each count of a method's work costs, from fits to measured times."""

from __future__ import annotations

from collections.abc import Mapping

# Microseconds for each count: in general, fitted to an H100, and for half precision on tensor
# cores, fitted to an H200 too. Counts are totals within a group. The groups overlap in time, but
# for "serial", so the largest of them all but decides.
_WEIGHTS: dict[str, dict[str, tuple[float, float]]] = {
    "serial": {
        "tiled": (1.29, 1.49),
        "tiled in turn": (1.59, 1.75),
        "hopper": (1.64, 1.53),
        "cluster": (0.0177, 0.014),
        "fill": (0.00448, 0.00302),
        "box sums": (1.89e-05, 9.69e-06),
        "run sums": (5.78e-05, 4.18e-05),
        "single sums": (0.000103, 9.57e-05),
        "pack": (1.14, 1.39),
        "packed bytes": (3.03e-07, 2.67e-07),
        "narrow reads": (8.65e-08, 5.64e-08),
        "two planes": (8.95, 0),
        "parts": (1.23, 1.41),
        "part bytes": (3.51e-07, 2.96e-07),
        "single parts": (1.36e-06, 1.68e-06),
        "tiled runs": (9e-05, 9.3e-05),
        "tiled singles": (0.000122, 0.000114),
        "shallow rows": (0, 0.000768),
        "last sums": (0, 3.24e-05),
        "power": (0, 4.25e-10),
    },
    "tensor cores": {
        "words": (2.92e-07, 3.4e-07),
        "split": (1.58e-06, 0),
        "wide": (1.11e-06, 0),
        "f64": (5.53e-07, 0),
        "fma": (1.12e-06, 0),
        "wgmma": (1.9e-05, 1.23e-05),
        "lone wgmma": (3.67e-06, 2.5e-07),
        "promotions": (1.41e-05, 0),
        "wgmma rows": (0.000263, 0.000286),
    },
    "issue": {
        "copies": (0.0001, 0.000144),
        "narrow copies": (6.8e-05, 5.83e-05),
        "loads": (6.25e-05, 6.07e-05),
        "fragments": (4.63e-06, 2.77e-06),
        "conversions": (1.18e-05, 0),
        "rows": (0.000589, 0.000504),
        "odd rows": (0.000189, 0.000471),
        "outside rows": (0.0005, 0.000266),
        "ragged panels": (0.000688, 0.000713),
        "hopper steps": (0.0415, 0.0186),
        "straddling copies": (0, 6.54e-06),
    },
    "latency": {
        "rounds": (0.000556, 0.000537),
        "copy steps": (0.0995, 0.113),
        "load steps": (0.218, 0.245),
        "thread accesses": (0.00303, 0.00305),
        "warp work": (9.42e-06, 0),
        "warp words": (2.34e-06, 9.77e-07),
        "stage steps": (1.11, 0.786),
    },
    "cache": {
        "tile bytes": (1.05e-07, 1.45e-07),
        "box bytes": (9.39e-08, 6.03e-08),
        "odd box bytes": (8.5e-08, 2.57e-08),
        "straddling box bytes": (0, 4.78e-08),
        "unused bytes": (0, 6.61e-08),
    },
    "memory": {
        "cached bytes": (3.24e-07, 2.58e-07),
        "uncached bytes": (3.34e-07, 3.2e-07),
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
