"""A cluster's workers, and whether they can take a run's calls."""

import ipaddress
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from yamldag import __version__
from yamldag.core.diagnostics import listing


class Roster:
    def __init__(self, workers: Mapping[str, Mapping[str, Any]]) -> None:
        self.labels = {address: worker["resources"] for address, worker in workers.items()}

    def able(self, label: str | None) -> list[str]:
        return [address for address, labels in self.labels.items() if label is None or labels.get(label, 0) >= 1]

    def lack(self, label: str | None) -> str | None:
        """Why nobody can take such a call."""
        if self.able(label):
            return None
        if label is None:
            return "the cluster has no workers; start one with `dask worker`"
        known = sorted({name for labels in self.labels.values() for name in labels})
        others = f"; the workers' labels are: {listing(known)}" if known else ""
        return f"no worker has the label '{label}'; start one with `dask worker --resources {label}=1`{others}"


def version_problem(versions: Mapping[str, object]) -> str | None:
    for address, version in versions.items():
        if version != __version__:
            has = f"yamldag {version}" if isinstance(version, str) else "no yamldag"
            return f"the worker {address} has {has}, but this run has {__version__}; install that version there"
    return None


def is_on_this_machine(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
