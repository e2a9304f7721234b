"""A user's `.cu` file, as something to build."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrum_numba.core import disk
from ferrum_numba.forge.headers import digest_with_headers
from ferrum_numba.forge.outputs import Entry, Parameter
from ferrum_numba.forge.targets import Target

_STANDARD = Path(__file__).with_name("standard.cuh")
_C_HEADERS = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string")
_STANDARD_NAMES = (
    *(name for each in _C_HEADERS for name in (f"{each}.h", f"c{each}")),
    *("limits", "type_traits"),
)
_TOOLS = ("cuda-core", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-cccl")
_RESERVED = ("name", "arch", "include_path", "link_time_optimization")
_FOR_THE_LINKER = ("max_register_count", "ptxas_options", "lineinfo")
_ARITHMETIC = ("ftz", "prec_div", "prec_sqrt", "fma")
_ENTRY = re.compile(r"\.entry\s+([^\s(]+)\s*\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param\s+(?:\.align\s+(\d+)\s+)?\.([a-z])(\d+)[^,\[]*(?:\[(\d+)\])?")


def check_options(options: Mapping[str, Any]) -> None:
    from cuda.core import ProgramOptions

    if taken := sorted({*options} & {*_RESERVED}):
        raise ValueError(f"the builder sets {taken} itself; see its target and include()")
    ProgramOptions(arch="sm_80", **options)


def _parameter(alignment: str, kind: str, bits: str, count: str) -> Parameter:
    """PTX does not tell a pointer from a 64-bit integer, nor the sign of an integer."""
    if count:
        return Parameter("bytes", f"V{count}", int(alignment))
    if kind == "f":
        return Parameter("number", f"float{bits}")
    return Parameter("word", f"uint{bits}")


def _plain_name(symbol: str) -> str:
    """`space::name` from a mangled symbol, without its template's and its own arguments."""
    start = re.match(r"_Z(N?)L?", symbol)
    parts: list[str] = []
    rest = symbol[start.end() :] if start else ""
    while start and (length := re.match(r"L?(\d+)", rest)) and (start[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N")) or symbol


@dataclass(frozen=True)
class CudaFile:
    """`templates` are the instances to compile, such as "scale<float>"."""

    name: str
    path: Path
    folders: tuple[Path, ...]
    templates: tuple[str, ...]
    options: Mapping[str, Any]

    @property
    def label(self) -> str:
        return str(self.path)

    @property
    def linker_options(self) -> dict[str, Any]:
        return {name: self.options.get(name) for name in _FOR_THE_LINKER}

    def digest(self) -> str:
        first = self.options.get("pre_include") or ()
        names = [first] if isinstance(first, str) else first
        places = (folder / name for name in names for folder in (Path(), *self.folders))
        roots = [self.path, _STANDARD, *filter(Path.is_file, places)]
        versions = [disk.installed_version(name + end) for name in _TOOLS for end in ("", "-cu12")]
        settings = self.templates, sorted(self.options.items()), versions
        return f"{digest_with_headers(roots, self.folders)} {settings}"

    def compile(self, target: Target) -> tuple[str, list[Entry]]:
        """By way of link-time optimisation, since cuda-core's direct way to PTX needs a driver."""
        from cuda.core import Linker, LinkerOptions, Program, ProgramOptions
        from cuda.pathfinder import find_nvidia_header_directory

        both: dict[str, Any] = {"arch": str(target), "link_time_optimization": True}
        toolkit = filter(None, map(find_nvidia_header_directory, ("cudart", "cccl")))
        source = self.path.read_text("utf-8-sig", "replace")
        with tempfile.TemporaryDirectory() as stand_ins:
            for name in _STANDARD_NAMES:
                Path(stand_ins, name).write_text(f'#include "{_STANDARD.as_posix()}"\n')
            folders = [*map(str, (self.path.parent, *self.folders)), *toolkit, stand_ins]
            options = ProgramOptions(name=self.label, include_path=folders, **both, **self.options)
            code = Program(source, "c++", options).compile("ltoir", self.templates)
        both |= {name: self.options.get(name) for name in (*_ARITHMETIC, "lineinfo")}
        ptx = Linker(code, options=LinkerOptions(ptx=True, **both)).link("ptx").code
        text = ptx.decode().rstrip("\0")
        names = {symbol.decode(): name for name, symbol in code.symbol_mapping.items()}
        return text, [
            Entry(
                names.get(symbol) or _plain_name(symbol),
                symbol,
                [_parameter(*found) for found in _PARAMETER.findall(parameters)],
            )
            for symbol, parameters in _ENTRY.findall(text)
        ]
