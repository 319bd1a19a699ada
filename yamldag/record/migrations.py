"""Rewrites the events of journal format 1 as those of format 2. Stored values stay as they are."""

import sqlite3
from typing import Any

from yamldag.core.json_text import read_json, write_json
from yamldag.secrets.keys import digest_of

ROWS_AT_ONCE = 500


def upgrade_events(connection: sqlite3.Connection) -> None:
    last = -1
    query = "SELECT id, batch FROM events WHERE id > ? ORDER BY id LIMIT ?"
    while rows := connection.execute(query, (last, ROWS_AT_ONCE)).fetchall():
        for last, text in rows:
            batch = read_json(text, check=False)
            for kind, _, _, data in batch:
                _upgrade(kind, data)
            upgraded = write_json(batch, compact=True, ensure_ascii=True)
            connection.execute("UPDATE events SET batch = ? WHERE id = ?", (upgraded, last))


def _upgrade(kind: str, data: dict[str, Any]) -> None:
    if "once" in data:
        data["once"] = {data["once"]: None}
    if kind == "started" and "effect" in data:
        # The old digests can't be compared with new ones. The recorded arguments can, unless they are masked or cut.
        del data["site"]
        data["effect"] = digest_of(data.get("args"))
        if "call" in data:
            data["call"][0] = data["effect"]
    elif kind == "waiting":
        data["digest"] = None
    elif kind == "ended" and "error" in data and (refusal := _refusal(data["error"])):
        data["refusal"] = refusal
    elif kind == "expanded":
        data["same"] = "items" not in data
        if "unstored" in data:
            data["digests"] = data.pop("unstored")["digests"]
    elif kind == "run_resumed":
        asked = data.pop("asked")
        del data["holding_site"], data["refreshed"]
        data |= {"begun": list(data["begun"]), "accepted": [], "named": [], "kept": [], "loses_sites": True}
        data["withdrawn"] = [node for node in (*data["dropped"], *data["reset"]) if node not in asked]


def _refusal(error: dict[str, Any]) -> dict[str, Any] | None:
    if error["kind"] == "timeout" and error["message"].startswith("nobody answered within"):
        return {"by": None, "comment": None}
    if error["kind"] == "policy" and error["message"].startswith("rejected by "):
        by, _, comment = error["message"].removeprefix("rejected by ").partition(": ")
        return {"by": by, "comment": comment or None}
    return None
