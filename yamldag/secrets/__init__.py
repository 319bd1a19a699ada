"""Finds secrets, masks them in whatever is shown, and encrypts them in whatever is stored."""

from yamldag.secrets.blobs import Lost
from yamldag.secrets.keys import Keyring, MissingKey
from yamldag.secrets.lookup import describe_missing, find_secrets, with_dotenv_hint
from yamldag.secrets.matching import MASK, MaskedStream
from yamldag.secrets.store import Store, StoredValue, adopt, peek
from yamldag.secrets.vault import Vault, clip

__all__ = [
    "MASK",
    "Keyring",
    "Lost",
    "MaskedStream",
    "MissingKey",
    "Store",
    "StoredValue",
    "Vault",
    "adopt",
    "clip",
    "describe_missing",
    "find_secrets",
    "peek",
    "with_dotenv_hint",
]
