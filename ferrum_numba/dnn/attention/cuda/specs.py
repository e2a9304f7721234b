"""What the kernels are compiled for, and what they are passed.

A block keeps some rows resident and streams others past them. The forward pass and the gradient of
the queries keep queries and stream keys; the gradients of keys and values do the opposite.
"""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES
from ferrum_numba.blas.cuda.hopper import GROUP_ROWS, GROUP_THREADS, SWIZZLE_BYTES, WARP_ROWS
from ferrum_numba.blas.cuda.operands import Steps
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.attention.problem import OF_VALUES

ROW_BYTES = 128  # that shared memory swizzles as one
PLAIN_WARPS = 4
SUMMARY_LANES = 8
MOST_PARTS = 128
LONGEST_STEP = 128
SUMMARIES = "reference", "delta"


@dataclass(frozen=True)
class Form:
    """One access takes `run` elements of an array's row, which divides its columns."""

    name: str
    dtype: DType
    dense: bool
    run: int
    alignment: int

    @staticmethod
    def of(name: str, x: Matrix, columns: int, run: int) -> Form:
        nbytes = run * x.dtype.itemsize
        if x.has_dense_rows and x.row_alignment % nbytes == 0 == columns % run:
            return Form(name, x.dtype, True, run, nbytes)
        return Form(name, x.dtype, x.has_dense_rows, 1, x.element_alignment)

    @property
    def is_wide(self) -> bool:
        return self.alignment == WIDEST_ACCESS


@dataclass(frozen=True)
class Setting:
    """`widths` are rounded up to 16. `wants` names the gradients, of which a forward pass has none.

    If it `folds`, the scale joins the exponential's multiplication, and scores stay unscaled. If it
    is `split`, the last batch axis is of parts of the keys, and "lse" takes a peak and a total.
    """

    forms: tuple[Form, ...]
    widths: tuple[int, int]
    wants: tuple[str, ...]
    causal: bool
    folds: bool
    split: bool
    architecture: int

    def form(self, name: str) -> Form | None:
        return next((form for form in self.forms if form.name == name), None)

    def width(self, name: str) -> int:
        return self.widths[name in OF_VALUES]

    @property
    def dtype(self) -> DType:
        return next(form.dtype for form in self.forms if form.name == "query")

    @property
    def kind(self) -> str:
        """Of the tensor cores' operands."""
        return "f16" if self.dtype.name == "float16" else "bf16"

    @property
    def by_key(self) -> bool:
        return bool(self.wants) and "grad_query" not in self.wants

    @property
    def resident(self) -> tuple[str, ...]:
        names = ("key", "value") if self.by_key else ("query", "grad_out")
        return names[:1] if self.wants in ((), ("grad_value",)) else names

    @property
    def streamed(self) -> tuple[str, ...]:
        return ("query", "grad_out") if self.by_key else ("key", "value")

    @property
    def hides(self) -> bool:
        """Whether some keys are not to be looked at, as opposed to being given no weight."""
        mask = self.form("mask")
        return self.causal or (mask is not None and mask.dtype.kind == "b")


class Constants(NamedTuple):
    """`grid` has the sizes of a launch's work, innermost first: tiles, heads and the batch."""

    steps: tuple[Steps, ...]
    grid: tuple[Divisor, ...]
    total: Any
    queries: Any
    keys: Any
    widths: tuple[Any, Any]
    group: Divisor
    page: Divisor
    pages: Any
    scale: Any
    paired_tiles: Any


class Built:
    """A kernel's record, whose code is imported only when it has to be compiled."""

    builder: ClassVar[str]

    def build(self) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.builder}")(self)


@dataclass(frozen=True)
class Kernel(Built):
    setting: Setting

    @property
    def resources(self) -> Resources:
        return Resources(PLAIN_WARPS * WARP, follows=self.setting.architecture >= 90)


class RowsKernel(Kernel):
    builder = "rows:build"


class SummaryKernel(Kernel):
    builder = "passes:build_summary"


@dataclass(frozen=True)
class JoiningKernel(Kernel):
    """For up to so many `parts`, a multiple of 32."""

    parts: int
    builder = "passes:build_joining"


@dataclass(frozen=True)
class TiledKernel(Kernel):
    """`mma.sync` on `rows` resident rows, and `step` streamed ones in each of the `stages`.

    If it `splits_once`, float32 lies in shared memory as three planes, and the next step waits in
    registers.
    """

    rows: int
    step: int
    splits_once: bool
    builder = "tiled:build"

    @property
    def stages(self) -> int:
        return 1 if self.splits_once else 2

    def pitch(self, name: str) -> int:
        """Of a row in all the planes."""
        planes, size = (3, 2) if self.splits_once else (1, self.setting.dtype.itemsize)
        return planes * max(ROW_BYTES, 1 << (self.setting.width(name) * size - 1).bit_length())

    @property
    def resident_bytes(self) -> int:
        return self.rows * sum(map(self.pitch, self.setting.resident))

    @property
    def stage_bytes(self) -> int:
        return self.step * sum(map(self.pitch, self.setting.streamed))

    @property
    def resources(self) -> Resources:
        shared = self.resident_bytes + self.stages * self.stage_bytes
        threads, follows = self.rows // WARP_ROWS * WARP, self.setting.architecture >= 90
        return Resources(threads, shared, follows=follows)


@dataclass(frozen=True)
class HopperKernel(Kernel):
    """`wgmma` by `groups` of four warps, which take `step` streamed rows at a time.

    A mask is copied in bulk too if it has a `mask_pitch`, the bytes of a row of its tiles.
    """

    groups: int
    step: int
    shared_limit: int
    mask_pitch: int = 0
    builder = "hopper:build"

    @property
    def rows(self) -> int:
        return self.groups * GROUP_ROWS

    def pitch(self, name: str) -> int:
        return round_up(2 * self.setting.width(name), ROW_BYTES)

    @property
    def resident_bytes(self) -> int:
        return self.rows * sum(map(self.pitch, self.setting.resident))

    @property
    def stage_bytes(self) -> int:
        """For a tile of either streamed array. Queries have their summaries after them."""
        tile = self.step * max(map(self.pitch, self.setting.streamed))
        return tile + SWIZZLE_BYTES * self.setting.by_key

    @property
    def rings(self) -> list[tuple[int, int]]:
        """The stages and the bytes of each, for the resident rows, the streamed, and any mask."""
        masks = [(2, self.rows * self.mask_pitch)] if self.mask_pitch else []
        room = self.shared_limit - 2 * SWIZZLE_BYTES - 2 * self.rows * self.mask_pitch
        resident = 2 if 2 * self.resident_bytes + 5 * self.stage_bytes <= room else 1
        streamed = min(MOST_STAGES, (room - resident * self.resident_bytes) // self.stage_bytes)
        return [(resident, self.resident_bytes), (streamed, self.stage_bytes), *masks]

    @property
    def tile_bytes(self) -> int:
        return sum(stages * nbytes for stages, nbytes in self.rings)

    @property
    def resources(self) -> Resources:
        shared = self.tile_bytes + 2 * SWIZZLE_BYTES  # with the barriers, and room to align
        return Resources((self.groups + 1) * GROUP_THREADS, shared, follows=True)
