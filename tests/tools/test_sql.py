import os
import socket
import sqlite3
import sys
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import pytest

import yamldag
from yamldag.core import limits

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def query(url, text, x=None, **node):
    nodes = {
        "x": {"tool": "value", "args": {"value": x}},
        "n": {"tool": "sql", "args": {"url": url, "query": text}, **node},
    }
    return yamldag.load({"nodes": nodes}).run().nodes["n"]


def rows(url, text, x=None):
    node = query(url, text, x)
    assert node.error is None
    return node.output


@pytest.fixture
def postgres(project):
    server = os.environ.get("YAMLDAG_TEST_POSTGRES")
    if not server:
        pytest.skip("no PostgreSQL: set YAMLDAG_TEST_POSTGRES to a server's URL, or use .ci/run, which starts one")
    name = f"test_{uuid.uuid4().hex}"
    rows(server, f"CREATE SCHEMA {name}")
    yield f"{server}{'&' if '?' in server else '?'}options=-csearch_path%3D{name}&application_name={name}"
    rows(server, f"DROP SCHEMA {name} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, project):
    url = request.getfixturevalue("postgres") if request.param == "postgres" else "sqlite:///my%20shop.db"
    rows(url, "CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a;b'), (2, '50%?')")
    return url


def test_values_are_bound_and_writes_are_committed(url):
    name = "x'); DROP TABLE t; -- ? %s $1 é"
    assert rows(url, "INSERT INTO t VALUES (3, $<x.output>)", name) == []
    assert rows(url, "SELECT * FROM t WHERE name = '$<x.output>'", name) == [{"id": 3, "name": name}]
    assert rows(url, "DELETE FROM t WHERE id = $<x.output> RETURNING id;  -- done", 3) == [{"id": 3}]
    assert rows(url, "SELECT id FROM t WHERE id > 2") == []


@pytest.mark.parametrize(
    ("condition", "x", "ids"),
    [
        ("id IN $<x.output>", [1, 2, 9], [1, 2]),
        ("id IN ($<x.output>)", [], []),
        ("id NOT IN $<x.output>", [], [1, 2]),
        ("name NOT IN ($<x.output>)", ["a;b"], [2]),
        ("name LIKE '%$<x.output>%' AND name <> ':name ?'", ";", [1]),
        ("id = '$<x.output>'", 2, [2]),
        ("id < $<x.output> * $<x.output>", 200, [1, 2]),
        ("id < $<x.output>", 1.5, [1]),
        ("$<x.output>", True, [1, 2]),
        ("name = $<x.output>", None, []),
    ],
)
def test_conditions(url, condition, x, ids):
    assert [row["id"] for row in rows(url, f"SELECT id FROM t WHERE {condition} ORDER BY id", x)] == ids


def test_repeated_columns_and_bytes(url):
    assert rows(url, "SELECT 1 AS a, 2 AS a, 3 AS a_2") == [{"a": 1, "a_3": 2, "a_2": 3}]
    report = yamldag.load(
        {
            "nodes": {
                "b": {"tool": "raw"},
                "n": {"tool": "sql", "args": {"url": url, "query": "SELECT $<b.output> AS b"}},
            }
        },
        tools=[yamldag.tool(lambda: b"\xff\x00", name="raw")],
    ).run()
    assert report.nodes["n"].output == [{"b": b"\xff\x00"}]


def test_several_statements_are_atomic(url):
    node = query(url, "DELETE FROM t; INSERT INTO nowhere VALUES (1)", retry=2)
    assert (node.error["kind"], node.error["in_doubt"], node.attempts) == ("tool", False, 1)
    assert "nowhere" in node.error["message"]
    assert "one statement" in query(url, "DELETE FROM t; SELECT $<x.output>", 1).error["message"]
    script = "BEGIN; SELECT * FROM t; DELETE FROM t WHERE id = 1; SELECT count(*) AS n FROM t; COMMIT"
    assert rows(url, script) == rows(url, "SELECT count(*) AS n FROM t") == [{"n": 1}]
    assert rows(url, "VACUUM") == []


def test_a_timeout_interrupts_the_query(url):
    text = f"{ENDLESS} UPDATE t SET id = id + (SELECT count(*) FROM n)"
    node = query(url, text, timeout="200ms", idempotent=True, retry={"times": 1, "delay": "1ms"})
    assert (node.error["kind"], node.attempts) == ("timeout", 2)
    assert query(url, "DELETE FROM t WHERE id = 1 RETURNING id", timeout="20s").output == [{"id": 1}]


def test_an_endless_result_is_refused(url, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 100_000)
    error = query(url, f"{ENDLESS} SELECT i FROM n").error
    assert error["kind"] == "output"
    assert "LIMIT" in error["message"]


def test_a_missing_sqlite_file_is_not_created(project):
    assert "does not exist" in query("sqlite:///typo.db", "SELECT * FROM t").error["message"]
    assert rows("sqlite:///typo.db", "SELECT 1 AS a") == [{"a": 1}]
    assert not (project.root / "typo.db").exists()


def test_sqlite_paths_and_triggers(project):
    script = """CREATE TABLE t (a); CREATE TRIGGER more AFTER INSERT ON t BEGIN UPDATE t SET a = a + 1; END;
        INSERT INTO t VALUES (1)"""
    node = {"tool": "sql", "args": {"url": "sqlite:///a%3Fb.db", "query": script}}
    yamldag.load(project.write("sub/w.yaml", f"nodes: {{n: {node}}}".replace("\\n", " "))).run()
    assert rows("sqlite:///$<x.output>", "SELECT a FROM t", str(project.root / "sub/a?b.db")) == [{"a": 2}]


def test_a_locked_database_is_transient(project, monkeypatch):
    monkeypatch.setattr("yamldag.tools.sql.sqlite.LOCK_SECONDS", 0.01)
    with closing(sqlite3.connect("busy.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        error = query("sqlite:///busy.db", "CREATE TABLE t (a)").error
    assert (error["kind"], error["in_doubt"]) == ("transient", False)


@pytest.mark.parametrize(
    "bad",
    [
        "mysql://u:sesame@127.0.0.1/d",
        "sqlite://a.db",
        "postgresql://u:x@sesame@127.0.0.1/d",
        "postgresql://u:sesame/x@127.0.0.1/d",
        "postgresql://u:sesame%zz@127.0.0.1/d",
    ],
)
def test_a_bad_url_shows_no_password(project, bad):
    error = query(bad, "SELECT 1").error
    assert error["kind"] == "args"
    assert "sesame" not in error["message"]


def test_no_connection_is_transient(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = query(f"postgresql://u:sesame@127.0.0.1:{unused.getsockname()[1]}/d", "SELECT 1", timeout=40).error
    assert (error["kind"], error["in_doubt"]) == ("transient", False)
    assert "sesame" not in error["message"]


def test_a_missing_extra_gives_the_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "yamldag.tools.sql.postgresql", raising=False)
    assert "pip install '.[postgres]'" in query("postgresql:///d", "SELECT 1").error["message"]


@pytest.mark.parametrize(
    ("expression", "x", "value"),
    [
        ("0.000000010::numeric", None, "0.000000010"),
        ("DATE '$<x.output>'", "2027-01-02", "2027-01-02"),
        ("'2027-01-02 03:04'::timestamp", None, "2027-01-02T03:04:00"),
        ("INTERVAL '$<x.output> months'", 14, "1 year 2 mons"),
        ("$<x.output>::uuid", str(uuid.UUID(int=1)), str(uuid.UUID(int=1))),
        ("$<x.output>::jsonb", [{"a": 1}], [{"a": 1}]),
        ("$<x.output>::jsonb ? 'a'", {"a": 1}, True),
        ("2 = ANY($<x.output>)", [1, 2], True),
        ("ARRAY[1.50, NULL]", None, ["1.50", None]),
        ("int4range(1, 5)", None, "[1,5)"),
        ("'10.0.0.0/8'::cidr", None, "10.0.0.0/8"),
        ("7 % $<x.output>", 4, 3),
    ],
)
def test_postgres_types(postgres, expression, x, value):
    assert rows(postgres, f"SELECT {expression} AS v", x) == [{"v": value}]


def test_a_lost_connection_is_in_doubt(postgres):
    node = query(postgres, "SELECT pg_terminate_backend(pg_backend_pid())", retry=2)
    assert (node.error["kind"], node.error["in_doubt"], node.attempts) == ("transient", True, 1)


def test_a_refused_login_is_not_transient(postgres):
    parts = urlsplit(postgres)
    error = query(f"postgresql://nobody:sesame@{parts.hostname}:{parts.port or 5432}{parts.path}", "SELECT 1").error
    assert error["kind"] == "tool"
    assert "sesame" not in error["message"]


@pytest.mark.parametrize(
    "text", ["INSERT OR FAIL INTO t VALUES (1), (1)", "INSERT INTO t VALUES (1) RETURNING CAST(x'ff' AS text)"]
)
def test_a_failed_sqlite_statement_leaves_nothing(project, text):
    rows("sqlite:///a.db", "CREATE TABLE t (a UNIQUE)")
    assert query("sqlite:///a.db", text).error["in_doubt"] is False
    assert rows("sqlite:///a.db", "SELECT * FROM t") == []


@pytest.mark.parametrize("text", ["CALL pay()", "DO $$ BEGIN CALL pay(); END $$"])
def test_a_procedure_that_fails_may_have_committed(postgres, text):
    body = "BEGIN INSERT INTO t VALUES (1); COMMIT; RAISE deadlock_detected; END"
    rows(postgres, f"CREATE TABLE t (a int); CREATE PROCEDURE pay() LANGUAGE plpgsql AS '{body}'")
    node = query(postgres, text, retry={"times": 1, "delay": 0})
    assert (node.error["in_doubt"], rows(postgres, "SELECT a FROM t")) == (True, [{"a": 1}])
