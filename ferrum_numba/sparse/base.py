"""What the formats share: their arithmetic and conversions, all by way of compressed rows."""

from __future__ import annotations

import numbers
import operator
import sys
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.registry import as_device
from ferrum_numba.sparse import combining, parts, products
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.patterns import Coordinates, Shape
from ferrum_numba.sparse.structure import analysis, directly, scatter
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import strided

FORMATS: dict[str, type[sparray]] = {}
_COMMON = Tensor, np.ndarray


def is_scipys(x: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(x)


def is_array(x: Any) -> bool:
    return isinstance(x, list | tuple) or any(
        hasattr(type(x), name) for name in ("__array__", "__dlpack__", "__cuda_array_interface__")
    )


def read_only(x: Tensor) -> Tensor:
    view = x[...]
    view._writable = False
    return view


def snapshot(indices: Tensor) -> Tensor:
    """A copy, since another library could write to a view of what the kernels trust."""
    return read_only(indices.copy())


def _rebuilt(cls: type[sparray], given: Any, shape: Shape, device: Device) -> sparray:
    return cls(given, shape, device=device)


class sparray:
    """The base of the sparse arrays. They have two dimensions, and hold float32 or float64.

    An array owns copies of what it was made from, and its entries never change; `with_data` gives
    one with other values. Its parts are read-only Tensors.
    """

    format: ClassVar[str]
    ndim = 2
    __array_ufunc__ = None  # so that `numpy_array @ sparse_array` comes here

    shape: Shape
    analyses: dict[Any, Any]
    _data: Tensor

    def __init_subclass__(cls) -> None:
        if "format" in vars(cls):
            FORMATS[cls.format] = cls

    @directly
    def __init__(
        self,
        arg1: Any,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        copy: bool = False,
        *,
        device: Device | str | None = None,
    ) -> None:
        self.analyses, shape = {}, None if shape is None else parts.as_shape(shape)
        if isinstance(arg1, sparray):
            self._take_array(arg1, dtype, arg1.device if device is None else as_device(device))
        elif is_scipys(arg1):
            self._take_array(_from_scipy(arg1, dtype, as_device(device)), dtype, as_device(device))
        elif not isinstance(arg1, tuple):
            self._take_matrix(parts.compressed_dense(arg1, dtype, parts.device_for(device, arg1)))
        elif len(arg1) == 2 and all(isinstance(size, numbers.Integral) for size in arg1):
            none = np.empty(0, np.int32)
            self._take_triples(none, (none, none), parts.as_shape(arg1), dtype, device)
        elif len(arg1) == 2 and self._names_coordinates(arg1[1]):
            self._take_triples(arg1[0], arg1[1], shape, dtype, device)
        else:
            self._take_parts(arg1, shape, dtype, parts.device_for(device, *arg1))
        if shape not in (None, self.shape):
            raise ValueError(f"shape is {shape}, but the matrix has shape {self.shape}")

    # What a format provides.

    def _take_parts(self, given: Any, shape: Shape | None, dtype: Any, device: Device) -> None:
        raise NotImplementedError

    def _take_matrix(self, matrix: Compressed) -> None:
        raise NotImplementedError

    def _parts(self) -> tuple[Any, ...]:
        """What `_take_parts` takes."""
        raise NotImplementedError

    def _find_matrix(self) -> Compressed:
        raise NotImplementedError

    def _names_coordinates(self, second: Any) -> bool:
        return True

    def _take_coordinates(self, coordinates: Coordinates, values: Tensor) -> None:
        self._take_matrix(Compressed.assembled(coordinates.assembly(), values))

    def _take_triples(self, data: Any, both: Any, shape: Any, dtype: Any, device: Any) -> None:
        if len(both) != 2:
            raise ValueError(f"expected (data, (row, col)), got {len(both)} arrays of indices")
        place = parts.device_for(device, data, *both)
        values = parts.own_values("data", data, dtype, place, 1)
        rows, columns = map(parts.own_indices, ("row", "col"), both, (place, place))
        if not values.size == rows.size == columns.size:
            raise ValueError(
                f"data, row and col must have one length, got {values.size}, {rows.size} and "
                f"{columns.size}"
            )
        height, width = map(
            parts.checked_size, ("row", "col"), (rows, columns), shape or (None, None)
        )
        self._take_coordinates(Coordinates((height, width), rows, columns), values)

    def _take_array(self, other: sparray, dtype: DTypeLike | None, device: Device) -> None:
        wanted = parts.stored_dtype(other.dtype, dtype)
        if other.device is not device:
            other = type(other)(other._parts(), other.shape, wanted, device=device)
        if self._stores_as(other):
            vars(self).update(vars(other.astype(wanted)))
        else:
            self._take_matrix(other.astype(wanted)._matrix())

    def _stores_as(self, other: sparray) -> bool:
        return other.format == self.format

    @classmethod
    def _of(cls, matrix: Compressed) -> Self:
        array = cls._blank()
        directly(array._take_matrix)(matrix)
        return array

    @classmethod
    def _blank(cls, **attributes: Any) -> Self:
        array = object.__new__(cls)
        vars(array).update(attributes, analyses={})
        return array

    @analysis
    def _matrix(self) -> Compressed:
        return self._find_matrix()

    def _transposed_matrix(self) -> Compressed:
        return self._matrix().transposed()

    def _holding(self, data: Tensor) -> Self:
        return self._blank(**vars(self) | {"_data": data})

    # Attributes.

    @property
    def data(self) -> Tensor:
        """The stored values."""
        return read_only(self._data)

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def device(self) -> Device:
        return self._data.device

    @property
    def nnz(self) -> int:
        """The number of stored values, explicit zeros and duplicates included."""
        return self._data.size

    def __repr__(self) -> str:
        return (
            f"<{self.format}_array of {self.dtype} with {self.nnz} stored elements and shape "
            f"{self.shape} on {self.device}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), self._parts(), self.shape, self.device)

    # Conversions.

    def with_data(self, data: Any) -> Self:
        """An array with a copy of other values, which shares what is known about this pattern."""
        values = parts.own_values("data", data, None, self.device, self._data.ndim)
        if values.shape != self._data.shape:
            raise ValueError(f"data has shape {values.shape}; this array's is {self._data.shape}")
        return self._holding(values)

    def copy(self) -> Self:
        return self._blank(**vars(self))

    def astype(self, dtype: DTypeLike) -> Self:
        wanted = parts.stored_dtype(self.dtype, dtype)
        return self if wanted == self.dtype else self._holding(self._data.astype(wanted))

    def to_device(self, device: Device | str) -> Self:
        return self if as_device(device) is self.device else type(self)(self, device=device)

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format not in (None, *FORMATS):
            raise ValueError(f"format is {format!r}; use one of {sorted(FORMATS)}")
        return FORMATS[format or self.format](self)

    def tocsr(self, copy: bool = False) -> Any:
        return self.asformat("csr")

    def tocsc(self, copy: bool = False) -> Any:
        return self.asformat("csc")

    def tocoo(self, copy: bool = False) -> Any:
        return self.asformat("coo")

    def tobsr(self, blocksize: Any = None, copy: bool = False) -> Any:
        return FORMATS["bsr"](self, blocksize=blocksize)  # type: ignore[call-arg]

    def toell(self) -> Any:
        return self.asformat("ell")

    def to_scipy(self) -> Any:
        """A copy on the host, in SciPy's array of the same format."""
        import scipy.sparse

        def on_host(part: Any) -> Any:
            return tuple(map(on_host, part)) if isinstance(part, tuple) else part.numpy().copy()

        return getattr(scipy.sparse, f"{self.format}_array")(on_host(self._parts()), self.shape)

    def toarray(self) -> Tensor:
        """The dense matrix, on this array's device."""
        dense, matrix = (
            xp.zeros(self.shape, self.dtype, device=self.device),
            self._matrix().canonical(),
        )
        places = (
            matrix.pattern.find_rows().astype(np.int64) * self.shape[1] + matrix.pattern.indices
        )
        scatter(dense.reshape(dense.size), places, matrix.values)
        return dense

    todense = toarray

    def diagonal(self, k: int = 0) -> Tensor:
        """The elements (i, i + k)."""
        return directly(self._diagonal)(operator.index(k))

    def _diagonal(self, k: int) -> Tensor:
        return self._matrix().diagonal(k)

    def transpose(self, axes: None = None, copy: bool = False) -> Any:
        if axes is not None:
            raise ValueError(f"axes is {axes}; a sparse array can only swap its two axes")
        return self.T

    @property
    def T(self) -> Any:
        return self._transposed()

    @analysis
    def _transposed(self) -> Any:
        return self._find_transposed()

    def _find_transposed(self) -> Any:
        return self._of(self._transposed_matrix())

    # Arithmetic.

    def dot(self, other: Any, out: Any = None) -> Any:
        """`self @ other`. The product with a dense array is of its kind, or goes to `out`."""
        if isinstance(other, sparray) or is_scipys(other):
            if out is not None:
                raise TypeError("out cannot take the product of two sparse arrays")
            matrix = combining.multiplied(self._matrix(), as_sparse(other, "other")._matrix())
            return FORMATS["csc" if self.format == "csc" else "csr"]._of(matrix)
        return products.with_dense(self._matrix(), other, out)

    matvec = matmat = dot

    def rmatvec(self, x: Any) -> Any:
        """`self.T @ x`, for a dense `x`."""
        return products.with_dense(self._transposed_matrix(), x)

    def __matmul__(self, other: Any) -> Any:
        if type(other) in _COMMON:
            return products.with_dense(self._matrix(), other)
        known = isinstance(other, sparray) or is_scipys(other) or is_array(other)
        return self.dot(other) if known else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        if not is_array(other):
            return NotImplemented
        if strided(other).ndim != 2:
            return self.rmatvec(other)
        return xp.matrix_transpose(self.rmatvec(xp.matrix_transpose(strided(other))))

    def _scaled(self, scale: Any, number: Any) -> Any:
        if not isinstance(number, numbers.Real):
            return NotImplemented
        return self._holding(scale(self._data, number))

    def __mul__(self, number: Any) -> Any:
        return self._scaled(xp.multiply, number)

    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> Any:
        return self._scaled(xp.divide, number)

    def __neg__(self) -> Self:
        return self._holding(-self._data)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, sparray):
            return NotImplemented
        matrix = combining.added(self._matrix(), other._matrix())
        return FORMATS["csc" if self.format == "csc" else "csr"]._of(matrix)

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, sparray) else NotImplemented


def _from_scipy(matrix: Any, dtype: DTypeLike | None, device: Device) -> sparray:
    shape = parts.as_shape(matrix.shape)
    if matrix.format not in FORMATS:
        matrix = matrix.tocsr()
    given = (
        [(matrix.row, matrix.col)] if matrix.format == "coo" else [matrix.indices, matrix.indptr]
    )
    return FORMATS[matrix.format]((matrix.data, *given), shape, dtype, device=device)


def as_sparse(matrix: Any, name: str) -> sparray:
    """Ours as it is, and SciPy's or a dense one where it is."""
    if isinstance(matrix, sparray):
        return matrix
    if is_scipys(matrix):
        return FORMATS["csr"](matrix, device="cpu")
    if not is_array(matrix) or isinstance(matrix, tuple):
        raise TypeError(f"{name} must be a sparse or a dense matrix, got {type(matrix).__name__}")
    return FORMATS["csr"](matrix, device=strided(matrix).device)
