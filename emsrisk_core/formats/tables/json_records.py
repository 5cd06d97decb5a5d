"""Reader of JSON Lines files and JSON arrays. The header has line number 0."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import msgspec

from emsrisk_core.formats.tables.cells import (
    MAX_COLUMN_COUNT,
    MAX_NESTING_DEPTH,
    MalformedRow,
    NumberedRows,
    flatten_record,
    format_cell,
)
from emsrisk_core.formats.tables.file_io import MAX_LINE_CHARS, open_text_file
from schemas.errors import UserError

MAX_ARRAY_CHARS = 200_000_000  # an array is loaded into memory in full

# Matches a whole string, so that brackets inside it are skipped, or one bracket.
_STRING_OR_BRACKET_PATTERN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(?P<open>[\[{])|(?P<close>[\]}])')
_decode_json_object = msgspec.json.Decoder(dict[str, Any]).decode
_ERROR_HINT = "Export it as JSON Lines: one object on each line."


def read_rows(path: Path) -> NumberedRows:
    with open_text_file(path) as file:
        iter_records = partial(_iter_records, file, path.name)
        last_value_by_key: dict[str, object] = {}
        for line_number, record in iter_records():  # a key can first occur on the last line
            if isinstance(record, dict):
                last_value_by_key |= record
            if len(last_value_by_key) > MAX_COLUMN_COUNT:
                raise UserError(
                    f"{path.name}:{line_number}: the file has over {MAX_COLUMN_COUNT:,} keys. "
                    "Export only the required keys."
                )
        if not last_value_by_key:
            raise UserError(f"{path.name} contains no JSON records. {_ERROR_HINT}")
        yield 0, list(last_value_by_key)
        for line_number, record in iter_records():
            if isinstance(record, dict):
                yield line_number, list(map(format_cell, map(record.get, last_value_by_key)))
            else:
                yield line_number, record


def iter_record_texts(file: TextIO, file_name: str) -> Iterator[tuple[int, str]]:
    """Rewind `file` and yield the number and JSON text of each record."""
    file.seek(0)
    iter_json_texts = (
        _iter_array_items if re.match(r"\s*\[\s*\{", file.read(1_024)) else _iter_lines
    )
    file.seek(0)
    for line_number, json_text in enumerate(iter_json_texts(file, file_name), 1):
        if json_text := json_text.lstrip("\ufeff").strip():  # concatenated files repeat the BOM
            yield line_number, json_text


def _iter_records(
    file: TextIO, file_name: str
) -> Iterator[tuple[int, dict[str, Any] | MalformedRow]]:
    for line_number, json_text in iter_record_texts(file, file_name):
        yield line_number, _parse_record(json_text, file_name)


def _parse_record(json_text: str, file_name: str) -> dict[str, Any] | MalformedRow:
    if "[" in json_text:  # flatten_record limits the depth of objects only
        _check_nesting_depth(json_text, file_name)
    try:
        return flatten_record(_decode_json_object(json_text))
    except msgspec.DecodeError, RecursionError:
        _check_nesting_depth(json_text, file_name)
        reason = "the record is not one valid JSON object; for NaN, write null"
        return MalformedRow([json_text], reason)


def _check_nesting_depth(json_text: str, file_name: str, initial_depth: int = 0) -> None:
    """Raise UserError if `json_text`, which can be invalid JSON, exceeds MAX_NESTING_DEPTH.

    The decoder's RecursionError is not a usable limit: it depends on the size of the C stack.
    """
    if json_text.count("[") + json_text.count("{") <= MAX_NESTING_DEPTH:
        return
    depth = initial_depth
    for match in _STRING_OR_BRACKET_PATTERN.finditer(json_text):
        if match.lastgroup:
            depth += 1 if match.lastgroup == "open" else -1
            if depth > MAX_NESTING_DEPTH:
                raise UserError(
                    f"{file_name} is nested over {MAX_NESTING_DEPTH} levels deep. {_ERROR_HINT}"
                ) from None


def _iter_lines(file: TextIO, file_name: str) -> Iterator[str]:
    for line_number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARS:
            limit = f"{MAX_LINE_CHARS:,} characters"
            raise UserError(f"{file_name}:{line_number}: the line is over {limit}. {_ERROR_HINT}")
        yield line


def _iter_array_items(file: TextIO, file_name: str) -> Iterator[str]:
    if len(content := file.read(MAX_ARRAY_CHARS + 1)) > MAX_ARRAY_CHARS:
        raise UserError(f"{file_name} is over {MAX_ARRAY_CHARS:,} characters. {_ERROR_HINT}")
    try:
        raw_records = msgspec.json.decode(content, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        _check_nesting_depth(content, file_name, initial_depth=-1)  # excludes the outer array
        raise UserError(f"{file_name}: {error}. {_ERROR_HINT}") from None
    return (str(raw_record, "utf-8") for raw_record in raw_records)
