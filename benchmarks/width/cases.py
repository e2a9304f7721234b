"""The rows: each function of the table, in each variant, on each kind of array."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.width.samples import grown, written_out
from benchmarks.width.sizes import LARGE, TINY, Size
from tests.operations.records import Operation, Sample, resolve
from tests.operations.table import TABLES

VARIANTS = ("tiny", "large", "odd", "drawn", "short", "axis", "strided", "permuted", "float64")
KINDS = {"cpu": ("numpy", "torch", "tensor"), "cuda": ("torch", "cupy", "tensor")}
# No peer takes the arguments of these records, or they have no result to compare.
_LEFT_OUT = ("as_strided", "empty", "empty_like", "finfo", "iinfo", "dnn.rms_norm:residual")
_DOUBLE = {"float32": "float64", "complex64": "complex128"}


@dataclass(frozen=True)
class Case:
    operation: Operation
    label: str
    variant: str
    sample: Sample
    dtype: str | None
    device: str
    kind: str = ""

    @property
    def function_name(self) -> str:
        return self.label.partition(":")[0]

    @property
    def name(self) -> str:
        return f"{self.label}/{self.variant}/{self.kind}"


def _samples(size: Size) -> dict[str, tuple[Operation, Sample]]:
    """By label. Of several names for one function, only the first is kept."""
    records = {
        record.name: (record, grown(record.samples[0], "" if size is TINY else module, size))
        for module, table in TABLES.items()
        for record in table
        if isinstance(record, Operation) and record.name not in _LEFT_OUT
    }
    for label, sample in written_out(size).items():
        records[label] = records.get(label, records[label.partition(":")[0]])[0], sample
    first_names = {resolve(label): label.partition(":")[0] for label in reversed(records)}
    return {
        label: pair
        for label, pair in records.items()
        if first_names[resolve(label)] == label.partition(":")[0]
    }


def _on_another_axis(case: Case) -> Sample | None:
    sample = case.sample
    parameters = inspect.signature(resolve(case.label)).parameters
    for name in {"axis", "dim"} & set(list(parameters)[len(sample.arguments) :]):
        if len(sample.arrays[0].shape) > 1 and (name in sample.options or len(sample.arrays) == 1):
            return Sample(*sample.arguments, **sample.options | {name: -2})
    return None


def _variants(device: str, seed: int) -> Iterator[Case]:
    """A variant that would only repeat another is left out, as are signals too short to filter."""
    large = LARGE[device]
    sizes = {"tiny": TINY, "large": large, "odd": large.odd(), "drawn": large.drawn(seed)}
    seen = set()
    for variant, size in (sizes | {"short": large.with_short_lines()}).items():
        for label, (operation, sample) in _samples(size).items():
            shown = label, repr(sample)
            if shown in seen or (variant == "short" and label.startswith("signal.")):
                continue
            seen.add(shown)
            case = Case(operation, label, variant, sample, operation.dtypes[0], device)
            yield case
            if variant != "large" or not sample.arrays:
                continue
            if other := _on_another_axis(case):
                yield replace(case, variant="axis", sample=other)
            yield replace(case, variant="strided")
            if len(sample.arrays[0].shape) > 1:
                yield replace(case, variant="permuted")
            if case.dtype in _DOUBLE:
                yield replace(case, variant="float64", dtype=_DOUBLE[case.dtype])


def every_case(device: str, seed: int) -> list[Case]:
    """Variant by variant, so that neighbours share their inputs."""
    cases = sorted(_variants(device, seed), key=lambda case: VARIANTS.index(case.variant))
    return [replace(case, kind=kind) for case in cases for kind in KINDS[device]]
