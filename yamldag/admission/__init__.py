"""The one door for graphs: a file, a patch, a plan or a reload is checked and compiled here, and rules come last.

Admission only reads files. It runs no node, imports none of the project's code and opens no connection.
"""

from yamldag.admission.admit import Admitted, Request, admit
from yamldag.admission.patches import Patch
from yamldag.admission.project import CONFIG_NAME, Project, Toolbox, find_root
from yamldag.admission.shelf import Shelf

__all__ = ["CONFIG_NAME", "Admitted", "Patch", "Project", "Request", "Shelf", "Toolbox", "admit", "find_root"]
