"""The rows: each function of the table, in each variant, on each kind of array."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace

import scipy.fft

from benchmarks.width.samples import grown, written_out
from benchmarks.width.sizes import LARGE, TINY, Size
from ferrum_numba.fft.reuse import TRANSFORMS
from tests.operations.records import Operation, Sample, resolve
from tests.operations.table import TABLES

VARIANTS = ("tiny", "large", "odd", "drawn", "short", "axis", "strided", "permuted", "float64")
LIBRARIES = {"cpu": ("numpy", "torch"), "cuda": ("torch", "cupy")}
# The last are ways to reach the transforms: as SciPy's backend, and from a function of Numba's.
KINDS = {
    "cpu": (*LIBRARIES["cpu"], "tensor", "scipy", "njit"),
    "cuda": (*LIBRARIES["cuda"], "tensor", "scipy"),
}
# No peer takes the arguments of these records, or they have no result to compare.
_LEFT_OUT = (
    "as_strided", "empty", "empty_like", "finfo", "iinfo", "dnn.rms_norm:residual", "fft.plan",
    "fuse",
)  # fmt: skip
_IN_NJIT = ("fft.fft", "fft.ifft", "fft.rfft", "fft.irfft")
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

    @property
    def arrays(self) -> str:
        """The kind of the arrays that we are given."""
        if self.kind in ("scipy", "njit"):
            return "numpy" if self.device == "cpu" else "cupy"
        return self.kind

    @property
    def exists(self) -> bool:
        if self.kind == "njit":
            return self.label in _IN_NJIT
        if self.kind == "scipy":
            return self.label.removeprefix("fft.") in TRANSFORMS.keys() & set(dir(scipy.fft))
        if self.label.endswith("_c2c_pow2"):
            return self.kind == "numpy"
        return bool(self.sample.arrays) or self.kind == KINDS[self.device][0]

    @property
    def is_usual(self) -> bool:
        """Large inputs run the same kernels through every interface."""
        has_own_path = self.variant == "large" and self.kind in ("scipy", "njit")
        return self.variant == "tiny" or self.kind == KINDS[self.device][0] or has_own_path


def _samples(size: Size) -> dict[str, tuple[Operation, Sample]]:
    """By label. Of several names for one function, only the first is kept.

    A sparse record converts a dense matrix in each call, so `domains/sparse.py` times those.
    """
    records = {
        record.name: (record, grown(record.samples[0], "" if size is TINY else module, size))
        for module, table in TABLES.items()
        for record in table
        if isinstance(record, Operation) and record.name not in _LEFT_OUT and module != "sparse"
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
    candidates = (replace(case, kind=kind) for case in cases for kind in KINDS[device])
    return [case for case in candidates if case.exists]
