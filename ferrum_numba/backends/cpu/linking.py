"""Turning stages into a plan: placing buffers, loading kernels and tables, writing the words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ferrum_numba.backends.cpu import executor
from ferrum_numba.backends.cpu.crew import run_stages
from ferrum_numba.backends.cpu.executor import CACHE_LINE, Executor, Header, run_program
from ferrum_numba.backends.cpu.kernels import load_kernel
from ferrum_numba.backends.cpu.program import Buffer, Call, Linear, Loop, Slot, Stage, Term
from ferrum_numba.core.adapters import aligned_empty, numpy_address
from ferrum_numba.core.plans import Plan, Runner, Table
from ferrum_numba.jit.extension import builtin, packed

_PAGE = 4096
_STAGGER = 17 * CACHE_LINE  # keeps the same element of two buffers in different cache sets
_CLAIMS_PER_THREAD = 8  # a thread that starts late or shares its core takes fewer

_tables: WeakValueDictionary[Table, np.ndarray[Any, Any]] = WeakValueDictionary()


def _computed(table: Table) -> np.ndarray[Any, Any]:
    aligned = _tables.get(table)
    if aligned is None:
        values = table.compute(*table.arguments)
        aligned, _ = aligned_empty(values.shape, values.dtype, values.nbytes)
        aligned[...] = values
        _tables[table] = aligned
    return aligned


def _place(buffers: Iterable[Buffer], start: int) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer, and of the end of the last."""
    offsets = {}
    for buffer in buffers:
        offsets[buffer] = start
        start += buffer.nbytes + -buffer.nbytes % CACHE_LINE
        if buffer.nbytes >= _PAGE and buffer.nbytes % _PAGE < 4 * CACHE_LINE:
            start += _STAGGER
    return offsets, start


class _Memory:
    """Where a stage's buffers lie. Scratch holds the caller's part, then shared, then private."""

    def __init__(self, stage: Stage, shared: dict[Buffer, int], shared_end: int) -> None:
        private = [term for term in stage.terms() if isinstance(term, Buffer) and not term.shared]
        offsets, self.work_bytes = _place(private, 0)
        self.offsets = offsets | shared
        on_stack = self.work_bytes <= executor.STACK_WORK_BYTES
        self.work_offset = -1 if on_stack else shared_end
        self.scratch_bytes = shared_end + (0 if on_stack else stage.threads * self.work_bytes)


