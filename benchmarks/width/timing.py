"""One row: its inputs in each library's arrays, the first call, and the contenders in turn."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import scipy.fft

import ferrum_numba as fn
from benchmarks import clocks
from benchmarks.measure import OURS, WrongResult, describe
from benchmarks.rows import ArrayKind, Call
from benchmarks.verdicts import Record
from benchmarks.width.cases import LIBRARIES, Case
from benchmarks.width.peers import peer_of
from tests.comparing import in_double, noise
from tests.operations.calls import leaves
from tests.operations.records import Array, resolve

_BURST_SECONDS = 0.001
_SLOW_SECONDS = 0.02  # on a GPU, a call this long varies too little to be worth repeating
# Their records make the arguments, or drop `device=`, and that is timed with them.
_BUILT_FIRST = (
    "dnn.dequantize", "dnn.quantized_linear", "ndimage.generate_binary_structure",
    "signal.correlation_lags",
)  # fmt: skip
_COMPARED_ELEMENTS = 1 << 12
# The tests judge accuracy. These tell a namesake that does something else, and forgive ties.
_TOLERANCE, _SHARE_ALIKE = 0.01, 0.95


@functools.lru_cache(maxsize=8)
def _noise(shape: tuple[int, ...], dtype: str, seed: int) -> Any:
    return noise(shape, dtype, seed)


def _input(case: Case, array: Array, seed: int) -> fn.Tensor:
    domain = array.domain or (np.asarray if array.dtype else case.operation.domain)
    array = replace(array, dtype=array.dtype or case.dtype, domain=domain)
    return _placed(array, seed, case.variant, case.device)


@functools.lru_cache(maxsize=8)
def _placed(array: Array, seed: int, variant: str, device: str) -> fn.Tensor:
    """`permuted` is a transposed matrix, or images with their channels last."""
    values = _noise(array.shape, array.dtype, seed)
    values = np.asarray(array.domain(values.copy()), values.dtype)
    place = partial(fn.asarray, device=device, copy=True)
    if variant == "strided" and values.ndim:
        return place(np.repeat(values, 2, -1))[..., ::2]
    if variant == "permuted" and values.ndim > 1 and seed == 0:
        axis = 1 if values.ndim > 3 else -2
        return fn.moveaxis(place(np.ascontiguousarray(np.moveaxis(values, axis, -1))), -1, axis)
    return place(np.array(values, order="C", copy=None))


def _lent(x: fn.Tensor, kind: str) -> Any:
    if kind == "tensor":
        return x
    return x.numpy() if kind == "numpy" else importlib.import_module(kind).from_dlpack(x)


def _ours(case: Case) -> Callable[..., Any]:
    function = resolve(case.label)
    if case.kind == "njit":
        return importlib.import_module("numba").njit(lambda x, axis=-1: function(x, axis=axis))
    if case.kind != "scipy":
        return case.operation.function if case.label in _BUILT_FIRST else function
    in_scipy = getattr(scipy.fft, function.__name__)

    def as_backend(*arguments: Any, **options: Any) -> Any:
        with scipy.fft.set_backend(fn.fft, only=True):
            return in_scipy(*arguments, **options)

    return as_backend


def _bound(case: Case, peer: Callable[..., Any] | None, kind: str, inputs: list[fn.Tensor]) -> Call:
    pairs = zip(inputs, case.sample.arrays, strict=True)
    own = [_lent(fn.copy(x) if array.written else x, kind) for x, array in pairs]
    arguments, options = case.sample.holding(own)
    is_ours = peer is None
    if kind == "torch" and not is_ours:
        options = {{"axes": "dim"}.get(name, name): value for name, value in options.items()}
    if kind == "cupy" and not is_ours:  # cupyx takes no taps from the host
        upload = importlib.import_module(kind).asarray
        taps = np.ndarray | list if case.label.startswith("ndimage.") else np.ndarray
        arguments = [upload(each) if isinstance(each, taps) else each for each in arguments]
    if not inputs and (is_ours or kind == "torch"):
        options["device"] = case.device
    if not inputs and "dtype" in inspect.signature(resolve(case.label)).parameters:
        library = importlib.import_module("torch") if kind == "torch" and not is_ours else np
        options["dtype"] = getattr(library, case.dtype or "float32")  # their defaults differ
    call = partial(peer or _ours(case), *arguments, **options)
    if own and case.sample.arrays[0].written:
        return lambda: own[0] if (result := call()) is None else result
    return call


def _glimpse(result: Any) -> Any:
    """Some magnitudes of the first result, since signs are open in a factorization."""
    first = leaves(result)[0]
    if isinstance(first, fn.Tensor):
        first = first.numpy()
    elif not hasattr(first, "__dlpack__"):
        first = np.asarray(first)
    few = first.reshape(-1)[:: math.prod(first.shape) // _COMPARED_ELEMENTS | 1]
    if not isinstance(few, np.ndarray):
        few = few.resolve_conj().cpu().numpy() if hasattr(few, "cpu") else few.get()
    return np.zeros(0) if few.dtype.kind in "OU" else abs(in_double(few))  # a dtype, or a name


def _check_alike(ours: Any, theirs: Any) -> None:
    if ours.shape != theirs.shape:
        raise WrongResult("its result has another size")
    alike = np.isclose(theirs, ours, _TOLERANCE, _TOLERANCE * ours.mean() if ours.size else 0)
    if np.count_nonzero(alike) < _SHARE_ALIKE * ours.size:
        raise WrongResult("its result differs from ours")


def peers_of(case: Case) -> dict[str, Callable[..., Any]]:
    """That of the caller's own library if it has one, and otherwise those of the others."""
    found = {
        kind: peer
        for kind in LIBRARIES[case.device]
        if (peer := peer_of(case.function_name, kind)) is not None
    }
    if case.name.startswith("unique/axis/") and case.device == "cuda":
        found.pop("cupy", None)  # it compares the lines in Python, for minutes
    return dict(sorted(found.items(), key=lambda item: item[0] != case.arrays))


