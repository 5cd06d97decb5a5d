import csv
import io
from datetime import date, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from emsrisk_core.formats.tables.writer import check_output_path, render_csv, write_table
from schemas.errors import UserError

FORMULA_TEXTS = ["=1+1", "+1-336-555-0100", "-2+3", "@SUM(A1)", "\t=1", " =1", "{=1}"]


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_csv_concatenates_sheets_under_one_header():
    rows_by_sheet_name = {
        "a": [{"number": -1.5, "date": date(2025, 3, 4)}],
        "b": [{"number": None, "text": 'a, "b"\nc'}],
    }
    assert parse_csv(render_csv(rows_by_sheet_name)) == [
        ["number", "date", "text"],
        ["-1.5", "2025-03-04", ""],
        ["", "", 'a, "b"\nc'],
    ]


@pytest.mark.parametrize("text", FORMULA_TEXTS[:-1])
def test_csv_escapes_formulas(text):
    assert parse_csv(render_csv({"a": [{text: text}]})) == [["'" + text]] * 2


@pytest.mark.parametrize("text", ["-12", "+13365550100", "-", "007", "O'Neil", "a=b"])
def test_csv_does_not_escape_other_text(text):
    assert parse_csv(render_csv({"a": [{"x": text}]}))[1] == [text]


def test_non_ascii_csv_has_byte_order_mark(tmp_path):
    write_table(tmp_path / "t.csv", {"a": [{"name": "Núñez"}]})
    assert (tmp_path / "t.csv").read_bytes() == b"\xef\xbb\xbfname\r\nN\xc3\xba\xc3\xb1ez\r\n"


def test_empty_csv_has_header():
    assert render_csv({"a": []}, ["x", "y"]) == "x,y\r\n"


def test_workbook_has_typed_dates_and_percentages(tmp_path):
    timestamp = datetime(2025, 3, 4, 23, 30, tzinfo=ZoneInfo("America/New_York"))
    row = {
        "timestamp": timestamp,
        "birth_date": date(1899, 1, 2),
        "risk": 0.4,
        "zip": "02134",
        "none": None,
    }
    write_table(tmp_path / "t.xlsx", {"Data": [row]}, percentage_columns=["risk"], notes=["Note"])
    workbook = openpyxl.load_workbook(tmp_path / "t.xlsx")
    sheet = workbook["Data"]
    assert list(sheet.values)[1] == (
        timestamp.replace(tzinfo=None),
        "1899-01-02",
        0.4,
        "02134",
        None,
    )
    assert (sheet["C2"].number_format, sheet.freeze_panes) == ("0%", "A2")
    assert workbook["About"]["A2"].value == "Note"


def test_workbook_stores_formulas_as_text(tmp_path):
    write_table(tmp_path / "t.xlsx", {"Data": [{"x": text} for text in FORMULA_TEXTS]})
    column = openpyxl.load_workbook(tmp_path / "t.xlsx")["Data"]["A"][1:]
    assert [(cell.value, cell.data_type) for cell in column] == [
        (text, "s") for text in FORMULA_TEXTS
    ]


@pytest.mark.parametrize("file_name", ["t.csv", "T.XLSX"])
def test_overwritten_file_has_owner_only_permissions(tmp_path, file_name):
    (tmp_path / file_name).touch(0o644)
    write_table(tmp_path / file_name, {"a": [{"x": 1}]})
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [
        (file_name, 0o600)
    ]


@pytest.mark.parametrize(
    ("file_name", "message"),
    [
        ("t.pdf", ".xlsx or .csv"),
        ("missing/t.csv", "does not exist"),
        ("symlink.csv", "is an input file"),
    ],
)
def test_invalid_output_path_is_rejected(tmp_path, file_name, message):
    (tmp_path / "input.csv").touch()
    (tmp_path / "symlink.csv").symlink_to(tmp_path / "input.csv")
    with pytest.raises(UserError, match=message):
        check_output_path(tmp_path / file_name, [tmp_path / "input.csv"])
