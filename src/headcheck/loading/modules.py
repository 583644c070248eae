"""Gathers an implementation's modules: those handed in, and the learner's own files that they import."""

from __future__ import annotations

import os
from pathlib import Path

from . import files
from .problems import Refused
from .sources import Source, read_source
from .steps import Link, Module


class Gathering:
    def __init__(self, handed_in: Path) -> None:
        self._handed_in = handed_in
        self._base = handed_in if handed_in.is_dir() else handed_in.parent
        self._modules: dict[Path, Module] = {}
        self._waiting: list[Module] = []
        self._characters = 0

    def read(self, path: Path) -> Source:
        return read_source(path, Path(os.path.relpath(path, self._base)).as_posix())

    def add(self, source: Source, primary: bool) -> None:
        self._characters += len(source.text)
        if len(self._modules) >= files.MAX_FILES or self._characters > files.MAX_CODE:
            raise Refused(
                f"With what it imports, {self._handed_in.name} is past the limit of {files.MAX_FILES} files or "
                f"{files.MAX_CODE:,} characters of code. Copy the model's own files into a folder, and check that."
            )
        self._modules[source.path] = Module(source, primary)
        self._waiting.append(self._modules[source.path])

    def finish(self) -> list[Module]:
        """Follow the imports, and return every module, those handed in first."""
        folders = sorted({path.parent for path in self._modules})  # an editor may put them all on the path
        while self._waiting:
            module = self._waiting.pop(0)
            roots = [*files.import_roots(module.source.path, self._handed_in, module.source.text), *folders]
            for link in dict.fromkeys(link for step in module.all_steps for link in step.links):
                self._follow(module, link, roots)
        packages = {module.folder: module for module in self._modules.values() if module.folder}
        for module in self._modules.values():
            path = module.folder or module.source.path.with_suffix("")
            if path.parent in packages and module.source.path.suffix != ".ipynb":
                packages[path.parent].children[path.name] = module
        return list(self._modules.values())

    def _follow(self, module: Module, link: Link, roots: list[Path]) -> None:
        names = [link.module]
        while link.binds_top and "." in names[-1]:
            names.append(names[-1].rpartition(".")[0])
        for name in names:
            bare = name.lstrip(".")
            path = files.find_module(module.source.path, bare, len(name) - len(bare), roots)
            if path is None:
                return
            module.siblings[name] = self._module(path)
        folder = module.siblings[link.module].folder
        if folder and link.attribute.isidentifier() and (child := files.module_at(folder / link.attribute)):
            self._module(child)

    def _module(self, path: Path) -> Module:
        if path not in self._modules:
            self.add(self.read(path), primary=False)
        return self._modules[path]
