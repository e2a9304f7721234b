"""What the kernels are compiled for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES
from ferrum_numba.blas.cuda.hopper import GROUP_ROWS, GROUP_THREADS, SWIZZLE_BYTES
from ferrum_numba.core.dtypes import DType
from ferrum_numba.dnn.quantization.formats import Format

LINES, ROWS = 16, 8  # of the weight and of the input, in one `mma`
CHUNK_BYTES, SEGMENT_BYTES = 128, 16  # of each line, in a stage and in one read of it
STAGE_BYTES = LINES * CHUNK_BYTES
STEP = 128  # of depth, in a stage of Hopper's input


@dataclass(frozen=True)
class Setting:
    """`group` is 0 if a line has one scale. If `ragged`, the last chunk of a line is not whole."""

    format: Format
    dtype: DType
    scale_dtype: DType
    scale_alignment: int
    group: int
    has_bias: bool
    ragged: bool

    @property
    def chunk(self) -> int:
        return CHUNK_BYTES * self.format.per_byte


@dataclass(frozen=True)
class FewRowsKernel:
    """A block takes 16 lines of the weight and `tiles` of 8 rows. Its warps take chunks in turn."""

    setting: Setting
    tiles: int
    warps: int
    stages: int
    threads_per_sm: int

    @property
    def resources(self) -> Resources:
        threads, shared = WARP * self.warps, self.warps * self.stages * STAGE_BYTES
        return Resources(threads, shared, min(16, self.threads_per_sm // threads))

    def build(self) -> Any:
        from ferrum_numba.dnn.quantization.cuda.few_rows import build

        return build(self)


@dataclass(frozen=True)
class HopperKernel:
    """Each of the `groups` of four warps takes 64 lines, and all take the same `rows`.

    A cluster shares the depth in `parts`. If it `folds`, a group's scale multiplies its codes, and
    otherwise their sum. Results are written in runs of `run`.
    """

    setting: Setting
    groups: int
    rows: int
    parts: int
    folds: bool
    run: int
    shared_limit: int

    @property
    def lines(self) -> int:
        return self.groups * GROUP_ROWS

    @property
    def rings(self) -> list[tuple[int, int]]:
        """The stages and the bytes of each, for the weight and the input, of about one depth."""
        chunk, step = self.lines * CHUNK_BYTES, self.rows * STEP * 2
        room = self.shared_limit - 3 * SWIZZLE_BYTES
        chunks = min(MOST_STAGES, max(2, room // (chunk + self.setting.format.per_byte * step)))
        return [(chunks, chunk), (min(MOST_STAGES, (room - chunks * chunk) // step), step)]

    @property
    def sums_pitch(self) -> int:
        return 4 * self.lines + 16

    @property
    def tile_bytes(self) -> int:
        """The sums take the rings' place at the end."""
        return max(sum(n * nbytes for n, nbytes in self.rings), self.rows * self.sums_pitch)

    @property
    def resources(self) -> Resources:
        shared = self.tile_bytes + 2 * SWIZZLE_BYTES  # with the barriers, and room to align
        threads = self.groups * GROUP_THREADS
        return Resources(threads, shared, 1, self.parts, follows=True)

    def build(self) -> Any:
        from ferrum_numba.dnn.quantization.cuda.hopper import build

        return build(self)
