"""Builds a patient's search index terms, and parses search queries into terms."""

import re
import unicodedata
from datetime import date

from emsrisk_core.domain.records.record import Record

_PREFIX_LENGTHS = (3, 4, 5)  # lengths of the indexed name prefixes
_MAX_QUERY_TOKENS = 8
_DATE_PATTERN = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)|(\d\d?)[/.-](\d\d?)[/.-](\d{4})")


def build_search_terms(record: Record) -> list[str]:
    names = [_tokenize_name(name) for name in (record.first_name, record.last_name) if name]
    words = [word for name in names for word in {*name, "".join(name)} if word]
    prefixes = [
        word[:length] + "*" for word in words for length in _PREFIX_LENGTHS if len(word) >= length
    ]
    return [*words, *prefixes, *filter(None, [record.birth_date])]


def parse_search_query(text: str, day_first: bool) -> list[list[str]]:
    """Return alternative term lists: whole words, the joined words, and word prefixes."""
    try:
        birth_dates = [_parse_date(match, day_first) for match in _DATE_PATTERN.finditer(text)][:1]
    except ValueError:
        return []
    text = _DATE_PATTERN.sub(" ", text)
    words = _tokenize_name(text)
    if len(words) > _MAX_QUERY_TOKENS or any(map(str.isdigit, text)):
        return []
    prefixes = [
        word[: _PREFIX_LENGTHS[-1]] + "*" for word in words if len(word) >= _PREFIX_LENGTHS[0]
    ]
    alternatives = words, ["".join(words)], prefixes
    return [terms + birth_dates for terms in alternatives if terms or not words]


def _tokenize_name(text: str) -> list[str]:
    raw_tokens = re.split(r"[\s,-]+", unicodedata.normalize("NFKD", text).casefold())
    return [word for raw_token in raw_tokens if (word := "".join(filter(str.isalpha, raw_token)))]


def _parse_date(match: re.Match[str], day_first: bool) -> str:
    first, second, third = (int(component) for component in match.groups() if component)
    if match[1]:
        return str(date(first, second, third))
    day, month = (first, second) if day_first else (second, first)
    return str(date(third, month, day))
