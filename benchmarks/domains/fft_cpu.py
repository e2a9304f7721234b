"""The FFT on the CPU against scipy.fft and FFTW, with the same number of threads on both sides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import scipy.fft

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, plain
from benchmarks.startup import STARTUP
from ferrum_numba.backends.cpu.pool import thread_count

Case = tuple[str, str, tuple[int, ...]]  # function, dtype, and the shape of one item

_ELEMENTS = {"cached": 1 << 18, "streamed": 1 << 23}
_FFTW_PLANNING_SECONDS = 10.0


def _lines(name: str, dtype: str, *lengths: int) -> list[Case]:
    return [(name, dtype, (n,)) for n in lengths]


_SMOOTH = _lines("fft", "complex64", 64, 256, 360, 1000, 1024, 4096, 6000, 16384)
_SINGLE = _lines("fft", "complex64", 1024, 4096, 44100, 2**16, 2**20)
_OTHER_KINDS: dict[str, tuple[str, list[Case]]] = {
    "double": ("complex128", _lines("fft", "complex128", 256, 1000, 4096)),
    "real": (
        "Real transforms",
        _lines("rfft", "float32", 400, 1024)
        + _lines("rfft", "float64", 4096)
        + _lines("irfft", "complex64", 513),
    ),
    "nd": (
        "Several axes",
        [
            ("fftn", "complex64", (64, 64)),
            ("fftn", "complex64", (512, 512)),
            ("fftn", "complex64", (64, 64, 64)),
            ("rfftn", "float64", (360, 480)),
        ],
    ),
    "prime": ("Prime lengths", _lines("fft", "complex64", 127, 1009, 4099, 10007)),
    "dct": (
        "Cosine transforms",
        [
            ("dct", "float32", (1024,)),
            ("idct", "float64", (1000,)),
            ("dctn", "float32", (512, 512)),
        ],
    ),
}


def _against_scipy(group: Group, case: Case, size: str, threads: int) -> Row:
    """Both sides allocate their result."""
    name, dtype, item = case
    count = 1 if size == "single" else max(1, _ELEMENTS[size] // Input(item, "uint8").nbytes)
    options: dict[str, Any] = {"workers": threads}
    if len(item) > 1:
        options["axes"] = tuple(range(1, len(item) + 1))
    theirs = partial(getattr(scipy.fft, name), **options)
    length = "x".join(map(str, item if name != "irfft" else [2 * item[0] - 2]))
    double = "-double" if dtype in ("float64", "complex128") else ""
    return Row(
        group,
        f"{name}-{length}{double}-{size}",
        "cpu",
        (Input((count, *item), dtype),),
        plain("numpy", partial(getattr(fn.fft, name), **options)),
        theirs,
        {"scipy": plain("numpy", theirs)},
        clock="wall",
        threads=threads,
        streams_memory=size == "streamed",
    )


def _aligned_like(x: Any) -> Any:
    return fn.empty(x.shape, dtype=x.dtype, device="cpu").numpy()


def _against_fftw(group: Group, case: Case, size: str, threads: int) -> Row:
    """Both sides write to an aligned array that they were given; FFTW plans by measuring."""

    def ours(x: Any) -> Call:
        return partial(fn.fft.fft, x, workers=threads, out=_aligned_like(x))

    def fftw(x: Any) -> Call:
        import pyfftw

        source, target = _aligned_like(x), _aligned_like(x)  # planning overwrites both
        plan = pyfftw.FFTW(
            source, target, threads=threads, planning_timelimit=_FFTW_PLANNING_SECONDS
        )
        plan.update_arrays(x, target)

        def call() -> Any:
            plan.execute()
            return target

        return call

    row = _against_scipy(group, case, size, threads)
    return replace(row, ours=Form("numpy", ours), peers={"pyfftw": Form("numpy", fftw)})


def _rows_with(threads: int, label: str) -> Iterator[Row]:
    def group(name: str, title: str, *musts: float) -> Group:
        return Group(f"cpu/{label}/fft-{name}", f"{title}, {label.replace('-', ' ')}", *musts)

    batched, single = tuple(_ELEMENTS), ("single",)
    tables = [
        (_against_scipy, group("smooth", "complex64 against SciPy", 2.0, 1.3), _SMOOTH, batched),
        (_against_fftw, group("smooth-fftw", "complex64 against FFTW", 1.0), _SMOOTH, batched),
        (_against_scipy, group("single", "Single transforms against SciPy"), _SINGLE, single),
        (_against_fftw, group("single-fftw", "Single transforms against FFTW"), _SINGLE, single),
        *(
            (_against_scipy, group(name, f"{title} against SciPy", 1.2), cases, batched)
            for name, (title, cases) in _OTHER_KINDS.items()
        ),
    ]
    for make, table, cases, sizes in tables:
        yield from (make(table, case, size, threads) for case in cases for size in sizes)


def rows() -> Iterator[Row]:
    yield from _rows_with(1, "one-thread")
    yield from _rows_with(thread_count(), "all-threads")
    ours, peers = plain("numpy", fn.fft.fft), {"scipy": plain("numpy", scipy.fft.fft)}
    yield Row(
        STARTUP, "cpu/64-point-call", "cpu", (Input((64,), "complex64"),), ours, scipy.fft.fft,
        peers, must=0.5, clock="wall", batched=False, streams_memory=False,
    )  # fmt: skip
