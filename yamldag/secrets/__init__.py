"""Where secrets are found, and the one place where they are kept out of whatever is shown or stored."""

from yamldag.secrets.lookup import find_secrets
from yamldag.secrets.packed import SENSITIVE, Lost, Packed
from yamldag.secrets.preview import clip
from yamldag.secrets.restoring import peek
from yamldag.secrets.store import Store
from yamldag.secrets.streams import MaskedStream
from yamldag.secrets.vault import Vault

__all__ = ["SENSITIVE", "Lost", "MaskedStream", "Packed", "Store", "Vault", "clip", "find_secrets", "peek"]
