"""No digit is lost between a number's source and a command, a request, a query, a file or a resumed run."""

import csv
import decimal
import json
import os
import random
import uuid
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import TypedDict

import pytest
from support.http_server import Answer, HttpServer
from support.serving import serve  # noqa: F401

import yamldag

EXACT = decimal.Context(prec=200)
DIVISION = decimal.Context(prec=34)
FORMULAS = {
    "a + b": EXACT.add,
    "a - b": EXACT.subtract,
    "a * b": EXACT.multiply,
    "a / b": DIVISION.divide,
    "[a, b, a] | sum": lambda a, b: EXACT.add(EXACT.add(a, b), a),
    "[a, b] | max": max,
    "a | round(2)": lambda a, _: a.quantize(Decimal("0.01"), decimal.ROUND_HALF_UP, EXACT),
    "a | round(1, 'even')": lambda a, _: a.quantize(Decimal("0.1"), decimal.ROUND_HALF_EVEN, EXACT),
    "a | round(2, 'floor')": lambda a, _: a.quantize(Decimal("0.01"), decimal.ROUND_FLOOR, EXACT),
    "a | round(0, 'ceil')": lambda a, _: a.quantize(Decimal(1), decimal.ROUND_CEILING, EXACT),
}


def random_numbers(seed, count):
    """As text: amounts, halves, trailing zeros, tiny numbers, and more digits than a float or a default context has."""
    chance = random.Random(seed)

    def number():
        whole = chance.randrange(10 ** chance.choice([0, 1, 4, 17, 30]))
        fraction = "0" * chance.choice([0, 0, 0, 9]) + str(chance.randrange(1, 10 ** chance.choice([1, 2, 20])))
        return f"{chance.choice(['', '-'])}{whole}.{fraction}{chance.choice(['', '', '0', '5'])}"

    return [number() for _ in range(count)]


def digits(text):
    """JSON with every number as the text that spells it."""
    return json.loads(text, parse_float=str, parse_int=str)


def outputs(result):
    assert result.code == 0, result.err
    return {name: node["output"] for name, node in digits(result.out)["nodes"].items()}


def written(number):
    return format(number if number else number.copy_abs(), "f")


@pytest.mark.parametrize("seed", [1, 2])
def test_numbers_keep_their_digits_through_files_http_expressions_and_a_resume(project, seed):
    numbers = random_numbers(seed, 200)
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    project.write("in.csv", "a,b\n" + "".join(f"{a},{b}\n" for a, b in pairs))
    formulas = ", ".join(FORMULAS).replace("[a", "[item.a").replace(" a", " item.a").replace(" b", " item.b")
    served = Answer(body=f"[{', '.join(numbers)}]", headers={"content-type": "application/json"})
    with HttpServer({"/numbers": served, "/sink": 204}) as server:
        project.write(
            "w.yaml",
            f"""
            inputs:
              given: {{type: array, items: {{type: number}}}}
              one: {{type: number}}
              typed: {{default: [{", ".join(numbers)}]}}
            nodes:
              rows:
                tool: file.read
                args: {{path: in.csv}}
                parse: csv
                returns: {{type: array, items: {{properties: {{a: {{type: number}}, b: {{type: number}}}}}}}}
              fetched: {{tool: http, args: {{url: "{server.url}/numbers"}}}}
              parsed: {{run: "echo $<fetched.output.body | to_json>", parse: json}}
              gate: {{run: test -e open, idempotent: true, needs: [rows, parsed]}}
              results:
                needs: gate
                foreach: $<rows.output>
                tool: value
                args:
                  value: $<[item.{formulas}]>
              sent:
                tool: http
                args:
                  url: {server.url}/sink?one=$<inputs.one>
                  method: POST
                  json: ["$<inputs.given>", "$<inputs.typed>", "$<parsed.output>", "$<results.output>"]
              saved: {{tool: file.write, args: {{path: out.csv, content: "$<results.output | to_csv>"}}}}
              echoed: {{needs: gate, foreach: "$<parsed.output[:5]>", run: echo $<item>}}
            """,
        )
        assert project.cli("run", "w.yaml", "-i", f"given={served.body}", "-i", f"one={numbers[0]}").code == 1
        project.write("in.csv", "")
        project.write("open", "")
        resumed = outputs(project.cli("resume", "last", "--json"))
    expected = [[written(formula(Decimal(a), Decimal(b))) for formula in FORMULAS.values()] for a, b in pairs]
    assert resumed["results"] == expected
    assert resumed["echoed"] == numbers[:5]
    assert list(csv.reader(project.lines("out.csv"))) == expected
    _, sent = server.requests
    assert (digits(sent.body), sent.query) == ([numbers, numbers, numbers, expected], {"one": numbers[:1]})
    assert outputs(project.cli("show", "last", "--json")) == resumed


