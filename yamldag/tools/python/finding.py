"""From the text of `call` to a function, and whether arguments fit it."""

import inspect
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from yamldag.core.diagnostics import closest, suggest
from yamldag.core.errors import CallError
from yamldag.core.function_names import missing_file_hint, split_call
from yamldag.core.numbers import to_floats
from yamldag.core.tool import Args
from yamldag.tools.hints import Converter, numbers_for, resolved
from yamldag.tools.invoking import by_keyword, describe
from yamldag.tools.python.folders import PRIVATE_PREFIX, Folder

PRIVATE_PACKAGE = re.compile(rf"{PRIVATE_PREFIX}\d+\.?")
# Stands for the signature of a function written in C that does not state one.
ANY_ARGUMENTS = inspect.Signature([inspect.Parameter("arguments", inspect.Parameter.VAR_KEYWORD)])


class Target:
    def __init__(self, call: str, function: Callable[..., Any]) -> None:
        signature = ANY_ARGUMENTS
        with suppress(ValueError):
            # A decorator may supply some of the arguments itself, so only its own signature binds the caller.
            signature = inspect.signature(function, follow_wrapped=False)
        parameters = signature.parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.function = by_keyword(function, signature)
        self.is_async = inspect.iscoroutinefunction(function)
        self._call = call
        self._names = [each.name for each in named]
        self._required = [each.name for each in named if each.default is each.empty]
        self._open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._numbers, self._other_numbers = _number_converters(function)

    def accept(self, arguments: Args) -> Args:
        """Check the arguments' names, and give their numbers the types that the function's hints ask for."""
        for name in arguments:
            if name not in self._names and not self._open_ended:
                hint = suggest(name, self._names, "arguments") if self._names else "it takes none, so remove with"
                raise CallError("args", f"{self._call} has no argument '{name}'; {hint}")
        if missing := [name for name in self._required if name not in arguments]:
            raise CallError("args", f"{self._call} needs {' and '.join(missing)}; add under with: {', '.join(missing)}")
        return {name: self._numbers.get(name, self._other_numbers)(value) for name, value in arguments.items()}


def _number_converters(function: Callable[..., Any]) -> tuple[dict[str, Converter], Converter]:
    """One for each parameter, and the one for `**kwargs`. The hints are those beneath any decorators."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return {}, to_floats
    owner = function.func if isinstance(function, partial) else function
    ways = {each.name: numbers_for(resolved(each.annotation, owner)) for each in parameters}
    return ways, next((ways[each.name] for each in parameters if each.kind is each.VAR_KEYWORD), to_floats)


class Finder:
    """The functions of one run. The user's files are imported once a run, so the next run sees an edit."""

    def __init__(self) -> None:
        self.found: dict[tuple[Path, str], Target] = {}
        self._folders: dict[tuple[Path, Path], Folder] = {}
        self._lock = threading.RLock()

    def find(self, folder: Path, call: str) -> Target:
        """Blocks while the module is imported."""
        source, name = split_call(call)
        target = self.found[folder, call] = Target(call, _member(self._import(folder, source), source, name))
        return target

    def close(self) -> None:
        for folder in list(self._folders.values()):
            folder.close()

    def _import(self, folder: Path, source: str) -> ModuleType:
        path = Path(os.path.normpath(folder / os.path.expanduser(source)))
        is_file = source.endswith(".py")
        if is_file and not os.path.isfile(path):
            raise CallError("args", f"can't import '{source}': there is no file {path}; {missing_file_hint(path)}")
        try:
            if is_file:
                return self._folder(path.parent, folder).file(path.name)
            return self._folder(folder, folder).module(source)
        except (Exception, SystemExit) as error:
            cause = PRIVATE_PACKAGE.sub("", _import_problem(error, source, folder))
            raise CallError("args", f"can't import '{source}': {cause}") from None

    def _folder(self, path: Path, start: Path) -> Folder:
        with self._lock:
            if (path, start) not in self._folders:
                self._folders[path, start] = Folder(path, None if path == start else self._folder(start, start))
            return self._folders[path, start]


def _import_problem(error: BaseException, source: str, folder: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error}; mend that line"
    if isinstance(error, SystemExit):
        return f"it exits when imported, with {describe(error)}; put that under `if __name__ == '__main__':`"
    if not isinstance(error, ModuleNotFoundError):
        return f"{describe(error)}; mend what the module does when it is imported"
    if not f"{source}.".startswith(f"{error.name}."):
        return f"{describe(error)}; install that package into the Python that runs yamldag"
    near = closest(source, [each.stem for each in folder.glob("*.py")])
    hint = f"did you mean '{near}'?" if near and near != source else "put its file there, or install its package"
    return f"there is no module '{error.name}' in {folder} or among the installed packages; {hint}"


def _member(module: ModuleType, source: str, name: str) -> Callable[..., Any]:
    found: object = module
    for step in name.split("."):
        if not hasattr(found, step):
            public = [each for each in dir(found) if each[0] != "_" and callable(getattr(found, each, None))]
            hint = suggest(step, public, "functions") if public else "define it there"
            raise CallError("args", f"{source} has no function '{name}'; {hint}")
        found = getattr(found, step)
    if not callable(found):
        raise CallError("args", f"'{name}' in {source} is of type {type(found).__name__}; name a function")
    return found
