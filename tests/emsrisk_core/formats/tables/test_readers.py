import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, date, datetime, time

import polars as pl
import pytest
import xlsxwriter

from batch.datasets.file_source import FileSource
from batch.simulator.county import simulate_county, write_table_file
from emsrisk_core.formats.tables import excel, parquet
from schemas.errors import UserError
from schemas.settings.root import Settings

HEADER = ["Incident #", "Date", "Time", "MRN", "DOB", "Zip", "Homeless"]
DISPATCH_ROW = [
    260412877,
    date(2026, 3, 1),
    time(14, 5),
    123456789012,
    date(1948, 7, 4),
    6810,
    True,
]
JSON_LINE = '{"incident_id": 1, "dispatched_at": "2026-03-01 14:05"}\n'


def build_workbook(**rows_by_sheet_name):
    with xlsxwriter.Workbook(file := io.BytesIO()) as workbook:
        number_formats_by_type = {date: "m/d/yyyy", time: "h:mm"}
        cell_formats_by_type = {
            value_type: workbook.add_format({"num_format": number_format})
            for value_type, number_format in number_formats_by_type.items()
        }
        for name, rows_by_number in rows_by_sheet_name.items():
            sheet = workbook.add_worksheet(name)
            for row_number, row in rows_by_number.items():
                for column_index, value in enumerate(row):
                    sheet.write(
                        row_number - 1, column_index, value, cell_formats_by_type.get(type(value))
                    )
    return file.getvalue()


@pytest.mark.slow
def test_all_formats_give_same_histories(tmp_path):
    calls = simulate_county(seed=1, scale=0.02, years=1)
    file_names = ["a.csv", "a.csv.gz", "a.parquet", "a.jsonl"]
    for file_name in file_names:
        write_table_file(calls, tmp_path / file_name)
    naive_calls = calls.with_columns(pl.col("dispatched_at").dt.replace_time_zone(None))
    naive_calls.write_excel(tmp_path / "a.xlsx")
    settings = Settings(timezone="America/New_York")
    expected, *other_files = (
        FileSource([tmp_path / file_name]).load_files(settings)
        for file_name in [*file_names, "a.xlsx"]
    )
    assert expected.result_counts.total() == len(calls)
    assert expected.result_counts["visit"] > 1_000
    for files in other_files:
        assert (files.dataset.patients, files.result_counts) == (
            expected.dataset.patients,
            expected.result_counts,
        )
        assert files.dataset.histories.visits.tolist() == expected.dataset.histories.visits.tolist()
        assert (
            files.dataset.histories.row_offsets.tolist()
            == expected.dataset.histories.row_offsets.tolist()
        )


def test_workbook_data_sheet_is_selected(make_dispatch_reader):
    workbook = build_workbook(
        Empty={}, Notes={1: ["Printed by", "Name"]}, Calls={3: HEADER, 5: DISPATCH_ROW}
    )
    ((line_number, event, _),) = make_dispatch_reader(workbook, "calls.xlsx")
    assert (line_number, event.incident_id, event.patient_id) == (5, "260412877", "123456789012")
    assert (event.dispatched_at, event.birth_date) == (datetime(2026, 3, 1, 14, 5), DISPATCH_ROW[4])
    assert (event.zip_code, event.homeless) == ("06810", True)


def test_workbook_with_several_data_sheets_is_rejected(read_events):
    rows_by_number = {1: HEADER, 2: DISPATCH_ROW}
    with pytest.raises(UserError, match="several sheets: 'A', 'B'"):
        read_events(build_workbook(A=rows_by_number, B=rows_by_number), "calls.xlsx")


def test_oversized_workbook_is_rejected(read_events, monkeypatch):
    with pytest.raises(UserError, match="over 40,000,000 cells"):
        read_events(build_workbook(A={1: HEADER, 1_000_000: [0] * 100}), "calls.xlsx")
    monkeypatch.setattr(excel, "MAX_UNCOMPRESSED_BYTES", 1_000)
    with pytest.raises(UserError, match="decompresses to over 1,000 bytes"):
        read_events(build_workbook(A={1: HEADER}), "calls.xlsx")


