"""Parsers of the cells of a hospital table."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from emsrisk_core.formats.dispatch.cell_values import (
    PARSER_BY_FIELD,
    clean_cell,
    parse_boolean,
    parse_identifier,
    parse_number,
)
from emsrisk_core.formats.dispatch.timestamps import parse_timestamp
from emsrisk_core.formats.hospital.coded_values import (
    GENDER_BY_HCUP_CODE,
    PAYER_BY_HCUP_CODE,
    RACE_BY_CMS_CODE,
    RACE_BY_HCUP_CODE,
    parse_acuity,
    parse_gender,
    parse_marital_status,
    parse_race,
)
from emsrisk_core.formats.hospital.column_aliases import ALIASES_BY_SOCIAL_FIELD
from emsrisk_core.formats.hospital.layout import HospitalTableLayout

_DATE_FIELDS = ("died_on", "covered_from", "covered_until")
_LIST_SEPARATOR_PATTERN = re.compile(r"[;|\n]")
_CODE_LIST_PATTERN = re.compile(r"([A-Z]?\d[\dA-Z.-]{2,}([,\s]+|$))+", re.IGNORECASE)
parse_timestamp_cached = lru_cache(maxsize=16_384)(parse_timestamp)


def build_field_parsers(
    layout: HospitalTableLayout, day_first: bool
) -> dict[str, Callable[[str], Any]]:
    """Return the parser of each field that is not plain text."""
    has_principal_flag = re.search("princ|prim", layout.get_column_name("rank"))
    parsers_by_field: dict[str, Callable[[str], Any]] = {
        **PARSER_BY_FIELD,
        **dict.fromkeys(["disposition", "facility", "segment", "claim_line"], parse_identifier),
        **dict.fromkeys(ALIASES_BY_SOCIAL_FIELD, parse_identifier),
        **dict.fromkeys(_DATE_FIELDS, lambda text: parse_timestamp_cached(text, day_first).date()),
        "gender": parse_gender,
        "race": parse_race,
        "marital_status": parse_marital_status,
        "acuity": parse_acuity,
        "cost": parse_number,
        "rank": _parse_principal_flag if has_principal_flag else parse_number,
    }
    if layout.get_column_name("gender") == "female":  # specific to HCUP files
        parsers_by_field |= {
            "gender": _build_code_parser(GENDER_BY_HCUP_CODE),
            "race": _build_code_parser(RACE_BY_HCUP_CODE),
        }
    if layout.get_column_name("race") == "beneracecd":
        parsers_by_field["race"] = _build_code_parser(RACE_BY_CMS_CODE)
    if layout.get_column_name("insurance") == "pay1":
        parsers_by_field["insurance"] = _build_code_parser(PAYER_BY_HCUP_CODE)
    return parsers_by_field


def parse_code_list(cell: str) -> list[str]:
    """Split `cell` into codes. Commas and spaces separate codes, but not the words of a name."""
    if not cell or not (text := clean_cell(cell)):
        return []
    if text[0] + text[-1] in ("[]", "{}"):
        text = re.sub(r"[\"']\s*,\s*[\"']", ";", text[1:-1]).strip("\"'")
    codes: list[str] = []
    for part in map(str.strip, _LIST_SEPARATOR_PATTERN.split(text)):
        codes += re.split(r"[,\s]+", part) if _CODE_LIST_PATTERN.fullmatch(part) else [part[:200]]
    return list(filter(None, codes))


def _build_code_parser(label_by_code: dict[str, str]) -> Callable[[str], str]:
    return lambda text: label_by_code.get(parse_identifier(text), text)


def _parse_principal_flag(text: str) -> int:
    return 1 if parse_boolean(text) else 2
