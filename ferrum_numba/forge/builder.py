"""`KernelBuilder`: compiling users' kernels into a folder, again only when they change."""

from __future__ import annotations

import dataclasses
import glob
import json
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Self

from ferrum_numba.core import disk
from ferrum_numba.forge import headers, outputs
from ferrum_numba.forge.compiling import Job, run_jobs, worker_limit
from ferrum_numba.forge.cuda_files import CudaFile, check_options
from ferrum_numba.forge.kernels import Kernels
from ferrum_numba.forge.outputs import Output
from ferrum_numba.forge.python_kernels import PythonKernel
from ferrum_numba.forge.targets import Target, chosen_target, parse_target
from ferrum_numba.jit import cache

Place = str | os.PathLike[str]
Unit = PythonKernel | CudaFile


def _several(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _files(pattern: Place, inside: str) -> dict[Path, Path]:
    """A file, what a glob matches, or what is `inside` a folder: each by its relative path."""
    root = Path(pattern)
    if root.is_dir():
        found = root.rglob(inside)
    elif root.is_file():
        root, found = root.parent, iter([root])  # type: ignore[assignment]
    else:
        found = map(Path, glob.iglob(os.fspath(pattern), recursive=True))  # type: ignore[assignment]
        root = next(folder for folder in root.parents if folder.is_dir())
    files = {path.relative_to(root): path.absolute() for path in sorted(found) if path.is_file()}
    if not files:
        raise FileNotFoundError(
            f"no file matches {pattern}{f'/**/{inside}' * Path(pattern).is_dir()}"
        )
    return files


def _compile(unit: Unit, target: Target, output: str) -> cache.Binary:
    from ferrum_numba.jit.gpu import assemble

    ptx, entries = unit.compile(target)
    options = {name: value for name, value in unit.linker_options.items() if value}
    cubin = assemble(ptx, target.capability, **options)  # for PTX too, which shows its errors now
    return cache.Binary(json.dumps(entries), cubin if output == "cubin" else ptx.encode())


class KernelBuilder:
    """Collects `@cuda.jit` functions and `.cu` files, and builds them into `folder`.

    `target` is a compute capability such as "90", by default CUDA_COMPUTE_CAP's or else the GPU's.
    `output` is "cubin" or "ptx", and `workers` caps the compilers that run at once. A function or a
    file is a *unit*. Every method but `build` returns the builder.
    """

    def __init__(
        self,
        folder: Place,
        *,
        target: int | str | None = None,
        output: str = "cubin",
        workers: int | None = None,
    ) -> None:
        if output not in ("cubin", "ptx"):
            raise ValueError(f"output must be 'cubin' or 'ptx', got {output!r}")
        self.folder, self.output = Path(folder).absolute(), output
        self._workers, self._target = worker_limit(workers), chosen_target(target)
        self._units: dict[str, Unit] = {}
        self._overrides: list[tuple[str, Target]] = []
        self._include_paths: list[Path] = []
        self._watched: list[Path] = []

    def _add(self, units: Iterable[Unit]) -> Self:
        added = dict(self._units)
        for unit in units:
            if (other := added.setdefault(unit.name, unit)) is not unit:
                raise ValueError(f"{unit.label} and {other.label} are both named {unit.name!r}")
        self._units = added
        return self

    def add(self, kernel: Any, signature: Any, *, name: str | None = None) -> Self:
        """A `@cuda.jit` function, for a Numba signature of arrays, pointers and numbers."""
        return self._add([PythonKernel.of(kernel, signature, name)])

    def add_sources(
        self,
        sources: Place,
        *,
        exclude: str | Iterable[str] = (),
        templates: str | Iterable[str] = (),
        **options: Any,
    ) -> Self:
        """A file, a glob, or the `.cu` files anywhere in a folder, less those that `exclude` names.

        A unit's name is its path from that folder, without the suffix. `templates` lists instances
        to compile, and `options` are those of `cuda.core.ProgramOptions`.
        """
        check_options(options)
        patterns = _several(exclude)

        def is_excluded(relative: Path) -> bool:
            spellings = relative.as_posix(), *relative.parts
            return any(fnmatchcase(each, pattern) for each in spellings for pattern in patterns)

        return self._add(
            CudaFile(relative.with_suffix("").as_posix(), path, (), _several(templates), options)
            for relative, path in _files(sources, "*.cu").items()
            if not is_excluded(relative)
        )

    def include(self, *folders: Place) -> Self:
        """Search these folders for every file's headers."""
        if missing := [str(folder) for folder in folders if not Path(folder).is_dir()]:
            raise FileNotFoundError(f"there is no folder {', '.join(missing)} to include from")
        self._include_paths += [Path(folder).absolute() for folder in folders]
        return self

    def include_git(self, repository: Place, commit: str, *folders: str) -> Self:
        """Search these folders, or the root, of a repository at a commit. It is fetched once."""
        root = headers.checkout(os.fspath(repository), commit)
        return self.include(*(root / folder for folder in folders or ["."]))

    def watch(self, *files: Place) -> Self:
        """Rebuild everything when these files, globs or folders change.

        Headers and the Python that a kernel calls are followed without this.
        """
        for each in files:
            _files(each, "*")
        self._watched += [Path(each).absolute() for each in files]
        return self

    def override(self, pattern: str, *, target: int | str) -> Self:
        """Another target for the units whose names match. The last match counts."""
        self._overrides.append((pattern, parse_target(target)))
        return self

    def _target_of(self, name: str) -> Target:
        matches = (
            target for pattern, target in self._overrides[::-1] if fnmatchcase(name, pattern)
        )
        return next(matches, self._target)

    def _earlier(self) -> dict[str, Output]:
        try:
            return outputs.read_manifest(self.folder)
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return {}

    def build(self) -> Kernels:
        """Compile what has changed. If anything fails, the folder stays as it was."""
        if not self._units:
            raise ValueError("there is nothing to build; call add() or add_sources() first")
        files = [path for each in self._watched for path in _files(each, "*").values()]
        watched = [outputs.checksum_of(path.read_bytes()) for path in files]
        earlier, current, keys, jobs = self._earlier(), {}, {}, {}
        binaries: dict[str, cache.Binary] = {}
        for name, unit in self._units.items():
            if isinstance(unit, CudaFile):
                unit = dataclasses.replace(unit, folders=tuple(self._include_paths))
            target = self._target_of(name)
            description = f"forge {unit.digest()} {watched} {target} {self.output}"
            keys[name] = disk.path_of(description, "").name
            known = earlier.get(name)
            if known and known.key == keys[name] and known.image(self.folder):
                current[name] = known
            elif stored := cache.stored(description):
                binaries[name] = stored
            else:
                build = partial(_compile, unit, target, self.output)
                jobs[name] = Job(unit.label, partial(cache.cached, description, build))
        binaries |= zip(jobs, run_jobs([*jobs.values()], self._workers), strict=True)
        for name, (entries, image) in binaries.items():
            current[name] = Output(
                f"{name}.{self.output}",
                self._target_of(name).capability,
                keys[name],
                outputs.checksum_of(image),
                outputs.entries_from(json.loads(entries)),
            )
        images = {name: binary.image for name, binary in binaries.items()}
        outputs.write_outputs(self.folder, current, images, earlier)
        return Kernels(self.folder, current, compiled=tuple(jobs))