def test_parquet_preserves_timezones_and_nested_columns_across_batches(read_events, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_BATCH_SIZE", 1)
    ambiguous_timestamps = [datetime(2025, 11, 2, hour, 30, tzinfo=UTC) for hour in (5, 6)]
    calls_frame = pl.DataFrame(
        {"dispatched_at": ambiguous_timestamps, "patient": [{"id": 7.0}, {"id": None}]}
    )
    local_timestamps = pl.col("dispatched_at").dt.convert_time_zone("America/New_York")
    calls_frame.with_columns(local_timestamps).write_parquet(file := io.BytesIO())
    events = read_events(file.getvalue(), "calls.parquet")
    assert [event.dispatched_at for event in events] == ambiguous_timestamps
    assert [event.patient_id for event in events] == ["7", None]


def test_json_lines_reject_invalid_line_and_include_late_keys(make_dispatch_reader):
    text = (
        "{invalid\n"
        + JSON_LINE * 200
        + "[1]\n\n"
        + JSON_LINE.replace("}", ', "patient": {"id": 7}}')
    )
    rows = list(make_dispatch_reader(gzip.compress(text.encode()), "calls.jsonl.gz"))
    assert [rows[i].result.position for i in (0, -2)] == ["calls.jsonl.gz:1", "calls.jsonl.gz:202"]
    assert (len(rows), rows[-1].line_number, rows[-1].result.patient_id) == (203, 204, "7")


def test_json_array_is_parsed(read_events):
    events = read_events(json.dumps([json.loads(JSON_LINE)] * 2, indent=2), "calls.json")
    assert [event.incident_id for event in events] == ["1", "1"]


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.jsonl", '{"a":' * 40 + "1" + "}" * 40, "nested over 32"),
        ("a.jsonl", '{"a":' + "[" * 200_000, "nested over 32"),
        ("a.json", '[{"a":' * 50_000, "nested over 32"),
        ("a.jsonl", '{"a":' * 5_000, "nested over 32"),
        ("a.jsonl", '{"a":' + "[" * 32 + "]" * 32 + "}", "nested over 32"),
        ("a.jsonl", '{"a":' + "[" * 50_000 + "]" * 50_000 + "}", "nested over 32"),
        ("a.json", '[{"a":' + "[" * 500_000, "nested over 32"),
        ("a.jsonl", "x" * 1_000_001, "a.jsonl:1: the line is over"),
        ("a.jsonl", json.dumps(dict.fromkeys(range(2_001))), "over 2,000 keys"),
        ("a.jsonl", "", "no JSON records"),
        ("a.json", "[" + JSON_LINE, "one object on each line"),
        ("a.xlsx", JSON_LINE, "not an Excel workbook"),
        ("a.xlsx", build_workbook(A={1: HEADER})[:900], "not an Excel workbook"),
        ("a.xlsx", build_workbook(A={}), "is empty"),
        ("a.parquet", JSON_LINE, "not a valid Parquet file"),
        ("a.parquet", "", "not a valid Parquet file"),
    ],
    ids=lambda value: str(len(value)),
)
def test_unreadable_file_error_states_cause(read_events, file_name, content, message):
    with pytest.raises(UserError, match=message):
        read_events(content, file_name)


@pytest.mark.parametrize(
    "value",
    ["[" * 31 + "]" * 31, json.dumps([[1]] * 100), json.dumps('"' + "[{" * 100)],
    ids=["maximum depth", "sibling arrays", "brackets in string"],
)
@pytest.mark.parametrize("template", ["{}", "[{}]"])
def test_json_within_nesting_limit_is_parsed(read_events, template, value):
    record = JSON_LINE.replace("}", f', "extra": {value}}}')
    [event] = read_events(template.format(record), "calls.json")
    assert event.incident_id == "1"


def test_csv_reader_does_not_import_other_format_libraries(tmp_path):
    (tmp_path / "a.csv").write_text("incident_id,date\n1,2026-03-01\n")
    code = (
        "import sys, pathlib\n"
        "from emsrisk_core.formats.dispatch.reader import DispatchFileReader, ReadOptions\n"
        "rows = list(DispatchFileReader(pathlib.Path('a.csv'), ReadOptions()))\n"
        "print(len(rows), {'polars', 'lxml', 'python_calamine'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"1 set()\n"


def test_truncated_last_csv_row_is_rejected(read_events):
    valid_csv = "incident_id,dispatched_at,patient_id,zip\n1,2026-03-01 14:05,PT0440832,27405\n"
    assert "truncated" in read_events(valid_csv + "2,2026-03-01 15:05,PT04")[-1].reason
    assert read_events(valid_csv + "2,2026-03-01 15:05,PT04,27405")[-1].zip_code == "27405"
    short_rows_csv = (
        valid_csv + "2,2026-03-01 15:05,A\n3,2026-03-01 16:05,B,27405\n4,2026-03-01 17:05,C"
    )
    assert read_events(short_rows_csv)[-1].patient_id == "C"


def test_total_row_is_rejected_as_footer(read_events):
    results = read_events("incident_id,dispatched_at,age\n1,2026-03-01 14:05,70\nTotal,,70\n")
    assert results[-1].reason == "a total or a footer, not a call"


def test_blank_dispatch_time_falls_back_to_call_time(read_events):
    rows = "1,3/1/26 14:05,3/1/26 14:03\n2,NA,3/1/26 15:03\n"
    events = read_events("Incident,Dispatch Time,Call Time UTC\n" + rows)
    assert events[0].dispatched_at == datetime(2026, 3, 1, 14, 5)
    assert events[1].dispatched_at == datetime(2026, 3, 1, 15, 3, tzinfo=UTC)
