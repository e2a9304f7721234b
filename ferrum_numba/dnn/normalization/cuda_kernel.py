"""The GPU kernel that normalizes sets while its threads hold them in registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.collectives import SharedBundles, shuffle
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.normalization.cuda import (
    MOST_WORDS,
    Access,
    Constants,
    Crew,
    NormalizeKernel,
)
from ferrum_numba.dnn.normalization.problem import PARAMETERS, RUNNING
from ferrum_numba.dnn.normalization.rules import RULES, finished, moved_towards
from ferrum_numba.dnn.numbers import HALF_KINDS, load_numbers, store_numbers
from ferrum_numba.jit.bundles import Combine, choose, each, pairwise
from ferrum_numba.jit.control import Condition, both, minimum, when
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import cast

_WORD = np.dtype(np.uint32)
_PARAMETER_WORDS = 8  # that are asked for ahead of their use


class _Vector:
    """Elements in registers. Half precision stays in pairs, as it was loaded, until it is used."""

    def __init__(self, values: Sequence[Value], pairs_of: DType | None = None) -> None:
        self.values, self.pairs_of = list(values), pairs_of

    def numbers(self, zero: Value | None = None) -> list[Value]:
        """A `zero` keeps the compiler from holding on to what an earlier call gave."""
        if self.pairs_of is None:
            return self.values
        words = self.values if zero is None else [word ^ zero for word in self.values]
        return [
            x for w in words for x in ptx_matrix.unpack_halves(HALF_KINDS[self.pairs_of.name], w)
        ]


class _Totals:
    """Combines a bundle among the threads that share a set. Each gets the same bits."""

    def __init__(self, crew: Crew) -> None:
        self.crew, self.thread = crew, ptx.thread_index()
        self.side = crew.near * crew.apart
        self.slot = self.thread >> crew.near.bit_length() - 1 & crew.apart - 1
        self.has_met = False
        if crew.cluster > 1:
            ptx.cluster_arrive(release=False)

    def _in_warp(self, bundle: Any, combine: Combine, distances: Sequence[int]) -> Any:
        for distance in distances:
            bundle = combine(bundle, shuffle("bfly", bundle, distance))
        return bundle

    def _distances(self, far: int) -> list[int]:
        return [d for d in (1, 2, 4, 8, 16) if self.side <= d < self.side * far]

    def _of_entries(self, shared: SharedBundles, first: Any, count: int, combine: Combine) -> Any:
        """The lanes that share a set each read some of its `count` entries."""
        readers = min(count, WARP // self.side)
        reader = self.thread >> self.side.bit_length() - 1 & readers - 1
        own = (first + reader) * self.crew.apart + self.slot
        entries = [shared.get(own + i * self.crew.apart) for i in range(0, count, readers)]
        return self._in_warp(pairwise(combine, entries), combine, self._distances(readers))

    def __call__(self, bundle: Any, combine: Combine) -> Any:
        crew, thread = self.crew, self.thread
        near = [d for d in (1, 2, 4, 8, 16) if d < crew.near]
        bundle = self._in_warp(bundle, combine, [*near, *self._distances(crew.far)])
        speaks, warp = thread & WARP - 1 == self.slot * crew.near, thread >> 5
        if (warps := self.side * crew.far // WARP) > 1:
            shared = SharedBundles(bundle, crew.threads // WARP * crew.apart)
            shared.put(warp * crew.apart + self.slot, bundle, speaks)
            ptx.barrier()
            bundle = self._of_entries(shared, warp & -warps, warps, combine)
        if crew.cluster == 1:
            return bundle
        if not self.has_met:  # a block must have started before another writes to it
            ptx.cluster_wait()
            self.has_met = True
        shared = SharedBundles(bundle, crew.cluster * crew.apart)
        own = ptx.rank_in_cluster() * crew.apart + self.slot
        assert warps >= crew.cluster  # each writes to one block
        shared.send(warp & crew.cluster - 1, own, bundle, speaks & (warp < crew.cluster))
        ptx.cluster_arrive()
        ptx.cluster_wait()
        return self._of_entries(shared, 0, crew.cluster, combine)


class _Share:
    """A thread's vectors in each operand. One past the last set repeats it, and stores nothing."""

    def __init__(self, spec: NormalizeKernel, pointers: Sequence[Value], given: Constants) -> None:
        self.spec, self.given, crew = spec, given, spec.crew
        self.width, side = spec.run * spec.columns, crew.near * crew.apart
        thread, block = ptx.thread_index().view(_WORD), ptx.block_index().view(_WORD)
        place = block // crew.cluster * (crew.threads // crew.far)
        place += thread // (side * crew.far) * side + thread % side
        places = given.fixed.total.astype(_WORD)
        self.has_set = place < places
        place = minimum(place, places - 1)
        offsets = strided_offsets(place, given.fixed.sizes, *given.fixed.strides)
        self.starts = [pointer + at for pointer, at in zip(pointers, offsets, strict=True)]
        self.first = block % crew.cluster * (crew.far * crew.slots) + thread // side % crew.far

    def leads(self) -> Value:
        """True in one of the threads that share a set."""
        is_nearest = ptx.thread_index() & self.spec.crew.near - 1 == 0
        return self.has_set & (self.first == 0) & is_nearest

    def of_column(self, name: str, column: int) -> tuple[Value, DType, int]:
        """The address, dtype and alignment of an operand's one element for a set."""
        position = [access.name for access in self.spec.accesses].index(name)
        _, dtype, _, _, alignment = self.spec.accesses[position]
        address = self.starts[position] + column * self.given.steps[position][1]
        return address, dtype, min(alignment, dtype.itemsize)

    def exists(self, k: int) -> Condition:
        crew = self.spec.crew
        if self.spec.whole or (crew.cluster == 1 and k < crew.slots - 1):
            return True
        left = self.given.walked.total.astype(np.int32) - self.first.view(np.int32)
        return left > k * crew.far

    def _place(self, access: Access, k: int) -> tuple[Value, int]:
        """An address and a constant offset."""
        position, walked = self.spec.accesses.index(access), self.given.walked
        start, skipped = self.starts[position], k * self.spec.crew.far
        if access.walk == "fixed":
            return start, 0
        if access.walk == "flat":
            nbytes = self.width * access.dtype.itemsize
            return start + (self.first * nbytes).astype(np.int64), skipped * nbytes
        offsets = strided_offsets(self.first + skipped, walked.sizes, walked.strides[position])
        return start + offsets[0], 0

    def load(self, access: Access, k: int) -> _Vector:
        (address, offset), (_, dtype, mode, walk, alignment) = self._place(access, k), access
        exists = walk == "fixed" or self.exists(k)
        if mode == "run" and is_half(dtype) and self.width > 1:
            words = load_parts(address, offset, _WORD, self.width // 2, alignment, exists)
            return _Vector(words, dtype)
        if mode == "run":
            return _Vector(load_numbers(address, offset, dtype, self.width, alignment, exists))
        if mode == "same":
            return _Vector(load_numbers(address, offset, dtype, 1, alignment, exists) * self.width)
        along, across = self.given.steps[self.spec.accesses.index(access)]
        places = (divmod(i, self.spec.run) for i in range(self.width))
        addresses = [address + column * across + i * along for column, i in places]
        return _Vector([load_numbers(a, offset, dtype, 1, alignment, exists)[0] for a in addresses])

    def store(self, access: Access, k: int, numbers: Sequence[Value]) -> _Vector:
        """Gives them as they were rounded."""
        (address, offset), dtype = self._place(access, k), access.dtype
        wanted = both(self.has_set, self.exists(k))
        if not self.spec.packs_pairs or self.width == 1:
            packs = self.spec.packs_pairs
            store_numbers(address, offset, dtype, numbers, access.alignment, packs, wanted)
            return _Vector([cast(x, dtype) for x in numbers])
        pack = partial(ptx_matrix.pack_halves, HALF_KINDS[dtype.name])
        words = [*map(pack, numbers[::2], numbers[1::2])]
        ptx.store_global(address, offset, words, wanted)
        return _Vector(words, dtype)


class _Sweeps:
    """The three sweeps of a rule over the vectors that a thread holds."""

    def __init__(self, spec: NormalizeKernel, pointers: Sequence[Value], given: Constants) -> None:
        self.spec, self.given, self.slots = spec, given, range(spec.crew.slots)
        self.rule = RULES[spec.rule](is_half(spec.dtype))
        self.share, self.totals = _Share(spec, pointers, given), _Totals(spec.crew)
        self.parameters = [access for access in spec.accesses if access.name in PARAMETERS]
        self.fetched: dict[tuple[Access, int], _Vector] = {}
        elements = spec.crew.slots * self.share.width
        # Unpacking twice takes fewer registers than keeping what the second sweep prepared.
        self.is_crowded = elements > MOST_WORDS // (1 + bool(self.parameters))

    def load(self) -> None:
        spec, share, source = self.spec, self.share, self.spec.accesses[0]
        self.held = [share.load(source, k) for k in self.slots]
        residual, total = spec.access("residual"), spec.access("sum")
        added = [share.load(residual, k) for k in self.slots] if residual else []
        if spec.crew.slots <= 2:
            self._fetch(0, spec.crew.slots)
        if total:
            pairs = zip(self.held, added, strict=True)
            sums = ([*map(operator.add, x.numbers(), y.numbers())] for x, y in pairs)
            self.held = [share.store(total, k, numbers) for k, numbers in enumerate(sums)]
        if source.dtype != spec.dtype:
            self.held = [_Vector([cast(x, spec.dtype) for x in v.numbers()]) for v in self.held]

    def _fetch(self, start: int, stop: int) -> None:
        for k in range(start, min(stop, self.spec.crew.slots)):
            for access in self.parameters:
                key = access, 0 if access.walk == "fixed" else k
                if key not in self.fetched:
                    self.fetched[key] = self.share.load(access, k)

    def _numbers(self, k: int, sweep: int) -> list[Value]:
        hides = self.is_crowded and sweep > 0
        return self.held[k].numbers(self.given.zeros[sweep - 1].astype(_WORD) if hides else None)

    def _total(
        self, sweep: int, term: Callable[[Value, int], Any], combine: Combine, identity: float
    ) -> Any:
        """For each column, the total over its set of `term(element, column)`."""
        run, together = self.spec.run, partial(each, combine)
        total = None
        for k in self.slots:
            terms = [term(x, i // run) for i, x in enumerate(self._numbers(k, sweep))]
            own = tuple(pairwise(together, terms[i : i + run]) for i in range(0, len(terms), run))
            own = choose(self.share.exists(k), own, each(lambda _: identity, own))
            total = own if total is None else together(total, own)
        return self.totals(total, together)

    def find_factors(self) -> None:
        rule, given = self.rule, self.given
        self.centres = [None] * self.spec.columns
        if rule.centring:
            combine, identity, averages = rule.centring
            totals = self._total(0, lambda x, _: x, combine, identity)
            self.centres = [x * given.share if averages else x for x in totals]

        def terms(x: Value, column: int) -> Any:
            return rule.terms(rule.prepared(x, self.centres[column]))

        sums = self._total(int(bool(rule.centring)), terms, operator.add, 0.0)
        self.summaries = [rule.summary(x, given.share) for x in sums]
        self.factors = [rule.factors_from(summary, given.eps) for summary in self.summaries]

    def update_running(self) -> None:
        momentum = self.share.of_column("momentum", 0)[0].view(np.float64)  # passed as its bits
        for column, (offset, variance) in enumerate(self.summaries):
            terms = {"mean": self.centres[column] + offset, "variance": variance}
            terms |= {"momentum": momentum, "share": self.given.share}
            places = [self.share.of_column(name, column) for name in RUNNING]
            for name, (address, dtype, alignment) in zip(RUNNING, places, strict=True):
                (terms[name],) = load_numbers(address, 0, dtype, 1, alignment)
            for x, (address, dtype, alignment) in zip(moved_towards(terms), places, strict=True):
                store_numbers(address, 0, dtype, [cast(x, dtype)], alignment, False)

    def store(self) -> None:
        spec, result = self.spec, self.spec.access("result")
        assert result is not None
        nbytes = sum(self.share.width * access.dtype.itemsize for access in self.parameters)
        ahead = max(1, 4 * _PARAMETER_WORDS // max(nbytes, 4 * len(self.parameters), 1))
        for k in self.slots:
            self._fetch(k, k + ahead)
            own = {
                a.name: self.fetched[a, k * (a.walk != "fixed")].numbers() for a in self.parameters
            }
            numbers = []
            for i, x in enumerate(self._numbers(k, 2)):
                column = i // spec.run
                terms = self.factors[column] | {name: values[i] for name, values in own.items()}
                numbers.append(finished(self.rule.prepared(x, self.centres[column]), terms))
            self._fetch(k + 1, k + 1 + ahead)  # no load may pass the store that comes before it
            self.share.store(result, k, numbers)


def build(spec: NormalizeKernel) -> Any:
    @unrolled
    def normalize_share(pointers: Any, given: Constants) -> None:
        sweeps = _Sweeps(spec, pointers, given)
        ptx_async.follow_earlier_launches(spec.follows)
        sweeps.load()
        sweeps.find_factors()
        if spec.access("momentum"):
            when(sweeps.share.leads(), sweeps.update_running)
        sweeps.store()

    @cuda_jit
    def normalize_sets(pointers: tuple[int, ...], constants: Constants) -> None:
        """Threads load all of their sets, as `Crew` shares them out, and read nothing twice.

        Only totals go through shared memory, each into a place of its own.
        """
        normalize_share(pointers, constants)

    return normalize_sets
