"""Cell cleaners and parsers. A parser takes nonblank text and raises ValueError if invalid."""

import re
from collections.abc import Callable
from unicodedata import normalize

_NULL_TOKENS = {
    *("", "null", "(null)", "<null>", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "\\n"),
    *("-", "--", ".", "?", "(blank)", "#value!", "#ref!", "#name?", "#div/0!"),
}
_NAMES_MATCHING_NULL_TOKENS = {"Na", "Nan", "Nat", "NAT", "Null"}
_BOOLEAN_BY_TOKEN = {
    **dict.fromkeys(["1", "1.0", "-1", "true", "t", "yes", "y", "x", "homeless"], True),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n", "not homeless", "housed"], False),
}
_UNITS_PER_YEAR = {"y": 1, "mo": 12, "w": 52.18, "d": 365.25, "h": 8_766, "mi": 525_960}
_NAME_SUFFIXES = {"jr", "sr", "ii", "iii", "iv"}
_SURNAME_PARTICLES = {
    "de",
    "del",
    "la",
    "los",
    "da",
    "di",
    "van",
    "von",
    "der",
    "st",
    "mc",
    "al",
    "el",
}

_FORMULA_STRING_PATTERN = re.compile(r'="(.*)"')
_DECIMAL_ID_PATTERN = re.compile(r"(\d+|\d{1,3}(,\d{3})+)([.,]0{1,2})?")
_SCIENTIFIC_ID_PATTERN = re.compile(r"(\d)(?:[.,](\d+))?E\+?(\d{1,3})", re.IGNORECASE)
_SPREADSHEET_PRECISION_DIGITS = 15
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_COMMA_GROUPED_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DOT_GROUPED_NUMBER_PATTERN = re.compile(r"-?\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2,})")


def clean_cell(cell: str) -> str:
    """Strip padding and spreadsheet text escapes from `cell`. Return "" for a null token."""
    text = cell.replace("\0", "").strip()
    if text[:1] in "='":
        match = _FORMULA_STRING_PATTERN.fullmatch(text)
        text = match[1] if match else text.removeprefix("'")
    return "" if text.lower() in _NULL_TOKENS else text


def clean_name_cell(cell: str) -> str:
    return cell.strip() if cell.strip() in _NAMES_MATCHING_NULL_TOKENS else clean_cell(cell)


def clean_insurance_cell(cell: str) -> str:
    """Clean `cell`, but keep "None", which as a payer means uninsured."""
    return "None" if cell.strip().lower() == "none" else clean_cell(cell)


def parse_identifier(text: str) -> str:
    """Remove the numeric formatting that a spreadsheet applied to an identifier."""
    if "." not in text and "," not in text and "+" not in text:
        return text
    if scientific_match := _SCIENTIFIC_ID_PATTERN.fullmatch(text):
        digits, digit_count = (
            scientific_match[1] + (scientific_match[2] or ""),
            int(scientific_match[3]) + 1,
        )
        if len(digits) < digit_count or digit_count > _SPREADSHEET_PRECISION_DIGITS:
            raise ValueError(
                "a spreadsheet rounded it to scientific notation; export it again as text"
            )
        return digits[:digit_count]
    decimal_match = _DECIMAL_ID_PATTERN.fullmatch(text)
    return decimal_match[1].replace(",", "") if decimal_match else text


def parse_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEAN_BY_TOKEN:
        raise ValueError("is not a boolean")
    return _BOOLEAN_BY_TOKEN[text.lower()]


def parse_number(text: str) -> float:
    """Parse formats such as 98.6, "98,6", "$1,200.50", "(20.00)" (negative), "<0.01" and "97%"."""
    text = re.sub(r"^[<>]=?|usd|[\s$%'\u2019]", "", normalize("NFKC", text).casefold())
    text = text.replace("\u2212", "-")
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
    if _COMMA_GROUPED_NUMBER_PATTERN.fullmatch(text):
        text = text.replace(",", "")
    elif _DOT_GROUPED_NUMBER_PATTERN.fullmatch(text):
        text = text.replace(".", "")
    if not _NUMBER_PATTERN.fullmatch(text) or abs(value := float(text.replace(",", "."))) > 1e12:
        raise ValueError("is not a number")
    return value


def parse_age(text: str) -> float:
    """Return the age in years, from text such as "78", "78 yrs" or "6 months"."""
    match = re.fullmatch(
        r"(\d+(?:[.,]\d+)?(?:e[+-]\d+)?) ?(?:(y|mo|w|d|h|mi)[a-z/. ]*)?", text.lower()
    )
    if match:
        years = float(match[1].replace(",", ".")) / _UNITS_PER_YEAR[match[2] or "y"]
        if years <= 125:
            return years
    raise ValueError("is not an age")


def parse_zip_code(text: str) -> str:
    """Return five digits, from ZIP+4 or a number with decimals or without leading zeros."""
    if grouped_match := re.fullmatch(r"(\d\d?)[,.\s](\d{3})", text):
        text = grouped_match[1] + grouped_match[2]
    match = re.fullmatch(r"(\d{3,5})(?:[- ]+\d{4}|-|[.,]\d+)?|(\d{4,5})\d{4}(?:\.0+)?", text)
    if not match:
        raise ValueError("is not a ZIP code")
    return (match[1] or match[2]).zfill(5)


def split_full_name(text: str) -> tuple[str, str]:
    """Split "Last, First" or "First Last" into (first, last), without middle names or suffixes."""
    name_parts = [
        [word for word in part.split() if word.lower().rstrip(".") not in _NAME_SUFFIXES]
        for part in text.split(",")
    ]
    words, *given_name_parts = [part for part in name_parts if part] or [[text]]
    if given_name_parts:
        return given_name_parts[0][0], " ".join(words)
    surname_index = len(words) - 1
    while surname_index > 1 and words[surname_index - 1].lower().rstrip(".") in _SURNAME_PARTICLES:
        surname_index -= 1
    return words[0] if surname_index else "", " ".join(words[surname_index:])


PARSER_BY_FIELD: dict[str, Callable[[str], object]] = {
    "void": parse_boolean,
    "lift_assist": parse_boolean,
    "sickle_cell": parse_boolean,
    "homeless": parse_boolean,
    "age": parse_age,
    "zip_code": parse_zip_code,
    "phone": parse_identifier,
    "public_insurance": lambda text: "Public" if parse_boolean(text) else "Not public",
    "transfer": lambda text: "Transfer" if parse_boolean(text) else None,
    "standby": lambda text: "Standby" if parse_boolean(text) else None,
}
CLEANER_BY_FIELD = {
    "first_name": clean_name_cell,
    "last_name": clean_name_cell,
    "insurance": clean_insurance_cell,
}