def through_sql(project, url, numbers, column, read):
    project.write("numbers.json", f"[{', '.join(numbers)}]")
    rows = ", ".join(f"({index}, $<numbers.output[{index}]>)" for index in range(len(numbers)))
    table = f"numbers_{uuid.uuid4().hex}"
    steps = {
        "made": f"CREATE TABLE {table} (id int, n {column})",
        "filled": f"INSERT INTO {table} VALUES {rows}",
        "rows": f"SELECT {read} FROM {table} ORDER BY id",
        "dropped": f"DROP TABLE {table}",
    }
    nodes = {
        "numbers": {"tool": "file.read", "args": {"path": "numbers.json"}, "parse": "json"},
        **{
            name: {"tool": "sql", "needs": before, "args": {"url": url, "query": steps[name]}}
            for before, name in pairwise(["numbers", *steps])
        },
        "total": {"tool": "value", "args": {"value": "$<rows.output | map(attribute='n') | map('float') | sum>"}},
    }
    project.write("w.yaml", json.dumps({"nodes": nodes}))
    return outputs(project.cli("run", "w.yaml", "--json"))


def total_of(numbers):
    with decimal.localcontext(EXACT):
        return sum(map(Decimal, numbers))


def test_postgresql_numerics_keep_their_digits(project):
    if not (url := os.environ.get("YAMLDAG_TEST_POSTGRES")):
        pytest.skip("no PostgreSQL: set YAMLDAG_TEST_POSTGRES to a server's URL, or use .ci/run, which starts one")
    numbers = random_numbers(3, 200)
    found = through_sql(project, url, numbers, "numeric", "n, n::text AS stored, n * n AS square")
    squares = [written(EXACT.multiply(Decimal(each), Decimal(each))) for each in numbers]
    assert found["rows"] == [
        {"n": n, "stored": n, "square": square} for n, square in zip(numbers, squares, strict=True)
    ]
    assert found["total"] == written(total_of(numbers))


def test_sqlite_keeps_every_digit_in_a_text_column(project):
    numbers = random_numbers(4, 200)
    found = through_sql(project, "sqlite:///shop.db", numbers, "text", "n")
    assert [Decimal(row["n"]) for row in found["rows"]] == list(map(Decimal, numbers))
    assert Decimal(found["total"]) == total_of(numbers)


def test_sqlite_amounts_add_up_exactly(project):
    chance = random.Random(5)
    numbers = [f"{chance.randrange(10**9)}.{chance.randrange(100):02}" for _ in range(200)]
    found = through_sql(project, "sqlite:///shop.db", numbers, "numeric", "n")
    assert [Decimal(row["n"]) for row in found["rows"]] == list(map(Decimal, numbers))
    assert Decimal(found["total"]) == total_of(numbers)


@pytest.mark.parametrize("process", ["false", "true"])
def test_a_python_function_gets_floats_unless_it_asks_for_decimals(project, process):
    project.write(
        "money.py",
        """
        from __future__ import annotations
        from decimal import Decimal
        from typing import TypedDict

        class Row(TypedDict):
            net: Decimal
            rate: float

        def look(plain, one: Decimal | None, rows: list[Row], **rest: Decimal):
            return [repr([plain, one, rows, rest]), one * 2, 0.1, 1e-7]
        """,
    )
    project.write(
        "w.yaml",
        f"""
        nodes:
          a:
            tool: python
            args:
              call: money.py:look
              process: {process}
              with: {{plain: [1.10], one: 12345678901234567.80, rows: [{{net: 2.50, rate: 0.10}}], more: 3}}
        """,
    )
    got = "[[1.1], Decimal('12345678901234567.80'), [{'net': Decimal('2.50'), 'rate': 0.1}], {'more': Decimal('3')}]"
    assert outputs(project.cli("run", "w.yaml", "--json"))["a"] == [got, "24691357802469135.60", "0.1", "0.0000001"]


class Line(TypedDict):
    net: Decimal


@dataclass
class Order:
    lines: list[Line]
    rate: float | None = None


def test_the_python_api_gives_floats(project):
    seen, events = [], []

    def book(order: Order, fee: Decimal = Decimal("0.10"), share: float = 0.1):
        seen.append((order, fee, share))
        return order.lines[0]["net"] + fee

    async def by_hand(args, context):
        return repr(args)

    tools = [book, yamldag.Tool("by_hand", "", by_hand, {"n": yamldag.Param({"type": "number", "default": 0.1})})]
    workflow = """
        inputs: {net: {type: number}}
        nodes:
          a: {tool: book, args: {order: {lines: [{net: $<inputs.net>}], rate: 0.19}}}
          b: {tool: by_hand}
        outputs: {total: $<a.output>, text: "= $<a.output>", b: $<b.output>}
    """
    report = project.run(workflow, tools, inputs={"net": 0.2}, on_event=events.append)
    assert repr(seen) == repr([(Order([{"net": Decimal("0.2")}], 0.19), Decimal("0.10"), 0.1)])
    assert report.outputs == {"total": 0.3, "text": "= 0.30", "b": "{'n': 0.1}"}
    assert report.nodes["a"].output == json.loads(json.dumps(report.to_dict()))["outputs"]["total"] == 0.3
    assert "0.3" in json.dumps(events)


