"""One pass over a block's tile of lines: load, transform, store."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from ferrum_numba.fft.cuda.cores import CORES, Stockham
from ferrum_numba.fft.cuda.memories import Memory, look_up
from ferrum_numba.fft.cuda.ports import Arrays
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.fft.cuda.specs import LinesKernel, Side, Walk
from ferrum_numba.fft.cuda.twiddles import coarse_step, computed_root
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.fft.line import Extras
from ferrum_numba.fft.recipes import ComplexTransform, swapped
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, either, where
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.trace import remember

Locator = Callable[[Slot], Memory]

_PLAIN = Extras()


@dataclass
class TilePass:
    """`held` is the tile, in the registers of the team's threads.

    If the last pass of a long transform has a paired scatter, a `twin` takes the conjugate of
    subsequence -c through the same steps as subsequence c, and ends with the conjugate of element
    -k in the thread that holds element k.
    """

    arrays: Arrays
    space: Workspace
    held: Held = field(default_factory=dict)
    twin: TilePass | None = None

    @property
    def spec(self) -> LinesKernel:
        return self.arrays.spec

    @cached_property
    def core(self) -> Stockham:
        core = self.spec.core
        return CORES[core.method](core, self.space, self.arrays.constants.core_tables)

    def _dealt(self, side: Side, count: int) -> list[Slot]:
        team = self.space.team
        return team.deal_flat(count) if side.order == "flat" else team.deal(count, side.across)

    def _index(self, side: Side, slot: Slot, walk: Walk) -> Any:
        return slot.index if side.access is None else self.arrays.long_index(slot, walk)

    def _is_padding(self, side: Side, slot: Slot) -> bool:
        """A long convolution is at least twice as long as its data, less one."""
        index = slot.index
        return side.chirped and isinstance(index, Index) and 2 * index.low >= self.spec.core.size

    def _chirp(self, side: Side, k: Any) -> tuple[Condition, Complex]:
        """In a long convolution: whether element k is more than padding, and its factor."""
        if not side.chirped:
            return True, Complex(1.0)
        inside = k < side.recipe.size(self.arrays.n)
        return inside, look_up(self.arrays.constants.chirp, k, self.spec.precision, inside)

    def load(self, source: Locator) -> None:
        constants, side = self.arrays.constants, self.spec.entry
        self._gather(side, source, side.extras, constants.entry_roots)
        if self.spec.n is None and self.spec.exit.recipe.paired:
            self.twin = TilePass(self.arrays, self.space)
            self.twin.load_mirrored(source)

    def load_mirrored(self, source: Locator) -> None:
        arrays = self.arrays
        for slot in self.core.input_slots(self.spec.entry.across):
            column = arrays.place(slot).position
            k = arrays.long_index(slot, arrays.constants.source)
            mirror = k + where(column < 1, column, arrays.span - 2 * column)
            self.held[slot] = source(slot).load(mirror, slot.valid).conjugate()

    def _gather(self, side: Side, source: Locator, extras: Extras, roots: tuple[Any, ...]) -> None:
        recipe, size = side.recipe, self.spec.core.size
        wanted = self.core.input_slots(self.spec.entry.across)
        held: Held = {}
        if side.order != "direct" and self.spec.n is not None and recipe.paired_input:
            for slot in self._dealt(side, size // 2 + 1):
                k = slot.index
                mirror = slot.at(size - k).only_if_below(-k, 0).only_if_below(2 * k, size)
                pair = recipe.gather_pair(self.arrays.line(slot, source(slot), extras, roots), k)
                held |= {s: z for s, z in zip((slot, mirror), pair, strict=True) if not s.is_void}
        else:
            for slot in wanted if side.order == "direct" else self._dealt(side, size):
                if self._is_padding(side, slot):
                    held[slot] = Complex(0.0)
                    continue
                k = self._index(side, slot, self.arrays.constants.source)
                inside, chirp = self._chirp(side, k)
                line = self.arrays.line(slot, source(slot), extras, roots, guard=inside)
                held[slot] = where(inside, recipe.gather(line, k) * chirp, Complex(0.0))
        self.held = self.space.regroup(held, wanted, size)

    def transform(self) -> None:
        entry, exit = self.spec.entry, self.spec.exit
        parts = [self, self.twin] if self.twin else [self]
        for part in parts if entry.twiddled else ():
            part._twiddle()
        backwards = False
        if self.spec.filtering:
            self.held = self.core.transform(self.held, entry.across, entry.across)
            backwards = self._filter()
        for part in parts:
            part.held = part.core.transform(part.held, entry.across, exit.across, backwards)
        if exit.twiddled:
            self._twiddle()

    def _filter(self) -> bool:
        """Multiply the spectrum by the response; True if the next FFT is to run backwards."""
        arrays, spec = self.arrays, self.spec
        if isinstance(spec.entry.recipe, ComplexTransform):
            for slot, z in self.held.items():
                k = arrays.long_index(slot, arrays.constants.response)
                self.held[slot] = swapped(z * arrays.response_of(slot).load(k, slot.valid))
            wanted = self.core.input_slots(spec.entry.across, backwards=True)
            self.held = self.space.regroup(self.held, wanted, spec.core.size)
            return True
        inner = partial(Side, extras=_PLAIN, access=None, across=spec.entry.across)
        spectrum = self._spool(inner(spec.entry.recipe), arrays.constants.entry_roots)
        self._gather(
            inner(spec.exit.recipe), spectrum, Extras(weighted=True), arrays.constants.exit_roots
        )
        return False

    def _twiddle(self) -> None:
        """Multiply by w ** (index * column). A few roots are computed; the rest are products."""
        turn = self.arrays.constants.twiddle
        core = self.spec.core
        radix = core.radices[-1 if self.spec.exit.twiddled and core.method == "stockham" else 0]
        period = self.core.length // radix

        def root(slot: Slot, index: Any) -> Complex:
            if isinstance(index, Index) and index == Index():
                return Complex(1.0)
            column = self.arrays.place(slot).position
            return remember(
                (self.arrays, slot.line, index), lambda: computed_root(turn, index * column)
            )

        for slot, z in self.held.items():
            fine = 0
            if isinstance(slot.index, Index):
                fine = slot.index.offset // period % coarse_step(radix) * period
            self.held[slot] = z * (root(slot, slot.index - fine) * root(slot, Index(offset=fine)))

    def store(self, target: Locator, ready: Callable[[], None] = lambda: None) -> None:
        """`ready` is called between the last read of shared memory and the first store."""
        side, constants = self.spec.exit, self.arrays.constants
        scale = constants.scale if side.access is not None else 1.0
        if self.twin:
            self._scatter_with(self.twin, target)
            return
        if side.order != "spooled":
            self._scatter(side, target, side.extras, constants.exit_roots, scale, ready)
            return
        spooled = self._spool(Side(side.recipe, _PLAIN, None, side.across), constants.exit_roots)
        length = side.recipe.output_length(self.spec.n)
        in_pairs = side.recipe.real_output and length % 2 == 0
        for slot in self.space.team.deal_flat(length // 2 if in_pairs else length):
            line = self.arrays.line(slot, target(slot), side.extras, scale=scale)
            value = spooled(slot).load(slot.index, slot.valid, in_pairs)
            (line.write_pair if in_pairs else line.write)(slot.index, value)

    def _scatter_with(self, twin: TilePass, target: Locator) -> None:
        """Subsequences 0 and span / 2 are their own mirrors, so they hold each pair twice."""
        arrays, side, size = self.arrays, self.spec.exit, self.spec.core.size
        constants, whole = arrays.constants, side.recipe.size(arrays.n)
        for (slot, z), other in zip(self.held.items(), twin.held.values(), strict=True):
            column, k = arrays.place(slot).position, arrays.long_index(slot, constants.target)
            lower, mirror = 2 * slot.index < size, other.conjugate()
            distinct = either(column > 0, 2 * slot.index < size + 1)
            wanted = either(lower, both(distinct, 2 * column < arrays.span))
            line = arrays.line(
                slot, target(slot), side.extras, constants.exit_roots, constants.scale, wanted
            )
            pair = where(lower, z, mirror), where(lower, mirror, z)
            side.recipe.scatter_pair(line, where(lower, k, whole - k), *pair)

    def _spool(self, side: Side, roots: tuple[Any, ...]) -> Locator:
        """Scatter into shared memory, and say where each line then is."""
        real, length = side.recipe.real_output, side.recipe.output_length(self.spec.n)
        length = (length + 1) // 2 if real else length
        pitch = self.space.padding([self.space.team.deal(length, side.across)], length).pitch
        lines = partial(self.space.line, pitch=pitch, real=real)
        self._scatter(side, lines, _PLAIN, roots, 1.0, self.space.begin_writing)
        self.space.barrier()  # every element has been written
        return lines

    def _scatter(
        self,
        side: Side,
        target: Locator,
        extras: Extras,
        roots: tuple[Any, ...],
        scale: Any,
        ready: Callable[[], None],
    ) -> None:
        recipe, size, held = side.recipe, self.spec.core.size, self.held
        if recipe.paired and self.spec.n is not None:
            slots = self._dealt(side, size // 2 + 1)
            mirrors = [slot.at((size - slot.index) % size) for slot in slots]
            held = self.space.regroup(held, slots + mirrors, size)
            ready()
            for slot, mirror in zip(slots, mirrors, strict=True):
                line = self.arrays.line(slot, target(slot), extras, roots, scale)
                recipe.scatter_pair(line, slot.index, held[slot], held[mirror])
            return
        if side.order != "direct":
            held = self.space.regroup(held, self._dealt(side, size), size)
        ready()
        for slot, z in held.items():
            if self._is_padding(side, slot):
                continue
            k = self._index(side, slot, self.arrays.constants.target)
            inside, chirp = self._chirp(side, k)
            line = self.arrays.line(slot, target(slot), extras, roots, scale, inside)
            recipe.scatter(line, k, swapped(z) * chirp if side.chirped else z)
