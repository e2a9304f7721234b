"""The calls that take lines from one place to another through a step of a transform.

A pipeline passes its data back and forth between two buffers. `across.py` and `along.py` say how
the data fills a vector's lanes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ferrum_numba.backends.cpu.program import Buffer, Call, Kernel, Linear, Loop, float_bits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.fft.cpu import costs, edges, passes, tables
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.line import Extras
from ferrum_numba.fft.problem import Step, complex_dtype
from ferrum_numba.fft.recipes import ComplexTransform, RealBackward, RealForward

_WEIGHING = Extras(padded=True, weighted=True)


@dataclass(frozen=True)
class Place:
    """Lines of `length` elements in memory.

    `swap` and `scale` are for the complex FFT to apply as it reads or writes here. `ahead` is the
    distance to the lines that come next.
    """

    address: Linear
    form: Form
    length: int
    stride: int
    lane_stride: int = 0
    ahead: int = 0
    swap: bool = False
    scale: float = 1.0
    buffer: Buffer | None = None


def table(compute: Callable[..., Any], *arguments: Any) -> Linear:
    return Linear.of(Table(compute, arguments))


class Pipeline(ABC):
    along: ClassVar[bool]

    def __init__(self, vectors: Vectors, shared: bool = False) -> None:
        """With `shared`, several threads may work on each entry of `body`."""
        self.vectors, self.dtype, self.shared = vectors, complex_dtype(vectors.precision), shared
        self.body: list[Call | Loop] = []
        self.descriptions: list[str] = []
        self._buffers = Buffer(shared), Buffer(shared)

    @abstractmethod
    def in_buffer(self, buffer: Buffer, length: int) -> Place:
        """Room for complex lines."""

    @abstractmethod
    def reaches(self, place: Place) -> bool:
        """Whether `stockham` can read and write complex lines that lie like these."""

    @abstractmethod
    def stockham(self, n: int, source: Place, target: Place | None) -> Place:
        """Add a forward FFT. Without a target, the result is left in a buffer."""

    @abstractmethod
    def edge(
        self,
        kernel: Callable[[edges.Forms], Kernel],
        count: int,
        source: Place,
        target: Place | int,
        weights: Place | None = None,
        **arguments: Linear | int,
    ) -> Place:
        """Add `count` turns of an edge kernel. An integer target is the length of a new one."""

    def spare(self, busy: Place, length: int) -> Place:
        return self.in_buffer(self._buffers[busy.buffer is self._buffers[0]], length)

    def edge_call(
        self,
        kernel: Callable[[edges.Forms], Kernel],
        source: Place,
        target: Place,
        weights: Place | None,
        **arguments: Linear | int,
    ) -> Call:
        places = source, target, weights or source
        forms = edges.Forms(self.vectors, self.along, *(place.form for place in places))
        where = (a for place in places for a in (place.address, place.stride, place.lane_stride))
        return kernel(forms)(*where, **arguments)

    def step(
        self, step: Step, source: Place, target: Place | None, response: Place | None
    ) -> Place:
        recipe, extras, size = step.recipe, step.extras, step.recipe.size(step.n)
        roots = (table(tables.recipe_roots, roots, self.dtype) for roots in recipe.roots(step.n))
        arguments: dict[str, Any] = dict(zip(("first_table", "second_table"), roots, strict=False))
        arguments |= {"n": step.n, "available": source.length, "scale": float_bits(step.scale)}

        sequence = self._plain_input(step, source) or self.edge(
            lambda forms: edges.Gather(forms, recipe, replace(extras, epilogue=None)),
            size // 2 + 1 if recipe.paired_input else size,
            source,
            size,
            response if extras.weighted else None,
            **arguments,
        )
        if target is None and recipe == ComplexTransform(False) and step.scale == 1:
            return self._fft(size, sequence, None)
        if target is not None and (plain := self._plain_output(step, target)):
            return self._fft(size, sequence, plain)
        writing = Extras(centered=extras.centered, epilogue=extras.epilogue)
        return self.edge(
            lambda forms: edges.Scatter(forms, recipe, writing),
            size // 2 + 1 if recipe.paired else size,
            self._fft(size, sequence, None),
            target or recipe.output_length(step.n),
            **arguments,
        )

    def _as_complex(self, place: Place, pairs: bool) -> Place | None:
        """The place, or its pairs of reals, if the FFT can use them as they are."""
        contiguous = place.form.lanes in (Lanes.ALONG, Lanes.ROWS)
        if pairs and contiguous and place.form.dtype == self.vectors.precision:
            form = Form(self.dtype, place.form.lanes)
            return replace(place, form=form, length=place.length // 2, stride=2 * place.stride)
        return (
            place if not pairs and place.form.dtype == self.dtype and self.reaches(place) else None
        )

    def _plain_input(self, step: Step, source: Place) -> Place | None:
        recipe = step.recipe
        if step.extras.reads_plainly and isinstance(recipe, ComplexTransform):
            return self._as_complex(replace(source, swap=recipe.inverse), pairs=False)
        if step.extras.reads_plainly and isinstance(recipe, RealForward) and recipe.even:
            return self._as_complex(source, pairs=True)
        return None

    def _plain_output(self, step: Step, target: Place) -> Place | None:
        recipe, scaled = step.recipe, replace(target, scale=step.scale)
        if step.extras.writes_plainly and isinstance(recipe, ComplexTransform):
            return self._as_complex(replace(scaled, swap=recipe.inverse), pairs=False)
        if step.extras.writes_plainly and isinstance(recipe, RealBackward) and recipe.even:
            return self._as_complex(replace(scaled, swap=True), pairs=True)
        return None

    def _fft(self, n: int, source: Place, target: Place | None) -> Place:
        _, name, length = costs.method(n, self.vectors, self.along)
        if name == "stockham":
            return self.stockham(n, source, target)
        self.descriptions.append(f"{name} {n} by")
        convolve = self._bluestein if name == "bluestein" else self._rader
        result = convolve(n, length, source, target)
        self.descriptions.pop()  # the second transform is like the first
        return result

    def _table_place(self, address: Linear, length: int, dtype: DType) -> Place:
        lanes = Lanes.ALONG if self.along else Lanes.SHARED
        return Place(address, Form(dtype, lanes), length, dtype.itemsize)

    def _weighed(
        self, source: Place, weights: Linear, swap: bool, count: int, target: Place | None = None
    ) -> Place:
        """`source * weights`, padded to `count`, with its parts swapped if asked."""
        return self.edge(
            lambda forms: edges.Gather(forms, ComplexTransform(swap), _WEIGHING),
            count,
            replace(source, swap=False),
            count if target is None else replace(target, swap=False, scale=1.0),
            self._table_place(weights, source.length, self.dtype),
            available=source.length,
        )

    def _bluestein(self, n: int, m: int, source: Place, target: Place | None) -> Place:
        """Swapping the parts of z * conj(w) gives w times z with its parts swapped."""
        scale, swap = (1.0, False) if target is None else (target.scale, target.swap)
        first, last = (table(tables.chirp, n, conj, self.dtype) for conj in (source.swap, True))
        response = table(tables.chirp_response, n, m, scale, self.dtype)
        spectrum = self.stockham(m, self._weighed(source, first, source.swap, m), None)
        convolved = self.stockham(m, self._weighed(spectrum, response, True, m), None)
        return self._weighed(convolved, last, not swap, n, target)

    @abstractmethod
    def staged_in(self, source: Place) -> Place:
        """The lines where several edge kernels can read them."""

    @abstractmethod
    def staged_out(self, busy: Place, target: Place, write: Callable[[Place], Any]) -> Place:
        """Let `write` fill the target, or a buffer other than `busy` that is then moved there."""

    def _rader(self, prime: int, m: int, source: Place, target: Place | None) -> Place:
        order, first = table(tables.rader_order, prime), self.in_buffer(Buffer(self.shared), 1)

        def permute(outward: bool, count: int, old: Place, new: Place | int, end: Place) -> Place:
            return self.edge(
                lambda forms: edges.Permute(forms, outward),
                count,
                old,
                new,
                first_table=order + (8 * m if count == 1 else 0),
                swap=int(end.swap),
                scale=float_bits(end.scale),
            )

        source = self.staged_in(source)
        permute(False, 1, source, first, source)
        spectrum = self.stockham(m, permute(False, m, source, m, source), None)
        response = table(tables.rader_response, prime, self.dtype)
        product = self.edge(edges.RaderProduct, m, spectrum, m, first, first_table=response)
        convolved = self.stockham(m, product, None)
        return self.staged_out(
            convolved,
            target or self.spare(convolved, prime),
            lambda end: (permute(True, m, convolved, end, end), permute(True, 1, first, end, end)),
        )


def split_place(buffer: Buffer, length: int, vectors: Vectors) -> Place:
    """Transposing writes whole squares, so the length is rounded up."""
    size = vectors.element_bytes
    address = buffer.holding((length + -length % vectors.width) * size)
    form = Form(complex_dtype(vectors.precision), Lanes.SPLIT)
    return Place(address, form, length, size, buffer=buffer)


def pass_calls(
    n: int,
    vectors: Vectors,
    lanes: Linear | int,
    source: Place,
    target: Place | None,
    spare: Callable[[Place, int], Place],
) -> tuple[list[Call], Place, str]:
    """A vector of FFTs side by side: the calls, where they leave the result, and their radices.

    The source is `ADJACENT` or `SPLIT`, and the target, if any, is `ADJACENT`.
    """
    dtype, reads_interleaved = source.form.dtype, source.form.lanes is Lanes.ADJACENT
    radices = list(costs.chain(n, vectors, reads_interleaved + (target is not None)).radices)
    text = "x".join(str(radix) for radix in radices if radix > 1) or "1"
    unrolled = [radix for radix in radices if radix <= costs.LARGEST_UNROLLED]
    first = unrolled.pop(0) if reads_interleaved else None
    last = unrolled.pop(0) if target is not None else None
    middle = [radix for radix in radices if radix > costs.LARGEST_UNROLLED] + unrolled

    calls, span = [], 1
    for position, radix in enumerate([first, *middle] if first else middle):
        groups, written = n // (span * radix), spare(source, n)
        ends = source.address, written.address
        twiddles = table(tables.pass_twiddles, groups, radix, dtype)
        if first and position == 0:
            reading = source.stride, int(source.swap), source.ahead
            calls.append(passes.FirstPass(vectors, radix)(*ends, lanes, twiddles, groups, *reading))
        elif radix <= costs.LARGEST_UNROLLED:
            calls.append(passes.MiddlePass(vectors, radix)(*ends, twiddles, groups, span, radix))
        else:
            block = 4 if vectors.part_bytes == 64 else 2  # four accumulators each
            matrix = table(tables.prime_matrix, radix, block, dtype)
            kernel = passes.PrimePass(vectors, block)
            calls.append(kernel(*ends, twiddles, groups, span, radix, matrix))
        source, span = written, span * radix
    if target is None or last is None:
        return calls, source, text
    writing = target.stride, int(target.swap), float_bits(target.scale), target.ahead
    calls.append(
        passes.LastPass(vectors, last)(source.address, target.address, lanes, span, *writing)
    )
    return calls, target, text