def test_schemas_judge_every_digit(project):
    project.write(
        "w.yaml", "inputs: {n: {type: number, multipleOf: 0.01, maximum: 20.00}}\nnodes: {a: {run: echo $<inputs.n>}}"
    )
    assert outputs(project.cli("run", "w.yaml", "-i", "n=19.90", "--json"))["a"] == "19.90"
    assert "a multiple of 0.01" in project.cli("run", "w.yaml", "-i", "n=19.9900000000000000000001").err
    project.write("w.yaml", "inputs: {n: {type: number, maximum: 20.00}}\nnodes: {a: {run: echo $<inputs.n>}}")
    assert "at most 20.00" in project.cli("run", "w.yaml", "-i", "n=20.00000000000000000000001").err


def test_the_server_keeps_digits_from_forms_and_the_api(project, serve):  # noqa: F811
    project.write("w.yaml", "inputs: {n: 0.10}\nnodes: {a: {tool: value, args: {value: $<inputs.n * 2>}}}")
    server = serve()
    body = '{"workflow": "w", "inputs": {"n": 12345678901234567.80}}'
    run_id = server.ask("POST", "/api/runs", body, {"Content-Type": "application/json"}).json["run_id"]
    server.settled(run_id, "succeeded")
    assert digits(server.get(f"/api/runs/{run_id}").text)["nodes"]["a"]["output"] == "24691357802469135.60"
    assert "24691357802469135.60" in server.get(f"/runs/{run_id}/node?id=a").text
    assert "0.10" in server.get("/workflows/w.yaml").text
    run_id = server.submit("/workflows/w.yaml", {"input.n": "0.000000010"}).headers["Location"].rpartition("/")[2]
    server.settled(run_id, "succeeded")
    assert digits(server.get(f"/api/runs/{run_id}").text)["nodes"]["a"]["output"] == "0.000000020"


def test_a_workflow_test_tells_numbers_apart_by_value(project):
    project.write("w.yaml", "nodes: {a: {run: x}}\noutputs: {total: $<a.output + 0.2>}")
    case = "workflow: w.yaml\ncases:\n  sum: {mocks: {a: {output: 0.1}}, expect: {outputs: {total: %s}}}"
    project.write("w.test.yaml", case % "0.30")
    assert project.cli("test").code == 0
    project.write("w.test.yaml", case % "0.300000000000000000001")
    assert "expected 0.300000000000000000001" in project.cli("test").text


def test_a_group_has_its_names_in_later_nodes(project):
    report = project.run("""
        inputs: {rows: {default: [{id: aB, n: 0.1}, {id: Ab, n: 1}, {id: aB, n: 0.2}]}}
        nodes:
          each:
            foreach: $<inputs.rows | groupby('id')>
            run: echo $<item.grouper> $<item.list | sum(attribute='n')>
    """)
    assert report.nodes["each"].output == ["Ab 1", "aB 0.3"]


@pytest.mark.parametrize("schedule", ["", "schedule: {cron: '0 0 * * *', timezone: Europe/Oslo}"])
def test_date_add_follows_the_clock_changes_of_the_runs_zone(project, schedule):
    project.write(
        "w.yaml",
        f"""
        {schedule}
        nodes:
          a: {{tool: template, args: {{text: "{{{{ run.time | date_add(days=-1) }}}}"}}}}
          each: {{foreach: [1], tool: template, args: {{text: "$<run.time | date_add(days=-item)>"}}}}
        outputs:
          day: $<a.output>
          looped: $<each.output[0]>
          hours: $<run.time | date_add(hours=-24)>
          chained: $<run.time | date_add(months=7) | date_add(days=2)>
          skipped: $<run.time | date_add(hours=2.5) | date_add(days=-1)>
          other: $<'2027-03-29T01:00:00+02:00' | date_add(days=-1)>
        """,
    )
    expected = {
        "day": "2027-03-28T00:00:00+01:00",
        "looped": "2027-03-28T00:00:00+01:00",
        "hours": "2027-03-27T23:00:00+01:00",
        "chained": "2027-10-31T00:00:00+02:00",
        "skipped": "2027-03-28T03:30:00+02:00",
        "other": "2027-03-28T01:00:00+02:00",
    }
    case = {"now": "2027-03-29T00:00:00+02:00", "expect": {"outputs": expected}}
    project.write("w.test.yaml", json.dumps({"workflow": "w.yaml", "cases": {"spring": case}}))
    result = project.cli("test", env={"TZ": "UTC" if schedule else "Europe/Oslo"})
    assert result.code == 0, result.text
