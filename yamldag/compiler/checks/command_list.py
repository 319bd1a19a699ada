"""A list under `run` is the words of one command, where other runners take a list of commands."""

import re

from yamldag.document import Place

# A program with its first argument. A path with a space in it has a slash before that space, and no dash after it.
COMMAND = re.compile(r"[\w.-]+ +[^\s/]+(?: |$)|\S+ +-")


def check_words(words: list[object], place: Place) -> None:
    if words and isinstance(words[0], str) and COMMAND.match(words[0]):
        message = "a list under run is one program and its arguments, but this first word looks like a whole command"
        (place / 0).warn("command-list", message, "write `run: |`, with one command a line below it")
