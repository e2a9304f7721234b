"""The calls that take lines from one place to another through a step of a transform.

A pipeline passes its data back and forth between two buffers. `across.py` and `along.py` say how
the data fills a vector's lanes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

from ferrum_numba.backends.cpu.program import Buffer, Call, Kernel, Linear, Loop, float_bits
from ferrum_numba.fft.cpu import costs, edges, tables
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.cpu.places import Place, table
from ferrum_numba.fft.line import Extras
from ferrum_numba.fft.problem import Step, complex_dtype
from ferrum_numba.fft.recipes import ComplexTransform, RealBackward, RealForward

_WEIGHING = Extras(padded=True, weighted=True)


class Pipeline(ABC):
    along: ClassVar[bool]

    def __init__(self, vectors: Vectors, buffers: tuple[Buffer, Buffer]) -> None:
        """If the buffers are shared, several threads may work on each entry of `body`."""
        self.vectors, self.dtype = vectors, complex_dtype(vectors.precision)
        self.body: list[Call | Loop] = []
        self.descriptions: list[str] = []
        self._buffers, self.shared = buffers, buffers[0].shared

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

    @abstractmethod
    def staged_in(self, source: Place) -> Place:
        """The lines where several edge kernels can read them."""

    @abstractmethod
    def staged_out(self, busy: Place, target: Place, write: Callable[[Place], Any]) -> Place:
        """Let `write` fill the target, or a buffer other than `busy` that is then moved there."""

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
        """Add a step. Its gather and scatter are left out where they would only copy."""
        step = self._using_symmetry(step, source)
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
            size // 2 + 1 if recipe.paired or recipe.hermitian else size,
            self._fft(size, sequence, None),
            target or recipe.output_length(step.n),
            **arguments,
        )

    def _using_symmetry(self, step: Step, source: Place) -> Step:
        """A convolution of real data needs the accuracy that a Hermitian recipe wins back."""
        recipe, extras = step.recipe, step.extras
        real = source.form.dtype.kind != "c" and not (extras.prologue or extras.weighted)
        if real and isinstance(recipe, ComplexTransform) and step.n % 2:
            convolves = costs.method(step.n, self.vectors, self.along).name != "stockham"
            whole = RealForward(even=False, conjugate=recipe.inverse, whole=True)
            return replace(step, recipe=whole) if convolves else step
        return step

    def _as_complex(self, place: Place, pairs: bool) -> Place | None:
        """The place, or its pairs of reals, if the FFT can use them as they are."""
        contiguous = place.form.lanes in (Lanes.ALONG, Lanes.ROWS)
        if pairs and contiguous and place.form.dtype == self.vectors.precision:
            form = Form(self.dtype, place.form.lanes)
            return replace(place, form=form, length=place.length // 2, stride=2 * place.stride)
        usable = not pairs and place.form.dtype == self.dtype and self.reaches(place)
        return place if usable else None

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
        convolve = self._bluestein if name == "bluestein" else self._rader
        known = len(self.descriptions)
        result = convolve(n, length, source, target)
        self.descriptions[known:] = [f"{name} {n} by {self.descriptions[known]}"]
        return result

    def weights(self, compute: Callable[..., Any], *arguments: Any) -> Place:
        """A table with a complex number for each element of a line."""
        form = Form(self.dtype, Lanes.ALONG if self.along else Lanes.SHARED)
        return Place(table(compute, *arguments, self.dtype), form, 0, self.dtype.itemsize)

    def weighed(self, source: Place, weights: Place, swap: bool, target: Place | int) -> Place:
        """`source * weights`, padded or cropped to the target, with its parts swapped if asked."""
        return self.edge(
            lambda forms: edges.Gather(forms, ComplexTransform(swap), _WEIGHING),
            target if isinstance(target, int) else target.length,
            replace(source, swap=False),
            target if isinstance(target, int) else replace(target, swap=False, scale=1.0),
            weights,
            available=source.length,
        )

    def chirp_convolution(self, line: Place, n: int, scale: float) -> Place:
        """Bluestein's convolution for n points. It leaves the parts of its result swapped."""
        m = line.length
        spectrum = self.stockham(m, line, None)
        product = self.weighed(spectrum, self.weights(tables.chirp_response, n, m, scale), True, m)
        return self.stockham(m, product, None)

    def resized(self, place: Place, length: int) -> Place | int:
        """The target for a step that takes each element of `place` to the same index."""
        return length

    def _bluestein(self, n: int, m: int, source: Place, target: Place | None) -> Place:
        """Swapping the parts of z * conj(w) gives w times z with its parts swapped."""
        scale, swap = (1.0, False) if target is None else (target.scale, target.swap)
        first, last = (self.weights(tables.chirp, n, conj) for conj in (source.swap, True))
        padded = self.weighed(source, first, source.swap, self.resized(source, m))
        convolved = self.chirp_convolution(padded, n, scale)
        return self.weighed(convolved, last, not swap, target or self.resized(convolved, n))

    def _rader(self, prime: int, m: int, source: Place, target: Place | None) -> Place:
        """Element 0 takes no part in the convolution, and waits in a buffer of its own."""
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

        def write(end: Place) -> None:
            permute(True, m, convolved, end, end)
            permute(True, 1, first, end, end)

        return self.staged_out(convolved, target or self.spare(convolved, prime), write)
