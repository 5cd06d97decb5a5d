"""Extracts candidate patient identities from a payload that could not be parsed."""

import re
from collections.abc import Iterator

from emsrisk_core.domain.records.identity import build_id_key, build_name_key, normalize_name

_PATIENT_ID_PATTERN = re.compile(r'"patient_id"\s*:\s*"?([^",}]+)')
_JSON_KEY_PATTERN = re.compile(r'"[^"]*"\s*:')
_UNICODE_ESCAPE_PATTERN = re.compile(r"\\u([0-9a-fA-F]{4})")
_CELL_SEPARATOR_PATTERN = re.compile(r'["{}\[\],;|\t\r\n]+')
_YEAR_FIRST_DATE_PATTERN = re.compile(r"\b(\d{4})-?(\d\d)-?(\d\d)(?!\d)")
_YEAR_LAST_DATE_PATTERN = re.compile(r"\b(\d\d?)[/.-](\d\d?)[/.-](\d{4})\b")
_NAME_FIELD_PATTERN = re.compile(r'"(first|last)_name"\s*:\s*"([^"]*)"')
# A shorter unlabelled value could be an age or a ZIP code.
_MIN_UNLABELLED_ID_LENGTH = 6
_MAX_CELL_COUNT = 300
_MAX_DATE_COUNT = 6


def extract_candidate_identity_keys(payload: bytes) -> Iterator[str]:
    """Yield each cell as an id key, and adjacent cells combined with each date as name keys."""
    text = _UNICODE_ESCAPE_PATTERN.sub(
        lambda match: chr(int(match[1], 16)), payload.decode(errors="replace")
    )
    text = text.encode(errors="replace").decode()
    cells = [
        cell
        for part in _CELL_SEPARATOR_PATTERN.split(_JSON_KEY_PATTERN.sub(",", text))
        if (cell := part.strip())
    ]
    cells = cells[:_MAX_CELL_COUNT]
    ids = _PATIENT_ID_PATTERN.findall(text) or [
        cell for cell in cells if len(cell) >= _MIN_UNLABELLED_ID_LENGTH
    ]
    yield from filter(None, map(build_id_key, ids))
    dates = _extract_dates(text)
    for name in _extract_names(text, cells):
        yield f"id:{name}"
        yield from (build_name_key(name, str(day)) for day in dates)


def _extract_names(text: str, cells: list[str]) -> set[str]:
    if name_fields := dict(_NAME_FIELD_PATTERN.findall(text)):
        name_pairs = [(name_fields.get("first", ""), name_fields.get("last", ""))]
    else:
        words = [cell for cell in cells if not any(map(str.isdigit, cell))]
        name_pairs = [
            (word, next_word)
            for index, word in enumerate(words)
            for next_word in words[index + 1 : index + 3]
        ]
        name_pairs += [
            (name_tokens[0], name_tokens[-1])
            for word in words
            if len(name_tokens := word.split()) > 1
        ]
    name_pairs += [(last_name, first_name) for first_name, last_name in name_pairs]
    return {name for name_pair in name_pairs if (name := normalize_name(*name_pair))}


def _extract_dates(text: str) -> list[str]:
    dates = {
        "-".join(date_components) for date_components in _YEAR_FIRST_DATE_PATTERN.findall(text)
    }
    for month, day, year in _YEAR_LAST_DATE_PATTERN.findall(text):
        # The field order is unknown, so both month-first and day-first are candidates.
        dates |= {f"{year}-{month:0>2}-{day:0>2}", f"{year}-{day:0>2}-{month:0>2}"}
    # The birth date is the earliest date of a record.
    return sorted(day for day in dates if day > "1900")[:_MAX_DATE_COUNT]
