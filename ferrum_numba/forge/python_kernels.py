"""A `@cuda.jit` function and its signature, as something to build."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ferrum_numba.forge.fingerprints import fingerprint
from ferrum_numba.forge.outputs import Entry, Parameter
from ferrum_numba.forge.targets import Target

_OPTIONS = ("fastmath", "lineinfo", "launch_bounds")


def _parameter(kind: Any) -> Parameter:
    from numba import types

    if isinstance(kind, types.Array):
        return Parameter("array", kind.dtype.name, kind.ndim, kind.layout, kind.mutable)
    if isinstance(kind, types.CPointer):
        return Parameter("pointer", kind.dtype.name)
    if isinstance(kind, types.Number | types.Boolean):
        return Parameter("number", kind.name)
    raise TypeError(f"signature has the type {kind}; use arrays, pointers and numbers")


@dataclass(frozen=True)
class PythonKernel:
    name: str
    kernel: Any
    argument_types: tuple[Any, ...]

    @staticmethod
    def of(kernel: Any, signature: Any, name: str | None) -> PythonKernel:
        from numba.cuda.core.sigutils import normalize_signature

        options = getattr(kernel, "targetoptions", {})
        if "cuda" not in type(kernel).__module__ or options.get("device"):
            raise TypeError(
                f"kernel must be a @cuda.jit function that is not a device one: {kernel!r}"
            )
        name = name or kernel.py_func.__name__
        if not (name.isidentifier() and name.isascii()):
            raise ValueError(f"name must be an ASCII identifier, got {name!r}")
        argument_types = tuple(normalize_signature(signature)[0])
        for kind in argument_types:
            _parameter(kind)
        return PythonKernel(name, kernel, argument_types)

    @property
    def label(self) -> str:
        code = self.kernel.py_func.__code__
        return f"{code.co_filename}:{code.co_firstlineno}: {self.name}"

    @property
    def linker_options(self) -> dict[str, Any]:
        options = self.kernel.targetoptions
        return {
            "max_register_count": options.get("max_registers"),
            "lineinfo": options.get("lineinfo"),
        }

    def digest(self) -> str:
        return fingerprint(self.name, self.kernel, [str(kind) for kind in self.argument_types])

    def compile(self, target: Target) -> tuple[str, list[Entry]]:
        from ferrum_numba.jit.gpu import ptx_of

        given = self.kernel.targetoptions
        options = {name: given[name] for name in _OPTIONS if given.get(name)}
        ptx = ptx_of(self.kernel, self.argument_types, target.capability, self.name, **options)
        entry = Entry(self.name, self.name, [*map(_parameter, self.argument_types)])
        return re.sub(r"(?<=\.target )sm_\w+", str(target), ptx), [entry]
