"""Date and time parsers, which raise ValueError for ambiguous input.

Dates are matched against exact formats, because a lenient parser silently swaps the day and
month or fills in missing parts. Dates and times of day repeat, so results are cached.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil import parser

_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_TIMESTAMP_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?"
)
_TIME_OF_DAY_PATTERN = re.compile(
    r"(?:^|[\sT]|(?<=\d{4}):)(?P<hour_and_minute>\d\d?:\d\d|\d\d?(?= ?[ap]\.?m))"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?P<suffix>(?: ?[ap]\.?m\.?)?(?: ?[a-z]{1,4})?(?: ?[+-]\d\d?(?::?\d\d)?)?)(?![\w:.])",
    re.IGNORECASE,
)
_COMPACT_TIME_PATTERN = re.compile(r"(\d\d?)(\d\d)(\d\d)?")
_DATE_WITH_COMPACT_TIME_PATTERN = re.compile(
    r"(\d{8}|\S+[-/]\S+[-/]\S+(?= ))[T ]?(\d{4}(?:\d\d)?)(Z|[+-]\d{4})?"
)
_SERIAL_DATE_PATTERN = re.compile(r"\d{5}([.,]\d+)?")
_UNIX_TIMESTAMP_PATTERN = re.compile(r"(\d{9,10})(\d{3}|\.\d+)?")
_MAX_TIMESTAMP_CHARS = 80
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)

_MONTH_NAME_FORMATS = [
    f"{weekday}{order} {year}"
    for weekday in ("", "%a ", "%A ")
    for order in ("%b %d", "%B %d", "%d %b", "%d %B")
    for year in ("%Y", "%y")
]
_UNAMBIGUOUS_DATE_FORMATS = ["%Y %m %d", "%Y %b %d", *_MONTH_NAME_FORMATS]
_DATE_FORMATS_BY_DAY_FIRST = {False: ["%m %d %Y", "%m %d %y"], True: ["%d %m %Y", "%d %m %y"]}
_UTC_OFFSET_HOURS_BY_TIMEZONE = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "CST": -6,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
    "AKDT": -8,
    "AKST": -9,
    "HST": -10,
}


class DateOrderError(ValueError):
    """The date is valid only with its day and month swapped."""


def parse_timestamp(text: str, day_first: bool) -> datetime:
    """Parse a date with an optional time. The result is naive unless `text` has a timezone."""
    if _ISO_TIMESTAMP_PATTERN.fullmatch(text):
        return datetime.fromisoformat(text)
    text = " ".join(text.split())
    if len(text) > _MAX_TIMESTAMP_CHARS:
        raise ValueError("is not in a supported date format")
    if match := _TIME_OF_DAY_PATTERN.search(text):
        parsed_date = _parse_date(text[: match.start()] + text[match.end() :], day_first)
        return datetime.combine(parsed_date, _parse_time_match(match))
    if match := _DATE_WITH_COMPACT_TIME_PATTERN.fullmatch(text):
        parsed_date = _parse_date(match[1], day_first)
        return datetime.combine(parsed_date, time.fromisoformat(match.expand(r"\2\3")))
    if _SERIAL_DATE_PATTERN.fullmatch(text):
        return _parse_serial_date(text)
    if match := _UNIX_TIMESTAMP_PATTERN.fullmatch(text):
        return datetime.fromtimestamp(int(match[1]), UTC)
    return datetime.combine(_parse_date(text, day_first), time())


def parse_time_of_day(text: str) -> time:
    """Parse the value of a time-only column."""
    text = " ".join(text.split())
    if match := _TIME_OF_DAY_PATTERN.search(text):
        return _parse_time_match(match)
    if re.fullmatch(r"0[.,]\d+", text):
        return _parse_serial_date(text).time()
    # Spreadsheets remove leading zeros: 0005 becomes 5.
    if match := _COMPACT_TIME_PATTERN.fullmatch(text.zfill(4) if text else ""):
        return time(int(match[1]), int(match[2]), int(match[3] or 0))
    raise ValueError("is not in a supported time format")


def parse_birth_date(text: str, day_first: bool, reference_date: date, age: float | None) -> date:
    """Parse a birth date that is not after `reference_date`.

    A two-digit year resolves to the latest such date, or to 100 years earlier if `age`, in years,
    exceeds the resulting age by over 90.
    """
    birth_date, has_century = _parse_raw_birth_date(text, day_first)
    if not has_century:
        years_elapsed = (reference_date.year - birth_date.year) % 100
        birth_date = birth_date.replace(year=reference_date.year - years_elapsed)
        if birth_date > reference_date or (age or 0) - years_elapsed > 90:
            birth_date = birth_date.replace(year=birth_date.year - 100)
    if birth_date > reference_date or birth_date.year < 1880:
        raise ValueError("birth date is after reference_date or before 1880")
    return birth_date


def has_date(text: str) -> bool:
    for day_first in (False, True):
        with suppress(ValueError):
            return 1990 <= parse_timestamp(text.strip(), day_first).year < 2100
    return False


def has_time_of_day(text: str) -> bool:
    """Return whether `text` has a time other than midnight, which databases append to dates."""
    for day_first in (False, True):
        with suppress(ValueError):
            return parse_timestamp(text.strip(), day_first).time() != time()
    return False


@lru_cache(maxsize=65_536)
def _parse_raw_birth_date(text: str, day_first: bool) -> tuple[date, bool]:
    if _ISO_DATE_PATTERN.fullmatch(text):
        return date.fromisoformat(text), True
    if re.fullmatch(r"[3-9]\d{3}", text):  # a serial date before 1927; out of range as a year
        return _parse_serial_date(text).date(), True
    if re.fullmatch(r"\d{9,}", text):
        raise ValueError("is not in a supported date format")
    return parse_timestamp(text, day_first).date(), bool(re.search(r"\d{4}", text))


@lru_cache(maxsize=65_536)
def _parse_date(text: str, day_first: bool) -> date:
    cleaned_text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bat\b|(?<=sep)t\b", "", text.lower())
    date_text = " ".join(re.findall(r"\d+|[^\W\d]+", cleaned_text))
    if re.fullmatch(r"\d{8}", date_text):
        is_year_first = date_text[:2] in ("19", "20") and date_text[4:6] <= "12"
        start, end = (4, 6) if is_year_first else (2, 4)
        date_text = f"{date_text[:start]} {date_text[start:end]} {date_text[end:]}"
    formats = _DATE_FORMATS_BY_DAY_FIRST[day_first] + _UNAMBIGUOUS_DATE_FORMATS
    if parsed_date := _try_date_formats(date_text, formats):
        return parsed_date
    if _try_date_formats(date_text, _DATE_FORMATS_BY_DAY_FIRST[not day_first]):
        raise DateOrderError
    raise ValueError("is not in a supported date format")


def _try_date_formats(date_text: str, formats: list[str]) -> date | None:
    # strptime caches only five compiled formats, so skip those that cannot match.
    has_month_name = not date_text.replace(" ", "").isdigit()
    for date_format in formats:
        if has_month_name != ("%m" in date_format):
            with suppress(ValueError):
                return datetime.strptime(date_text, date_format).date()
    return None


def _parse_time_match(match: re.Match[str]) -> time:
    hour_and_minute, second, fraction, suffix = match.groups()
    parsed_time = _parse_hour_and_minute(hour_and_minute, suffix)
    microsecond = int(fraction[:6].ljust(6, "0")) if fraction else 0
    return time(
        parsed_time.hour, parsed_time.minute, int(second or 0), microsecond, parsed_time.tzinfo
    )


@lru_cache(maxsize=16_384)
def _parse_hour_and_minute(hour_and_minute: str, suffix: str) -> time:
    # dateutil uses the POSIX sign convention, and would parse GMT-5 as UTC+5.
    suffix = re.sub(r"(GMT|UTC) ?(?=[+-])", "", suffix.upper().replace(".", ""))
    timezone_names = "|".join(_UTC_OFFSET_HOURS_BY_TIMEZONE)
    if not re.fullmatch(rf" ?([AP]M)? ?({timezone_names}|[+-][\d:]+)?", suffix):
        raise ValueError("unknown timezone")
    return parser.parse(f"{hour_and_minute} {suffix}", tzinfos=_resolve_timezone).timetz()


def _resolve_timezone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    if name in _UTC_OFFSET_HOURS_BY_TIMEZONE:
        return timezone(timedelta(hours=_UTC_OFFSET_HOURS_BY_TIMEZONE[name]))
    return None if offset_seconds is None else timezone(timedelta(seconds=offset_seconds))


def _parse_serial_date(serial_text: str) -> datetime:
    return _SPREADSHEET_EPOCH + timedelta(
        seconds=round(float(serial_text.replace(",", ".")) * 86_400)
    )
