"""Loading compiled CPU kernels, without importing Numba."""

from __future__ import annotations

import functools
import os
from typing import Any

from llvmlite import binding

from ferrum_numba.jit.cache import Binary


@functools.cache
def host_cpu() -> tuple[str, frozenset[str]]:
    """The name and the features of the processor that Numba compiles for."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else None)
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    enabled = frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))
    return name or binding.get_host_cpu_name(), enabled


def target_machine() -> Any:
    """For any processor of this architecture."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)


class LoadedCode:
    """Machine code in this process; `address` is valid for as long as this object lives."""

    def __init__(self, binary: Binary) -> None:
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(binary.image))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(binary.entry)
