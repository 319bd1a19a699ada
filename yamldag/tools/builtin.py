"""Descriptions of the built-in tools. Each one's code is imported at its first call."""

from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.tool import NO_TIMEOUT, Args, Param, SyntaxName, Tool
from yamldag.core.values import UNKNOWN

TEXT = {"type": "string"}
FLAG = {"type": "boolean"}
MAPPING = {"type": "object"}
TEXTS = {"type": "array", "items": TEXT}
INTEGERS = {"type": "array", "items": {"type": "integer"}}
ANY: dict[str, Any] = {}
READ_METHODS = ("GET", "HEAD", "OPTIONS")
BODIES = ("json", "form", "body")


def required(description: str, schema: dict[str, Any], syntax: SyntaxName = "text") -> Param:
    return Param({"description": description, **schema}, True, syntax)


def optional(description: str, schema: dict[str, Any], syntax: SyntaxName = "text", **default: Any) -> Param:
    return Param({"description": description, **schema, **default}, False, syntax)


def closed(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _settle_http(args: Args) -> None:
    bodies = [name for name in BODIES if name in args]
    if len(bodies) > 1:
        raise CallError("args", f"a request has one body, but {' and '.join(bodies)} are given")
    method = args.setdefault("method", "POST" if bodies else "GET")
    if method is not UNKNOWN:
        if not (method.isascii() and method.isalpha()):
            raise CallError("args", "method must be one word, such as GET, POST, PUT, PATCH or DELETE")
        args["method"] = method.upper()
    encoding = args.get("encoding", "binary")
    if encoding is not UNKNOWN and encoding != "binary":
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise CallError("args", f"'{encoding}' is no text encoding; use one such as utf-8 or cp1252") from None


def _settle_template(args: Args) -> None:
    if ("text" in args) == ("file" in args):
        raise CallError("args", "a template takes either text or file")


def _settle_email(args: Args) -> None:
    if "text" not in args and "html" not in args:
        raise CallError("args", "an email needs text, html or both")


BUILT_IN = (
    Tool(
        "value",
        "Give a value, usually computed from references.",
        "yamldag.tools.simple:value",
        {"value": required("The output.", ANY, "stream")},
        idempotent=True,
        contained=True,
        restates=True,
    ),
    Tool(
        "shell",
        "Run a bash script or a program. The output is its standard output, less trailing newlines.",
        "yamldag.tools.shell:call",
        {
            "run": required(
                "Text for `bash -euo pipefail`, or a list of words to run with no shell.",
                {"anyOf": [{**TEXT, "minLength": 1}, {**TEXTS, "minItems": 1}]},
                "shell",
            ),
            "stdin": optional("Its standard input; other values than text or bytes go as JSON.", ANY, "stream"),
            "cwd": optional("The working folder, which must exist.", TEXT, "path"),
            "expect": optional("The exit codes that mean success.", INTEGERS, default=[0]),
        },
        returns=TEXT,
        open_files=4,
    ),
    Tool(
        "python",
        "Call a Python function. The output is its return value.",
        "yamldag.tools.python:call",
        {
            "call": required("`module:function` or `file.py:function`.", TEXT, "path"),
            "with": optional("Its keyword arguments.", MAPPING, default={}),
            "process": optional("Run it in a process of its own, which a timeout can end.", FLAG, default=False),
        },
        open_files=lambda args: 6 if args["process"] else 0,
    ),
    Tool(
        "http",
        "Make an HTTP request.",
        "yamldag.tools.http:call",
        {
            "url": required("Where to send it. References past the host are percent-encoded.", TEXT, "url"),
            "method": optional("GET, or POST when there is a body.", TEXT),
            "query": optional("Query parameters; a list repeats the name, and null leaves it out.", MAPPING),
            "headers": optional("Request headers.", MAPPING),
            "json": optional("A body to send as JSON.", ANY),
            "form": optional("A body to send as a form.", MAPPING),
            "body": optional("A body of text or bytes.", TEXT, "stream"),
            "expect": optional("The statuses that mean success; any 2xx if not given.", INTEGERS),
            "encoding": optional("The encoding of the answer's body, in place of its charset; or `binary`.", TEXT),
        },
        idempotent=lambda args: args.get("method") in READ_METHODS,
        settle=_settle_http,
        returns=closed(status={"type": "integer"}, headers=MAPPING, body=ANY),
        default_timeout=60,
        payload="body",
        open_files=1,
    ),
    Tool(
        "template",
        "Render Jinja text. It sees `vars` and every name but `secrets`.",
        "yamldag.tools.simple:template",
        {
            "text": optional("The template.", TEXT, "template"),
            "file": optional("A file that holds the template.", TEXT, "template_file"),
            "vars": optional("More names for the template.", MAPPING),
            "escape": optional("`html` escapes every value, as a .html file does.", {**TEXT, "enum": ["html", "none"]}),
        },
        idempotent=True,
        settle=_settle_template,
        returns=TEXT,
        contained=True,
        restates=True,
    ),
    Tool(
        "file.read",
        "Read a file as text, or as bytes with `encoding: binary`.",
        "yamldag.tools.files:read",
        {
            "path": required("The file.", TEXT, "path"),
            "encoding": optional("The text's encoding, or `binary`.", TEXT, default="utf-8"),
        },
        idempotent=True,
        returns=TEXT,
        contained=True,
        open_files=2,
    ),
    Tool(
        "file.write",
        "Write a file atomically, making its folders. The output is the path.",
        "yamldag.tools.files:write",
        {
            "path": required("The file.", TEXT, "path"),
            "content": required("Text or bytes; any other value is written as JSON.", ANY, "stream"),
            "append": optional("Add to the end of the file.", FLAG, default=False),
        },
        idempotent=lambda args: args["append"] is False,
        local=True,
        returns=TEXT,
        open_files=2,
    ),
    Tool(
        "sql",
        "Run SQL and commit it. The output is its rows, as mappings.",
        "yamldag.tools.sql:call",
        {
            "url": required("`sqlite:///FILE` or `postgresql://...`.", TEXT, "url"),
            "query": required("One statement, with references as parameters; or several with none.", TEXT, "sql"),
        },
        returns={"type": "array", "items": MAPPING},
        open_files=3,
    ),
    Tool(
        "email",
        "Send an email. The output is its message id.",
        "yamldag.tools.email:call",
        {
            "smtp": required("The server: `smtp://USER:PASSWORD@HOST:587`, or `smtps://...`.", TEXT, "url"),
            "from": required("The sender.", TEXT),
            "to": required("The recipients, as a list or with commas between them.", {**TEXTS, "minItems": 1}),
            "subject": optional("The subject line.", TEXT, default=""),
            "text": optional("The body as plain text.", TEXT),
            "html": optional("The body as HTML. References inside longer text are escaped.", TEXT, "html"),
            "attachments": optional("Files to attach.", TEXTS, "path", default=[]),
        },
        settle=_settle_email,
        returns=TEXT,
        open_files=2,
    ),
    Tool(
        "sleep",
        "Wait.",
        "yamldag.tools.simple:sleep",
        {"for": required("How long.", {"type": ["number", "string"], "format": "duration"})},
        idempotent=True,
        returns={"type": "null"},
        default_timeout=NO_TIMEOUT,
        contained=True,
    ),
    Tool(
        "assert",
        "Fail unless an expression is true.",
        "yamldag.tools.simple:check",
        {
            "that": required("A bare expression.", TEXT, "condition"),
            "message": optional("What to say if it is false.", TEXT),
        },
        idempotent=True,
        returns=FLAG,
        contained=True,
    ),
    Tool(
        "approval",
        "Wait for a person's yes or no.",
        None,
        {"message": optional("What they are asked.", TEXT, default="Go on?")},
        idempotent=True,
        returns=closed(approved=FLAG, by=TEXT, comment={"type": ["string", "null"]}),
        default_timeout=NO_TIMEOUT,
        role="approval",
    ),
    Tool(
        "llm",
        "Ask a language model. The output is text, or with `returns` a value of that schema.",
        "yamldag.tools.llm:call",
        {
            "prompt": required("What to do.", TEXT),
            "context": optional("Any value to work on, handed over as data.", ANY),
            "system": optional("Standing instructions.", TEXT),
            "model": optional("`openai:NAME` or `anthropic:NAME`.", TEXT),
            "max_tokens": optional("The longest reply, thinking included.", {"type": "integer", "minimum": 1}),
        },
        idempotent=True,
        default_timeout=300,
        asks_model=True,
        open_files=1,
    ),
    Tool(
        "agent",
        "Let a model work toward a goal, one recorded call at a time. The output is its answer.",
        None,
        {
            "goal": required("What to achieve.", TEXT),
            "tools": required("The tools that it may call.", {**TEXTS, "minItems": 1}, "literal"),
            "max_steps": optional("The most calls that it may make.", {"type": "integer", "minimum": 1}, default=10),
            "model": optional("`openai:NAME` or `anthropic:NAME`.", TEXT),
            "max_tokens": optional("The longest reply, thinking included.", {"type": "integer", "minimum": 1}),
        },
        asks_model=True,
        role="agent",
    ),
    Tool(
        "workflow",
        "Run another workflow as part of this run. The output is its outputs.",
        None,
        {
            "file": required("The workflow's file.", TEXT, "literal"),
            "inputs": optional("Its inputs.", MAPPING, default={}),
        },
        default_timeout=NO_TIMEOUT,
        contained=True,
        role="workflow",
    ),
)
