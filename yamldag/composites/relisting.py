"""A sensitive list is not stored, so a resume fetches it again, and an item that has acted may come back disguised."""

import shlex
from typing import Any

from yamldag.calls.fingerprints import digest_in, site_of
from yamldag.calls.frames import NodeRun
from yamldag.core.errors import CallError


def traces_of(me: NodeRun, items: list[Any]) -> dict[str, Any]:
    """What the record holds in place of the list."""
    return {"site": _site(me), "digests": _digests(me, items)}


def refuse_changed_list(me: NodeRun, items: list[Any]) -> None:
    past = me.run.past
    earlier = past.unstored_lists.get(_site(me)) if past and past.unstored_lists else None
    if not (past and earlier) or me.id in past.may_relist:
        return
    digests = _digests(me, items)
    # A loop that goes on knows its items by position. One that starts over knows them by value.
    if me.has_begun:
        is_safe = digests == earlier.latest
    else:
        is_safe = earlier.acted.issubset(digests) or earlier.seen.issuperset(digests)
    if not is_safe:
        raise CallError(
            "args",
            "its list is sensitive, so it was fetched again, and it has changed: an item that has already acted may be "
            "in it with other values. Keep what changes, such as a token, out of the list. To run every item that "
            f"looks new, use `yamldag resume {me.run.id} --rerun {shlex.quote(me.id)}`",
        )


def _site(me: NodeRun) -> str:
    return digest_in(me.run, [site_of(me), me.node.id])


def _digests(me: NodeRun, items: list[Any]) -> list[str]:
    return [digest_in(me.run, item) for item in items]
