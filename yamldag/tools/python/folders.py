"""Imports from a folder that is not on `sys.path`.

A folder's modules live in a package with a private name, so two folders may each have a `helpers.py`. Each module
gets an `__import__` of its own, which looks in the folder first, also for an import inside a function.
"""

import builtins
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module, machinery, util
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

PRIVATE_PREFIX = "_yamldag_folder_"
_numbers = itertools.count()


class _SourceLoader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Cached bytecode would litter the folder, and miss an edit made within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


LOADERS = ((machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (_SourceLoader, machinery.SOURCE_SUFFIXES))


class Folder:
    """What is not here is looked for in `outer`, and then among the installed packages."""

    def __init__(self, path: Path, outer: "Folder | None" = None) -> None:
        self._path, self._outer = path, outer
        self._name = f"{PRIVATE_PREFIX}{next(_numbers)}"
        self._builtins = {**vars(builtins), "__import__": self._import, "input": _no_input}
        self._lock = threading.RLock()
        self._homes: dict[str, Folder | None] = {}
        package = ModuleType(self._name)
        package.__path__ = [str(path)]
        self._modules = {self._name: package}
        sys.modules[self._name] = package

    def module(self, name: str) -> ModuleType:
        home = self._home_of(name.partition(".")[0])
        return home._load(f"{home._name}.{name}") if home else import_module(name)

    def file(self, name: str) -> ModuleType:
        path = str(self._path / name)
        stem = name.removesuffix(".py")
        if _is_imported(stem, path):
            return import_module(stem)
        private = f"{self._name}.{stem.replace('.', '-')}"
        return self._load(private, util.spec_from_file_location(private, path, loader=_SourceLoader(private, path)))

    def close(self) -> None:
        for name in list(self._modules):
            sys.modules.pop(name, None)

    def _home_of(self, top: str) -> "Folder | None":
        if top not in self._homes:
            self._homes[top] = self if self._holds(top) else self._outer and self._outer._home_of(top)
        return self._homes[top]

    def _holds(self, top: str) -> bool:
        spec = _find(top, [str(self._path)])
        if spec is None:
            return False
        if spec.origin:
            return not _is_imported(top, spec.origin)
        # As in Python itself, a folder with no __init__.py, such as `email/`, gives way to a real package.
        installed = util.find_spec(top)
        return not (installed and installed.origin)

    def _load(self, name: str, spec: ModuleSpec | None = None) -> ModuleType:
        if module := self._modules.get(name):
            return module
        parent_name, _, last = name.rpartition(".")
        parent = self._load(parent_name)
        with self._lock:
            # A module that is there but not among ours is half-way through a circular import.
            if module := self._modules.get(name) or sys.modules.get(name):
                return module
            spec = spec or _find(name, getattr(parent, "__path__", ()))
            if spec is None:
                shown = name.partition(".")[2]
                raise ModuleNotFoundError(f"No module named '{shown}'", name=shown)
            self._modules[name] = module = self._execute(spec)
            setattr(parent, last, module)
            return module

    def _execute(self, spec: ModuleSpec) -> ModuleType:
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        vars(module)["__builtins__"] = self._builtins
        try:
            if spec.loader:
                spec.loader.exec_module(module)
        except BaseException:
            sys.modules.pop(spec.name, None)
            raise
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level:
            home, private = self, util.resolve_name("." * level + name, (globals or {}).get("__package__"))
        elif found := self._home_of(top):
            home, private = found, f"{found._name}.{name}"
        else:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = home._load(private)
        if not fromlist:
            return home._load(f"{home._name}.{top}")
        home._load_members(module, getattr(module, "__all__", ()) if "*" in fromlist else fromlist)
        return module

    def _load_members(self, package: ModuleType, names: Iterable[str]) -> None:
        for name in names:
            private = f"{package.__name__}.{name}"
            if not hasattr(package, name) and _find(private, getattr(package, "__path__", ())):
                self._load(private)


def _find(name: str, folders: Iterable[str]) -> ModuleSpec | None:
    return next(filter(None, (machinery.FileFinder(folder, *LOADERS).find_spec(name) for folder in folders)), None)


def _is_imported(name: str, path: str) -> bool:
    """A program that has imported the very file expects its functions to share that module's state."""
    imported = getattr(sys.modules.get(name), "__file__", None)
    return imported is not None and os.path.realpath(imported) == os.path.realpath(path)


def _no_input(prompt: object = "") -> str:
    raise EOFError("a workflow's function has no standard input; pass the value under with")
