"""Where a part is inside a value."""

from yamldag.core.values import preview

KeyPath = tuple[str | int, ...]
LONGEST_KEY = 60


def path_text(at: KeyPath) -> str:
    """A path as messages write it, such as `orders[0].total`."""
    return "".join(map(_step_text, at)).removeprefix(".")


def _step_text(step: str | int) -> str:
    is_name = isinstance(step, str) and 0 < len(step) <= LONGEST_KEY and step.isprintable()
    return f".{step}" if is_name else f"[{preview(step)}]"
