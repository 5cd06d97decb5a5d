import gzip
from datetime import datetime

import pytest

from emsrisk_core.formats.dispatch.reader import DispatchFileReader, ReadOptions
from schemas.errors import UserError
from schemas.events import Event

VALID_CSV = (
    "incident_id,dispatched_at,last_name,chief_complaint\n"
    'A1,2024-01-15 14:05,Muñoz,"fell, twice"\n'
    "A2,2024-02-03 00:09,Lee,\n"
)
HEADER_LINE = VALID_CSV.partition("\n")[0] + "\n"
EXPECTED_EVENTS = [
    Event(
        incident_id="A1",
        dispatched_at=datetime(2024, 1, 15, 14, 5),
        last_name="Muñoz",
        chief_complaint="fell, twice",
    ),
    Event(incident_id="A2", dispatched_at=datetime(2024, 2, 3, 0, 9), last_name="Lee"),
]


def replace_delimiter(delimiter):
    return VALID_CSV.replace(",", delimiter).replace(f'"fell{delimiter} twice"', "fell, twice")


CONTENT_BY_VARIANT = {
    "unmodified": VALID_CSV,
    **{
        encoding: VALID_CSV.encode(encoding)
        for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
    },
    "crlf": VALID_CSV.replace("\n", "\r\n"),
    "cr": VALID_CSV.replace("\n", "\r"),
    "semicolons": replace_delimiter(";"),
    "tabs": replace_delimiter("\t"),
    "pipes": replace_delimiter("|"),
    "sep line": "sep=;\n" + replace_delimiter(";"),
    "title rows": "Calls by date\nPrinted,3/1/2024\n\n" + VALID_CSV,
    "blank rows": VALID_CSV.replace("\n", "\n,,,\n\n"),
    "padding": VALID_CSV.replace(",M", " ,  M").replace(",2", " , 2").replace(',"', ', "'),
    "null": VALID_CSV.replace("Lee,", "Lee,NULL"),
    "nul byte": VALID_CSV.replace("Lee,", "Lee,\0"),
    "short row": VALID_CSV.replace("Lee,", "Lee"),
    "trailing delimiters": VALID_CSV.replace("\n", ",,\n"),
    "concatenated files": VALID_CSV.replace("A2", "\ufeff" + HEADER_LINE + "A2"),
    "duplicate column name": VALID_CSV.replace("complaint", "complaint,last_name"),
}


@pytest.mark.parametrize("variant", CONTENT_BY_VARIANT)
def test_encoding_and_dialect_variants_give_same_events(read_events, variant):
    assert read_events(CONTENT_BY_VARIANT[variant]) == EXPECTED_EVENTS


def test_gzip_file_is_decompressed(read_events):
    assert read_events(gzip.compress(VALID_CSV.encode()), "calls.csv.gz") == EXPECTED_EVENTS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_from_late_non_ascii_character(read_events, encoding):
    text = HEADER_LINE + f"A0,2024-01-01,Lee,{'x' * 200}\n" * 1_500 + "A1,2024-01-02,Muñoz,\n"
    assert read_events(text.encode(encoding))[-1].last_name == "Muñoz"


def test_utf8_is_detected_when_sample_splits_character(read_events):
    for padding in ("", "x"):
        events = read_events(HEADER_LINE + padding + f"A0,2024-01-01,Lee,{'é' * 5_000}\n" * 30)
        assert {event.chief_complaint for event in events} == {"é" * 5_000}


def test_rows_report_line_number_and_cells(make_dispatch_reader):
    text = "Title\n" + HEADER_LINE + 'A1,2024-01-15,Lee,"two\nlines"\n\nA2,invalid,Kim,\n'
    valid_row, invalid_row = make_dispatch_reader(text)
    assert (valid_row.line_number, valid_row.result.chief_complaint) == (3, "two\nlines")
    assert (invalid_row.line_number, invalid_row.cells) == (6, ["A2", "invalid", "Kim", ""])
    assert invalid_row.result.position == "calls.csv:6"


def test_row_with_extra_cells_is_rejected(read_events):
    *events, rejection = read_events(VALID_CSV + "A3,2024-03-01,Kim,fell, twice\n")
    assert events == EXPECTED_EVENTS
    assert "5 cells for 4 columns" in rejection.reason


INVALID_CONTENT_BY_ERROR_MESSAGE = {
    "is empty": "",
    "no header row": "A1,2024-01-15,Lee\nA2,,Kim\nA3,2024-01-16,Roe\n",
    "calls.csv:4: a quotation mark": VALID_CSV + 'A3,2024-03-01,Kim,"fell\nA4,2024-03-02,Roe,\n',
    ":4: a quotation mark": VALID_CSV + 'A3,2024-03-01,Kim,"fell\nA4,2024-03-02,Roe,cut 2"\n',
    "a cell is over 131,072": VALID_CSV + "A3,2024-03-01,Kim," + "x" * 140_000,
    "over 1,000,000 characters": VALID_CSV + "x" * 1_000_001,
    "over 2,000 columns": VALID_CSV + "x," * 2_001,
    "not a CSV": b"PK\x03\x04" + bytes(range(256)) * 4,
}


@pytest.mark.parametrize("message", INVALID_CONTENT_BY_ERROR_MESSAGE)
def test_corrupt_or_oversized_file_is_rejected(read_events, message):
    with pytest.raises(UserError, match=message):
        read_events(INVALID_CONTENT_BY_ERROR_MESSAGE[message])


def test_truncated_gzip_is_rejected(read_events):
    with pytest.raises(UserError, match="truncated"):
        read_events(gzip.compress(VALID_CSV.encode())[:-10], "calls.csv.gz")


def test_missing_file_error_includes_path(tmp_path):
    with pytest.raises(UserError, match=r"missing\.csv: No such file"):
        DispatchFileReader(tmp_path / "missing.csv", ReadOptions({}))


@pytest.mark.parametrize("delimiter", ";\t|")
def test_commas_in_values_do_not_affect_delimiter_detection(read_events, delimiter):
    text = "Date;Address\n" + "Jan 5, 2024;1 Example St, Apt 2, Town\n" * 5
    events = read_events(text.replace(";", delimiter))
    assert [event.address for event in events] == ["1 Example St, Apt 2, Town"] * 5
