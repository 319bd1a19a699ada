"""Describes tools to a model."""

from collections.abc import Mapping
from typing import Any

from yamldag.secrets import Vault
from yamldag.workflow.agent_steps import BARRED_ARGS
from yamldag.workflow.model import Callee


def describe_tools(callees: Mapping[str, Callee], vault: Vault) -> dict[str, dict[str, Any]]:
    tools = {}
    for name, callee in callees.items():
        params = {
            key: dict(param.schema) for key, param in callee.tool.params.items() if key not in BARRED_ARGS.get(name, ())
        }
        tools[name] = {
            "description": callee.tool.description,
            "params": params,
            "required": [key for key, param in callee.tool.params.items() if param.required],
            **({"open_ended": True} if callee.tool.open_ended else {}),
            **({"returns": dict(callee.tool.returns)} if callee.tool.returns else {}),
            **({"tags": list(callee.tool.tags)} if callee.tool.tags else {}),
        }
    masked: dict[str, dict[str, Any]] = vault.mask_value(tools)
    return masked
