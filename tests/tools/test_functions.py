from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
from decimal import Decimal
from typing import TYPE_CHECKING, Literal, TypedDict

import pytest

import yamldag

if TYPE_CHECKING:
    from sqlite3 import Row


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Line:
    price: Decimal
    count: int = 1


class Span(TypedDict):
    start: datetime.date


class Shop:
    rate = 3

    @yamldag.tool(idempotent=True)
    def price(self, count: int) -> int:
        return count * self.rate

    async def cost(self, count: int) -> int:
        return count * self.rate

    async def __call__(self, count: int) -> int:
        return count * self.rate


def times(count: int, /, rate: int):
    return count * rate


def called(function, name, **args):
    workflow = yamldag.load({"nodes": {"n": {"tool": name, "args": args}}}, tools=[function])
    return workflow.run().nodes["n"]


pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (Shop().price, "price"),
        (Shop().cost, "cost"),
        (yamldag.tool(Shop().cost, name="other"), "other"),
        (Shop(), "Shop"),
        (yamldag.tool(name="shop")(Shop()), "shop"),
        (functools.partial(times, rate=3), "times"),
        (yamldag.tool(functools.partial(times, rate=3), name="triple"), "triple"),
    ],
)
def test_any_callable_is_a_tool(function, name):
    assert called(function, name, count="2").output == 6


def test_what_a_partial_fixes_is_no_argument():
    with pytest.raises(yamldag.InvalidWorkflow, match="no argument 'rate'"):
        called(functools.partial(times, rate=3), "times", count=1, rate=5)


@pytest.mark.parametrize(
    ("hint", "given", "received"),
    [
        ("datetime.date", "2027-01-02", datetime.date(2027, 1, 2)),
        ("datetime.date | int | None", "2027-01-02", datetime.date(2027, 1, 2)),
        ("datetime.date | int | None", 5, 5),
        ("list[Line]", [{"price": "1.10"}], [Line(Decimal("1.10"))]),
        ("dict[str, Colour]", {"a": "red"}, {"a": Colour.RED}),
        ("tuple[int, Colour]", [1, "red"], (1, Colour.RED)),
        ("set[int]", [1, 1], {1}),
        ("Span", {"start": "2027-01-02"}, {"start": datetime.date(2027, 1, 2)}),
        (Literal["a", "b"], "b", "b"),
        ("Row", [1], [1]),
    ],
)
def test_arguments_arrive_as_their_hints_say(hint, given, received):
    def probe(value, unknown: Row | None = None):
        return value == received

    probe.__annotations__["value"] = hint
    assert called(probe, "probe", value=given).output is True


def test_wrong_arguments():
    def pay(amount: Decimal, count: int = 1):
        return amount

    with pytest.raises(yamldag.InvalidWorkflow, match=r"integer|whole"):
        called(pay, "pay", amount=1, count="many")
    error = called(pay, "pay", amount="lots").error
    assert error["kind"] == "args"
    assert "'amount'" in error["message"]


def test_defaults_arrive_as_written_and_the_context_is_given(project):
    def probe(context: yamldag.Context, pair=(1, 2), day=datetime.date.min, note: str | None = None):
        return [pair == (1, 2), day == datetime.date.min, note, context.folder]

    assert called(probe, "probe").output == [True, True, None, str(project.root)]


def test_a_decorator_above_the_mark_is_called_and_two_marks_stay_apart():
    @yamldag.tool(name="one")
    def base(count: int):
        return count

    second = yamldag.tool(base, name="two")
    doubled = functools.wraps(base)(lambda **args: 2 * base(**args))
    assert called(doubled, "one", count=2).output == 4
    assert called(second, "two", count=2).output == base(2) == 2


def test_misuse_names_the_fix():
    with pytest.raises(TypeError, match="did you mean 'idempotent'"):
        yamldag.tool(idempotnet=True)
    with pytest.raises(TypeError, match="name="):
        yamldag.tool("search")
    with pytest.raises(TypeError, match="name="):
        called(lambda: 1, "f")
