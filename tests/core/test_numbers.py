"""Numbers are read and written with every digit."""

from decimal import Decimal

import pytest

from yamldag.core.json_text import canonical_json, read_json, write_json
from yamldag.core.numbers import exact, read_number, to_floats


def test_json_keeps_digits_and_spelling():
    text = '{"a": [19.90, 0.00000005, 12345678901234567.89, -0.0, 7], "é": null}'
    assert write_json(read_json(text)) == text


def test_json_never_has_an_exponent():
    assert write_json(read_json("[5e-05, 1E3, 1.50e1, 1e-9]"), compact=True) == "[0.00005,1000,15.0,0.000000001]"
    assert write_json({"seconds": 3.4e-05, "text": "1e-05,"}) == '{"seconds": 0.000034, "text": "1e-05,"}'


def test_equal_values_have_one_canonical_text():
    assert canonical_json(read_json('{"b": [1.50, 2.0, -0.0, 100], "a": 1}')) == '{"a": 1, "b": [1.5, 2, 0, 100]}'


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999", "1e-999", "1e" + "9" * 30, "9" * 5000])
def test_a_bad_json_number_is_located(number):
    with pytest.raises(ValueError, match="line 2, column 2"):
        read_json(f"[1.5,\n {number}]")


def test_bytes_are_not_json():
    with pytest.raises(TypeError):
        write_json([b"a"])
    assert write_json([b"a", Decimal("1.0"), "\ud800"], default=len, ensure_ascii=True) == '[1, 1.0, "\\ud800"]'


def test_a_number_without_places_is_an_integer():
    numbers = [exact(Decimal("5")), exact(1e22), read_number("5."), read_number("1e3"), exact(0.1), exact(5.0)]
    assert list(map(repr, numbers)) == ["5", str(10**22), "5", "1000", "Decimal('0.1')", "Decimal('5.0')"]


def test_python_gets_floats():
    assert repr(to_floats(read_json('{"a": [19.90, 2]}'))) == "{'a': [19.9, 2]}"
