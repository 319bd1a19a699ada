"""Lists in commands: one under `run` that holds whole commands, and one that a script would get as a single word."""

import re

from yamldag.language.document.document import Place
from yamldag.workflow.checks.knowledge import Knowledge
from yamldag.workflow.checks.outlines import ANYTHING, of_schema
from yamldag.workflow.model import Mention

# A program with its first argument. A path with a space in it has a slash before that space, and no dash after it.
COMMAND = re.compile(r"[\w.-]+ +[^\s/]+(?: |$)|\S+ +-")


def check_words(words: list[object], place: Place) -> None:
    if words and isinstance(words[0], str) and COMMAND.match(words[0]):
        message = "a list under run is one program and its arguments, but this first word looks like a whole command"
        (place / 0).warn("command-list", message, "write `run: |`, with one command a line below it")


def check(known: Knowledge) -> None:
    """A list as a bare argument. One whose type is known only during the run is refused then."""
    reported: list[Mention] = []
    for node in known.nodes.values():
        if node.base.callee.tool.name != "shell":
            continue
        bare = [each for _, bind, _ in node.base.bound for each in getattr(bind, "bare_arguments", ())]
        named = node.use.chain()[-2].callee if bare and node.use is not node.base else None
        for mention in (named.body.mentions if named and named.body else node.mentions) if bare else ():
            expression, path = mention.expression, mention.read.path
            if not (expression and expression.is_path and expression in bare) or any(
                mention is each for each in reported
            ):
                continue
            if named:
                param = named.tool.params.get(str(path[-1])) if path[:-1] == ("params",) else None
                outline = of_schema(param.schema) if param else ANYTHING
            else:
                outline = known.at(path, node)
            if outline.kinds - {"null"} == {"array"}:
                from yamldag.language.shell.binding import list_advice

                reported.append(mention)
                message = f"{expression.source} is a list, and the command would get it as one word of JSON"
                hint = list_advice(expression)
                mention.place.error("shell-list", message, hint, word=repr(expression), offset=expression.offset)