class Program:
    """Loaded stages. Native code may call `entry(address, 0, addresses)` while this lives."""

    def __init__(
        self, stages: Sequence[Stage], memories: Sequence[_Memory], scratch_slot: int
    ) -> None:
        kernels = dict.fromkeys(call.kernel for stage in stages for call in stage.calls())
        self._code = {kernel: load_kernel(kernel) for kernel in kernels}
        terms = dict.fromkeys(term for stage in stages for term in stage.terms())
        self._tables = {term: _computed(term) for term in terms if isinstance(term, Table)}
        self._wide = [term.position for term in terms if isinstance(term, Slot) and term.high]
        self._scratch_slot = scratch_slot
        encoded = [
            self._stage_words(stage, memory, stage is stages[-1])
            for stage, memory in zip(stages, memories, strict=True)
        ]
        self._words = np.array([word for words in encoded for word in words], np.int64)
        self.address = numpy_address(self._words)
        starts = accumulate((8 * len(words) for words in encoded), initial=self.address)
        self._teams = [(start, s.threads) for start, s in zip(starts, stages, strict=False)]
        self._executor = load_kernel(Executor())
        self.entry = self._executor.address
        self.table_bytes = self._words.nbytes + sum(t.nbytes for t in self._tables.values())

    def runner(self) -> Callable[..., None]:
        shared = any(threads > 1 for _, threads in self._teams)
        share = partial(run_stages, self.entry, self._teams) if shared else None
        setting = packed(self.entry, self.address, self._scratch_slot)
        return builtin(run_program, setting, (64, *self._wide), share, self)

    def _stage_words(self, stage: Stage, memory: _Memory, is_last: bool) -> list[int]:
        variables: dict[Term, int] = {
            counter: executor.FIRST_COUNTER + i for i, counter in enumerate(stage.counters)
        }
        words = [counter.count for counter in stage.counters]
        words += self._body_words(stage.body, variables, memory, executor.FIRST_TURN)
        words.append(executor.END)
        header = Header(
            stage_bytes=executor.HEADER_BYTES + 8 * len(words),
            is_last=is_last,
            items=stage.items,
            items_per_claim=-(-stage.items // (stage.threads * _CLAIMS_PER_THREAD)),
            scratch_slot=self._scratch_slot,
            work_offset=memory.work_offset,
            work_bytes=memory.work_bytes,
            counters=len(stage.counters),
        )
        return [*header, *words]

    def _body_words(
        self, body: Iterable[Call | Loop], variables: dict[Term, int], memory: _Memory, turn: int
    ) -> list[int]:
        words = []
        for entry in body:
            if isinstance(entry, Loop):
                assert turn < executor.FIRST_COUNTER, "loops are nested too deeply"
                inside = variables | {entry.counter: turn}
                inner = self._body_words(entry.body, inside, memory, turn + 1)
                words += [*inner, executor.REPEAT, entry.counter.count, 8 * len(inner), turn]
            else:
                words += self._call_words(entry, variables, memory)
        return words

    def _variable_of(self, slot: Slot) -> int:
        if slot.high:
            return ~(self._scratch_slot + 1 + self._wide.index(slot.position))
        return executor.SCRATCH if slot.position == self._scratch_slot else ~slot.position

    def _call_words(self, call: Call, variables: dict[Term, int], memory: _Memory) -> list[int]:
        constants, terms = [], []
        for position, argument in enumerate(call.arguments):
            linear = Linear() + argument
            constant = linear.constant
            for term, factor in linear.factors.items():
                if isinstance(term, Table):
                    constant += numpy_address(self._tables[term])
                elif isinstance(term, Buffer):
                    constant += memory.offsets[term]
                    terms += [position, executor.SCRATCH if term.shared else executor.WORK, 1]
                elif isinstance(term, Slot):
                    terms += [position, self._variable_of(term), 1]
                elif factor and term.count > 1:
                    terms += [position, variables[term], factor]
            constants.append(constant)
        constants += [0] * (-len(constants) % executor.WORDS_COPIED_AT_ONCE)
        return [
            self._code[call.kernel].address,
            len(constants),
            len(terms) // 3,
            *constants,
            *terms,
        ]


@dataclass(frozen=True, kw_only=True)
class ProgramRunner(Runner):
    program: Program


def cpu_plan(
    algorithm: str, phases: Sequence[Sequence[Stage]], scratch_slot: int, reserved: int = 0
) -> Plan:
    """The stages of one phase may hand on shared buffers, whose memory the next phase reuses.

    The runner takes `scratch_slot` addresses, however many, and then any scratch.
    The first `reserved` bytes of scratch are the caller's, to reach through `Slot(scratch_slot)`.
    """
    stages: list[Stage] = []
    memories: list[_Memory] = []
    for phase in phases:
        terms = dict.fromkeys(term for stage in phase for term in stage.terms())
        shared = [term for term in terms if isinstance(term, Buffer) and term.shared]
        offsets, end = _place(shared, reserved + -reserved % CACHE_LINE)
        stages += phase
        memories += [_Memory(stage, offsets, end) for stage in phase]
    needed = max(memory.scratch_bytes for memory in memories)

    def load() -> Runner:
        program = Program(stages, memories, scratch_slot)
        return ProgramRunner(program.runner(), program.table_bytes, program=program)

    return Plan(algorithm, tuple(stages), needed and needed + CACHE_LINE, load)
