"""Formatting of tables and values in the terminal."""

from pydantic import BaseModel

from emsrisk.cli.console import format_value, show_rows, stdout_console


class SampleRow(BaseModel):
    id: str = "34a9fae9e15b919f1986"
    reason: str = "a long reason " * 20


def test_id_column_is_not_wrapped_in_narrow_terminal(monkeypatch, capsys):
    monkeypatch.setattr(stdout_console, "_width", 36)
    show_rows([SampleRow()], as_json=False)
    assert SampleRow().id in capsys.readouterr().out


def test_dict_of_strings_is_formatted_one_item_per_line():
    assert format_value({"a": "Trained.", "b": "Too few."}) == "a: Trained.\nb: Too few."


def test_dict_of_numbers_is_formatted_on_one_line():
    assert format_value({"a": 1, "b": 2.5}) == "a 1, b 2.50"
