"""The five formats."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.sparse import parts
from ferrum_numba.sparse.base import snapshot, sparray
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.patterns import Coordinates, Pattern, Shape
from ferrum_numba.sparse.structure import (
    counting,
    directly,
    gathered,
    index_dtype,
    run_of_each,
    scatter,
)
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.tensor import Tensor


def _expect(given: Any, *names: str) -> None:
    if len(given) != len(names):
        raise ValueError(f"expected ({', '.join(names)}), got a tuple of {len(given)}")


class _WithPointers(sparray):
    _pattern: Pattern

    @property
    def indices(self) -> Tensor:
        return snapshot(self._pattern.indices)

    @property
    def indptr(self) -> Tensor:
        return snapshot(self._pattern.indptr)

    @property
    def has_canonical_format(self) -> bool:
        """Whether the indices of each line are sorted and differ."""
        return self._pattern.is_canonical()

    def _parts(self) -> tuple[Any, ...]:
        return self._data, self._pattern.indices, self._pattern.indptr


class _Lines(_WithPointers):
    """It stores the compressed rows of itself, or for a `_step` of -1 those of its transpose."""

    _step: int

    def _take_lines(self, lines: Compressed) -> None:
        self._pattern, self._data, self._lines = lines.pattern, lines.values, lines
        self.shape, self.analyses = lines.shape[:: self._step], {}  # type: ignore[assignment]

    @classmethod
    def _of_lines(cls, lines: Compressed) -> Any:
        array = cls._blank()
        array._take_lines(lines)
        return array

    def _holding(self, data: Tensor) -> Any:
        return self._of_lines(Compressed(self._pattern, data))

    def _take_parts(self, given: Any, shape: Any, dtype: Any, device: Device) -> None:
        _expect(given, "data", "indices", "indptr")
        values = parts.own_values("data", given[0], dtype, device, 1)
        stored = shape and shape[:: self._step]
        self._take_lines(Compressed(*parts.compressed_parts(values, given[1], given[2], stored)))

    def _diagonal(self, k: int) -> Tensor:
        return self._lines.diagonal(k * self._step)

    def sum_duplicates(self) -> None:
        """Sort each line and add up its duplicates, in place."""
        self._take_lines(self._lines.canonical())

    def eliminate_zeros(self) -> None:
        """Drop the stored zeros, in place."""
        self._take_lines(directly(self._lines.without_zeros)())


class csr_array(_Lines):
    """Compressed sparse rows.

    `arg1` is a dense matrix, a sparse one (ours or SciPy's), a shape, `(data, (row, col))` or
    `(data, indices, indptr)`. The parts may be arrays of any kind. As with `asarray`, host data
    goes to the default device unless `device` says otherwise.

    >>> csr_array(([2.0, 3.0], [1, 0], [0, 1, 2]), device="cpu") @ np.array([1.0, 10.0])
    array([20.,  3.])
    """

    format, _step = "csr", 1

    def _take_matrix(self, matrix: Compressed) -> None:
        self._take_lines(matrix)

    def _matrix(self) -> Compressed:
        return self._lines

    @property
    def T(self) -> csc_array:
        return csc_array._of_lines(self._lines)


class csc_array(_Lines):
    """Compressed sparse columns, made as a `csr_array` is."""

    format, _step = "csc", -1

    def _take_matrix(self, matrix: Compressed) -> None:
        self._take_lines(matrix.transposed())

    def _matrix(self) -> Compressed:
        return self._lines.transposed()

    def _transposed_matrix(self) -> Compressed:
        return self._lines

    @property
    def T(self) -> csr_array:
        return csr_array._of_lines(self._lines)


class coo_array(sparray):
    """Coordinates: made as a `csr_array` is, but for its parts. Duplicates stay, and add up."""

    format = "coo"
    _listed: Pattern | None = None  # the compressed rows whose entries these are, if any

    @property
    def row(self) -> Tensor:
        return snapshot(self._coordinates.rows)

    @property
    def col(self) -> Tensor:
        return snapshot(self._coordinates.columns)

    @property
    def coords(self) -> tuple[Tensor, Tensor]:
        return self.row, self.col

    def _take_coordinates(self, coordinates: Coordinates, values: Tensor) -> None:
        self._coordinates, self._data, self.shape = coordinates, values, coordinates.shape

    def _take_matrix(self, matrix: Compressed) -> None:
        rows, columns = matrix.pattern.find_rows(), matrix.pattern.indices
        self._take_coordinates(Coordinates(matrix.shape, rows, columns), matrix.values)
        self._listed = matrix.pattern

    def _take_parts(self, given: Any, shape: Shape | None, dtype: Any, device: Device) -> None:
        _expect(given, "data", "(row, col)")

    def _parts(self) -> tuple[Any, ...]:
        return self._data, (self._coordinates.rows, self._coordinates.columns)

    def _find_matrix(self) -> Compressed:
        if self._listed is not None:
            return Compressed(self._listed, self._data).canonical()
        return Compressed.assembled(self._coordinates.assembly(), self._data)

    def _find_transposed(self) -> coo_array:
        swapped = Coordinates(self.shape[::-1], self._coordinates.columns, self._coordinates.rows)
        return self._blank(_coordinates=swapped, _data=self._data, shape=swapped.shape)

    def sum_duplicates(self) -> None:
        """Sort by row and column and add up the duplicates, in place."""
        directly(self._take_matrix)(self._matrix())


class bsr_array(_WithPointers):
    """Compressed rows of dense blocks. Its `data` has the shape (blocks, *blocksize).

    It is made as a `csr_array` is. The `blocksize` is that of the parts, or by default (1, 1).
    """

    format = "bsr"

    def __init__(
        self,
        arg1: Any,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        copy: bool = False,
        blocksize: Any = None,
        *,
        device: Device | str | None = None,
    ) -> None:
        self._wanted = None if blocksize is None else parts.as_shape(blocksize, "blocksize")
        super().__init__(arg1, shape, dtype, copy, device=device)

    @property
    def blocksize(self) -> Shape:
        return self._data.shape[1], self._data.shape[2]

    def _stores_as(self, other: sparray) -> bool:
        return isinstance(other, bsr_array) and self._wanted in (None, other.blocksize)

    @staticmethod
    def _in_blocks(shape: Shape, blocksize: Any) -> Shape:
        if 0 in blocksize or shape[0] % blocksize[0] or shape[1] % blocksize[1]:
            raise ValueError(f"shape {shape} must be a multiple of the blocksize {blocksize}")
        return shape[0] // blocksize[0], shape[1] // blocksize[1]

    def _take_parts(self, given: Any, shape: Shape | None, dtype: Any, device: Device) -> None:
        _expect(given, "data", "indices", "indptr")
        values = parts.own_values("data", given[0], dtype, device, 3)
        _, down, across = values.shape
        if self._wanted not in (None, (down, across)):
            raise ValueError(f"blocksize is {self._wanted}, but data has shape {values.shape}")
        blocks = self._in_blocks(shape or (0, 0), (down, across))
        self._pattern, self._data = parts.compressed_parts(
            values, given[1], given[2], shape and blocks
        )
        self.shape = parts.as_shape(
            (self._pattern.shape[0] * down, self._pattern.shape[1] * across)
        )

    def _take_matrix(self, matrix: Compressed) -> None:
        down, across = blocksize = self._wanted or (1, 1)
        blocks, matrix = self._in_blocks(matrix.shape, blocksize), matrix.canonical()
        rows, columns = matrix.pattern.find_rows(), matrix.pattern.indices
        pattern, sources = Coordinates(blocks, rows // down, columns // across).assembly()
        data = xp.zeros((pattern.entries, down, across), matrix.dtype, device=matrix.device)
        within = gathered(rows % down, sources.indices).astype(np.int64) * across
        within += gathered(columns % across, sources.indices)
        places = sources.find_rows().astype(np.int64) * (down * across) + within
        scatter(data.reshape(data.size), places, gathered(matrix.values, sources.indices))
        self._pattern, self._data, self.shape = pattern, data, matrix.shape

    def _find_matrix(self) -> Compressed:
        (down, across), pattern = self.blocksize, self._pattern
        index = index_dtype(self.shape, self.nnz)
        starts, lengths = (
            each.astype(index)[:, None] for each in (pattern.indptr, pattern.lengths())
        )
        indptr = xp.full(self.shape[0] + 1, self.nnz, index, device=self.device)
        firsts = (starts[:-1] * down + lengths * counting(down, starts)) * across
        indptr[:-1] = firsts.reshape(self.shape[0])
        rows = run_of_each(indptr, self.nnz)
        along = counting(self.nnz, rows) - gathered(indptr, rows)
        blocks = gathered(starts[:, 0], rows // down) + along // across
        columns = gathered(pattern.indices.astype(index), blocks) * across + along % across
        places = (blocks * down + rows % down) * across + along % across
        values = gathered(self._data.reshape(self.nnz), places)
        return Compressed(Pattern(self.shape, indptr, columns), values)

    def _find_transposed(self) -> bsr_array:
        pattern, order = self._pattern.transposed()
        data = xp.ascontiguousarray(gathered(self._data, order).mT)
        return self._blank(_pattern=pattern, _data=data, shape=self.shape[::-1], _wanted=None)


class ell_array(sparray):
    """Rows padded to one length. It is made as a `csr_array` is, or from `(data, indices)`.

    Both have a row for each of the matrix's. An index of -1 is padding, whose value is ignored.
    """

    format = "ell"

    @property
    def indices(self) -> Tensor:
        return snapshot(self._indices)

    @property
    def nnz(self) -> int:
        """The number of stored values, without the padding."""
        return self._matrix().pattern.entries

    def _names_coordinates(self, second: Any) -> bool:
        return isinstance(second, tuple)

    def _take_parts(self, given: Any, shape: Shape | None, dtype: Any, device: Device) -> None:
        _expect(given, "data", "indices")
        data = parts.own_values("data", given[0], dtype, device, 2)
        indices = parts.own_indices("indices", given[1], device, 2)
        if data.shape != indices.shape:
            raise ValueError(f"data has shape {data.shape} but indices has shape {indices.shape}")
        width = parts.checked_size("indices", indices, None if shape is None else shape[1], -1)
        self._data, self._indices, self.shape = data, indices, (len(data), width)

    def _take_matrix(self, matrix: Compressed) -> None:
        pattern, shape = matrix.pattern, (matrix.shape[0], matrix.pattern.longest_row())
        data = xp.zeros(shape, matrix.dtype, device=matrix.device)
        indices = xp.full(shape, -1, pattern.index, device=matrix.device)
        rows = pattern.find_rows()
        along = counting(pattern.entries, rows) - gathered(pattern.indptr, rows)
        places = rows.astype(np.int64) * shape[1] + along
        scatter(data.reshape(data.size), places, matrix.values)
        scatter(indices.reshape(data.size), places, pattern.indices)
        self._data, self._indices, self.shape = data, indices, matrix.shape

    def _parts(self) -> tuple[Any, ...]:
        return self._data, self._indices

    def _find_matrix(self) -> Compressed:
        size, indices = self._data.size, self._indices
        indptr = xp.arange(self.shape[0] + 1, device=self.device) * indices.shape[1]
        padded = Compressed(
            Pattern(self.shape, indptr, indices.reshape(size)), self._data.reshape(size)
        )
        return padded.picked(*padded.pattern.selected(padded.pattern.indices >= 0))

    def to_scipy(self) -> Any:
        """A copy on the host, in SciPy's `csr_array`."""
        return self.tocsr().to_scipy()
