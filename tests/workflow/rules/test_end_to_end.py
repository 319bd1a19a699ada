"""The shipped rules and templates, through the command line."""

import csv
import json
from collections import Counter

from support.http_server import HANG, HttpServer
from support.project import wait_until

ORDERS = """
order,customer,amount
1,C-0001,10
2,C-0666,20
3,C-0003,1800
4,C-0004,2500
5,C-0005,30
6,C-0006,40
"""
REFUNDS = "templates/refunds.yaml"


def point_at(project, url):
    """Edit the template as its comment says."""
    text = (project.root / REFUNDS).read_text()
    head, rest = text.split("    #\n")
    service = "".join(line.replace("#   ", "") for line in rest.splitlines(True) if line.startswith("    #   "))
    tail = rest[rest.index("\nnodes:") :]
    project.write(REFUNDS, head + service.replace("https://pay.example.com", url) + tail)


def ledger(project):
    [path] = (project.root / "out").glob("refunds-*.csv")
    return {row["order"]: row["status"] for row in csv.DictReader(path.read_text().splitlines())}


def test_each_order_is_paid_once_or_refused_through_an_approval_a_kill_and_a_reload(project):
    routes = {f"POST /orders/{order}/refunds": {"id": f"re_{order}"} for order in "1234567"}
    with HttpServer(routes | {"POST /orders/3/refunds": HANG}) as server:
        project.cli("init")
        point_at(project, server.url)
        project.write("templates/refunds/orders.csv", ORDERS)
        assert project.cli("run", REFUNDS).code == 4
        assert project.cli("approve", "last", "refund[2]").code == 0

        process = project.start("resume", "last")
        wait_until(lambda: server.requests_to("/orders/3/refunds"))
        process.kill()
        process.wait()

        assert project.cli("reject", "last", "refund[3]").code == 0
        project.write(REFUNDS, (project.root / REFUNDS).read_text().replace("rate: 20/s", "rate: 50/s"))
        nodes = project.cli("resume", "last", "--reload", "--json").json["nodes"]
        assert nodes["refund[2]"]["error"]["in_doubt"]
        assert [nodes[f"refund[{index}]"]["error"]["kind"] for index in (1, 3)] == ["policy", "policy"]

        settled = project.cli("resume", "last", "--done", 'refund[2]={"id": "re_3"}')
        assert settled.code == 1 and "is final" in settled.err

    assert Counter(request.path.split("/")[2] for request in server.requests) == dict.fromkeys("1356", 1)
    assert ledger(project) == dict.fromkeys("1356", "success") | dict.fromkeys("24", "canceled")


def test_the_payment_template_charges_an_invoice_once_and_a_blocked_customer_never(project):
    project.cli("init")
    assert [project.cli("run", "payment.yaml").code for _ in range(2)] == [0, 0]
    refused = project.cli("run", "payment.yaml", "-i", "invoice=2", "-i", "customer=C-0666", "--only", "pay")
    assert refused.code == 1 and "rules/risk-check-before-payment.yaml" in refused.err
    assert [json.loads(line)["customer"] for line in project.lines("out/payments.jsonl")] == ["C-0001"]


def test_the_refunds_template_runs_offline(project):
    project.cli("init")
    assert project.cli("run", "refunds.yaml").code == 4
    project.cli("approve", "last", "*")
    assert project.cli("resume", "last").json == {"refunded": ["1001", "1002", "1003", "1004"]}
    assert (set(ledger(project).values()), len(project.lines("out/refunds.jsonl"))) == ({"success"}, 4)


def test_validate_graph_and_a_dry_run_show_the_rules(project):
    project.cli("init")
    for words in (["validate"], ["graph", "payment.yaml"], ["run", "payment.yaml", "--dry-run"]):
        assert "contact is guarded by authorization-before-personal-data" in project.cli(*words).text
    nodes = project.cli("graph", "payment.yaml", "--format", "json").json["nodes"]
    check = "pay@risk-check-before-payment"
    assert (nodes[check]["origin"], nodes["contact"]["needs"]) == ("rule:risk-check-before-payment", ["permission"])
    assert check in nodes["pay"]["needs"] and "pay@approval-above-amount" in nodes[check]["needs"]
    for form in ("dot", "mermaid"):
        assert "authorization-before-personal-data" in project.cli("graph", "payment.yaml", "--format", form).out
    assert not (project.root / "out").exists()