def _waits_as(case: Case) -> ArrayKind:
    return "numpy" if case.device == "cpu" else "torch"


def first_calls(case: Case) -> tuple[dict[str, Call], Record]:
    """Our call and those of the peers that agree with it."""
    inputs = [_input(case, array, seed) for seed, array in enumerate(case.sample.arrays)]
    calls = {OURS: _bound(case, None, case.arrays, inputs)}
    start = perf_counter()
    result = calls[OURS]()
    record: Record = {"first_call_seconds": perf_counter() - start, "failed_peers": {}}
    ours = _glimpse(result)
    for kind, peer in peers_of(case).items():
        try:
            call = _bound(case, peer, kind, inputs)
            _check_alike(ours, _glimpse(call()))
        except Exception as error:
            record["failed_peers"][kind] = describe(error)
            continue
        calls[kind] = call
        if kind == case.arrays:
            break
    return calls, record


def timed(case: Case, calls: dict[str, Call], rounds: int) -> Record:
    clock = "wall" if case.device == "cpu" or case.variant == "tiny" else "events"
    watches = {name: clocks.stopwatch(call, _waits_as(case), clock) for name, call in calls.items()}
    seconds = {name: watch(1) for name, watch in watches.items()}
    for _ in range(rounds):
        for name, watch in watches.items():
            if (best := seconds[name]) < _SLOW_SECONDS or case.device == "cpu":
                seconds[name] = min(best, watch(math.ceil(_BURST_SECONDS / best)))
    record: Record = {"seconds": seconds.pop(OURS)}
    if seconds:
        peer = min(seconds, key=seconds.__getitem__)
        ratio = seconds[peer] / record["seconds"]
        record |= {"peer": peer, "peer_seconds": seconds[peer], "ratio": ratio}
    return record


def measure(case: Case, rounds: int) -> Record:
    calls, record = first_calls(case)
    return record | timed(case, calls, rounds)
