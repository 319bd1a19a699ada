"""The command `state`, which shows and changes the values that a workflow keeps between runs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from yamldag.cli.options import file_argument
from yamldag.cli.terminal import print_json
from yamldag.core.diagnostics import suggest
from yamldag.core.errors import CallError, Refused
from yamldag.core.json_text import read_json
from yamldag.language.schemas.schema import Schema
from yamldag.record import saved_state
from yamldag.record.folder import StateFolder
from yamldag.runtime.setup import open_vault
from yamldag.secrets import Keyring, Lost, MissingKey, Store, StoredValue
from yamldag.service.loading import load_source, toolbox
from yamldag.workflow.fields import SHORTHAND_TYPES
from yamldag.workflow.loader import LoadedWorkflow
from yamldag.workflow.project import ProjectCache


@click.command("state")
@file_argument
@click.option("--set", "pairs", multiple=True, metavar="NAME=VALUE", help="Change a value first. May be repeated.")
def state_command(file: str, pairs: tuple[str, ...]) -> int:
    """Print, as JSON, the state that the workflow's next run will begin with."""
    loaded = load_source(file, ProjectCache(toolbox()))
    workflow, folder = loaded.workflow, StateFolder(loaded.project.root, os.environ)
    if pairs:
        saved_state.set_by_hand(folder, workflow.identity, _read_pairs(loaded, folder, pairs))
    saved = saved_state.read(folder, workflow.identity)["values"]
    print_json({name: saved[name][0] if name in saved else each.default for name, each in workflow.state.items()})
    return 0


def _read_pairs(loaded: LoadedWorkflow, folder: StateFolder, pairs: Sequence[str]) -> dict[str, StoredValue]:
    workflow, values = loaded.workflow, {}
    vault = open_vault(loaded.requirements.declared_secrets, loaded.project.root, os.environ)[1]
    store, saved = Store(vault, folder.make, Keyring(os.environ)), saved_state.read(folder, workflow.identity)["values"]
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise Refused(f"--set takes NAME=VALUE, as in --set {name if name in workflow.state else 'since'}=VALUE")
        if name not in workflow.state:
            raise Refused(f"--set: unknown state value '{name}'; {suggest(name, workflow.state, 'state values')}")
        if name in values:
            raise Refused(f"--set {name} is given twice; for a list, write --set '{name}=[a, b]'")
        current, following = workflow.state[name]
        stored = StoredValue(*saved.get(name, [current]))
        with suppress(Lost):  # Then the default gives the type.
            current = store.unpack(stored)[0]
        is_sensitive = stored.is_masked or bool(following and following.sensitive)
        try:
            value = _parse_like(current, text)
            values[name] = store.pack_inline(value, vault, is_sensitive and value is not None)
        except (ValueError, CallError, MissingKey) as problem:
            raise Refused(f"--set {name}: {problem}") from None
    return values


def _parse_like(current: Any, text: str) -> Any:
    """Parses text as the type of the current value, or in place of null as JSON if it is that. Raises ValueError."""
    if current is None:
        with suppress(ValueError):
            return read_json(text)
        return text
    kind = next((name for python_type, name in SHORTHAND_TYPES if isinstance(current, python_type)), "object")
    return Schema({"type": "number" if kind == "integer" else kind}).from_text(text)
