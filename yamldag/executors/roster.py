"""A cluster's workers, and whether they can take a run's calls."""

import ipaddress
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from yamldag import __version__
from yamldag.core.diagnostics import listing


class Roster:
    def __init__(self) -> None:
        self._labels: dict[str, Mapping[str, float]] = {}
        self.with_nanny: set[str] = set()
        # Those that the scheduler still lists, though they have stopped answering.
        self.silent: set[str] = set()

    def update(self, workers: Mapping[str, Mapping[str, Any]]) -> None:
        self._labels = {address: worker["resources"] for address, worker in workers.items()}
        self.with_nanny = {address for address, worker in workers.items() if worker["nanny"]}

    def able(self, label: str | None) -> list[str]:
        return [address for address in self._having(label) if address not in self.silent]

    def _having(self, label: str | None) -> list[str]:
        return [address for address, labels in self._labels.items() if label is None or labels.get(label, 0) >= 1]

    def lack(self, label: str | None) -> str | None:
        """Why nobody can take such a call."""
        if self.able(label):
            return None
        if silent := self._having(label):
            return f"no worker that could take this call answers: {listing(silent)}"
        if label is None:
            return "the cluster has no workers; start one with `dask worker`"
        known = sorted({name for labels in self._labels.values() for name in labels})
        others = f"; the workers' labels are: {listing(known)}" if known else ""
        return f"no worker has the label '{label}'; start one with `dask worker --resources {label}=1`{others}"


def version_problem(versions: Mapping[str, object]) -> str | None:
    for address, version in versions.items():
        # Any other failure is that of a worker on its way out.
        if isinstance(version, str | ImportError) and version != __version__:
            has = f"yamldag {version}" if isinstance(version, str) else "no yamldag"
            return f"the worker {address} has {has}, but this run has {__version__}; install that version there"
    return None


def keeps_secrets(address: str) -> bool:
    return address.startswith("tls://") or is_on_this_machine(address)


def is_on_this_machine(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
