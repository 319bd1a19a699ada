"""Which files the editor may open, and how it writes one."""

import os
import re
import threading
from collections import Counter, defaultdict, deque
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.language.document.reader import read_text
from yamldag.language.document.source import tidy
from yamldag.server.errors import Conflict
from yamldag.server.guard import LARGEST_BODY
from yamldag.server.workflows import Entry
from yamldag.service.confinement import confined_path
from yamldag.service.files import EditedMeanwhile, rewrite
from yamldag.service.loading import toolbox
from yamldag.service.searching import kind_of_file
from yamldag.workflow.project import rule_paths_in
from yamldag.workflow.shelf import Shelf

# Its text has to fit in a request, as JSON and with room to grow.
LARGEST_FILE = LARGEST_BODY // 2
LINE_END = re.compile(r"(\r\n|\n|\r)")
SAVING = threading.Lock()


class SavedFile(NamedTuple):
    root: Path
    path: Path
    # From the project's root.
    name: str
    # With its own line ends.
    written: str

    @property
    def text(self) -> str:
        """With plain line ends, which are all that a browser's text box can hold."""
        return tidy(self.written)

    @property
    def version(self) -> str:
        return sha256(self.written.encode()).hexdigest()

    def replaced(self, text: str, version: str) -> "SavedFile":
        """Writes the text, if the file is still at that version. Raises Refused."""
        conflict = Conflict(f"{self.name} was changed by someone else since you opened it, so it is left as it is")
        if version != self.version:
            raise conflict
        if kind_of_file(self.path, text=text) != "workflow":
            raise Refused(f"with this text {self.name} would no longer count as a workflow; give it a node")
        written = _with_line_ends_of(self.written, text)
        try:
            with SAVING:
                rewrite(self.path, self.written, written)
        except EditedMeanwhile:
            raise conflict from None
        return self._replace(written=written)


def open_file(entry: Entry, root: Path) -> SavedFile:
    """Raises Refused."""
    real = confined_path(str(entry.path), root)
    if not real.is_file() or kind_of_file(real) != "workflow" or real in _rule_files(entry.path.parent, real.parent):
        raise Refused(f"{entry.file} is a rule or another file that is no workflow; only workflows can be edited here")
    if real.stat().st_size > LARGEST_FILE:
        raise Refused(f"{entry.file} is larger than {LARGEST_FILE >> 10} KiB; change it in a text editor")
    return SavedFile(root, entry.path, entry.file, read_text(real))


def _rule_files(*folders: Path) -> set[Path]:
    """A file that is in force as a rule is one, whatever it holds."""
    shelf = Shelf(toolbox())
    try:
        shelf.rules_of(folders, rule_paths_in(os.environ), paths_must_exist=False)
    except InvalidWorkflow as problem:
        raise Refused(f"the project's rules can't be told from its workflows until this is mended: {problem}") from None
    return {Path(os.path.realpath(file)) for files in shelf.sources.listings.values() for file in files or ()}


def _with_line_ends_of(old: str, text: str) -> str:
    """A line that was there keeps its end, and a new one gets the most common."""
    pieces = LINE_END.split(old)
    lines = list(zip(pieces[::2], pieces[1::2], strict=False))
    usual = next((end for end, _ in Counter(end for _, end in lines).most_common(1)), "\n")
    ends: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, end in lines:
        ends[line].append(end)
    *ended, last = text.split("\n")
    return "".join(line + (ends[line].popleft() if ends[line] else usual) for line in ended) + last
