"""A fallback that lacks what others read fails them at the very moment when it should help."""

from yamldag.language.expressions.paths import spell
from yamldag.workflow.checks.knowledge import Knowledge, fallback_of


def check(known: Knowledge) -> None:
    fallbacks = {
        node.id: fallback_of(node)
        for node in known.nodes.values()
        if node.fallback and node.on_failure == "degrade" and not node.loop
    }
    if not fallbacks:
        return
    mentions = [(node, mention) for node in known.nodes.values() for mention in node.mentions]
    # Whoever asks how a node ended may well keep its readers from running.
    watched = {each.read.path[0] for _, each in mentions if each.read.path[1:2] != ("output",)}
    for reader, (read, place, expression) in mentions:
        root, keys = str(read.path[0]), read.path[2:]
        if root in fallbacks and root not in watched and not reader.when and expression and expression.is_path:
            taken = fallbacks[root].follow(keys)[1]
            if taken < len(keys) == known.delivered(known.nodes[root]).follow(keys)[1]:
                key = str(keys[taken])
                message = f"the fallback of {root} has no '{key}', so {reader.id} fails when {root} degrades"
                hint = f"give the fallback the shape of the output, or write {spell(read.path)} | default(...)"
                place.warn("fallback-gap", message, hint, word=key, offset=read.offset + len(root))
