"""A whole reference has a type that can fit the argument, loop or condition that takes it."""

from yamldag.language.expressions.expression import COMPARISONS
from yamldag.language.schemas.schema import Shape
from yamldag.language.schemas.subschema import ALL_KINDS
from yamldag.language.schemas.wording import wanted_kinds
from yamldag.workflow.checks.knowledge import Knowledge, is_whole
from yamldag.workflow.checks.outlines import Outline
from yamldag.workflow.model import Mention, Node

LIST, MAPPING, BOOLEAN = frozenset({"array"}), frozenset({"object"}), frozenset({"boolean"})
NUMBERS = frozenset({"integer", "number"})
SCALARS = NUMBERS | {"string", "boolean"}
# The other syntaxes write any value into their text.
TYPED_SYNTAXES = ("text", "stream", "html")


def check(known: Knowledge) -> None:
    for node in known.nodes.values():
        if node.mentions and (node.when or node.loop or node.poll or _has_typed_argument(node)):
            for mention in node.mentions:
                if mention.expression and mention.expression.is_path:
                    _check_mention(mention, node, known)


def _has_typed_argument(node: Node) -> bool:
    params = node.use.callee.tool.params
    for name, _, shape in node.use.bound:
        if shape and params[name].syntax in (*TYPED_SYNTAXES, "condition") and shape.kinds != ALL_KINDS:
            return True
    return False


def _check_mention(mention: Mention, node: Node, known: Knowledge) -> None:
    if demand := _demand(mention, node):
        taker, wanted, convertible = demand
        outline = known.at(mention.read.path, node)
        kinds = outline.kinds - {"null"}
        if kinds and kinds.isdisjoint(convertible):
            assert mention.expression
            source = mention.expression.source
            message = f"{taker} takes {wanted_kinds(wanted)}, but {source} is {wanted_kinds(kinds)}"
            hint = _fix(source, outline, wanted, taker)
            # Plain text in the wrong place fails the node with a clear error, and a test's mock may replace it.
            report = mention.place.warn if outline.unparsed else mention.place.error
            report("reference-type", message, hint, word=source, offset=mention.read.offset)


def _demand(mention: Mention, node: Node) -> tuple[str, frozenset[str], frozenset[str]] | None:
    """What takes the value, the kinds that it asks for, and those that it can make do with."""
    params = node.use.callee.tool.params
    match mention.place.at[len(node.entry.place.at) :]:
        case ("when" as key,) | ("poll", "until" as key):
            return key, BOOLEAN, BOOLEAN
        case ("args", str(name)) if name in params and params[name].syntax == "condition":
            return name, BOOLEAN, BOOLEAN
        case _ if not is_whole(mention):
            return None
        case ("foreach" as key,) | ("matrix", str(key)):
            return key, LIST, LIST
        case ("matrix",):
            return "matrix", MAPPING, MAPPING
        case ("args", str(name)) if name in params and params[name].syntax in TYPED_SYNTAXES:
            return _argument(name, node.use.callee.shapes[name])
        case ("args", "inputs", str(name)) if node.child and node.use is node.base and name in node.child.inputs:
            return _argument(name, node.child.inputs[name].shape)
    return None


def _argument(name: str, shape: Shape) -> tuple[str, frozenset[str], frozenset[str]]:
    """A run converts between text and other scalars, and makes a list of a lone value."""
    kinds = convertible = shape.kinds
    if "array" in kinds:
        convertible = ALL_KINDS
    elif "string" in kinds:
        convertible |= SCALARS
    elif not kinds.isdisjoint(SCALARS):
        convertible |= {"string"} if kinds.isdisjoint(NUMBERS) else NUMBERS | {"string"}
    return name, kinds, convertible


def _fix(source: str, outline: Outline, wanted: frozenset[str], taker: str) -> str:
    found = wanted_kinds(outline.kinds - {"null"})
    if outline.payload:
        return f"the data is in {source}.{outline.payload}"
    if wanted == BOOLEAN:
        return COMPARISONS.get(found, COMPARISONS["a number"]).format(source)
    if outline.unparsed:
        forms = "`parse: lines` or `parse: json`" if wanted == LIST else "`parse: json`"
        return f"set {forms} on {outline.unparsed}"
    if found == "text":
        return f"add | {'split(...) or | ' if wanted == LIST else ''}from_json, or declare its type"
    if wanted == LIST:
        return "name the list inside it, or add | items" if found == "a mapping" else f"write $<range({source})>"
    return "pick a part of it, or add | to_json" if "string" in wanted else f"pick the part that {taker} needs"
