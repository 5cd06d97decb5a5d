"""Classifies the free text and codes of records, and encodes merged records as visits."""

import re
import struct
from collections.abc import Mapping
from datetime import date, timedelta
from enum import IntEnum
from functools import lru_cache

from msgspec.structs import replace

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.records.history import hash_category
from emsrisk_core.domain.records.identity import normalize_birth_date
from emsrisk_core.domain.records.record import Record
from emsrisk_core.domain.records.visit import (
    MISSING_CODE,
    NO_CODE,
    UNKNOWN_AGE,
    VISIT_DTYPE,
    YES_CODE,
    VisitFlag,
)
from schemas.settings.county import CodingSettings

_REGEX_BY_FLAG = {
    VisitFlag.LIFT_ASSIST: r"""
        (?<!\bno\ )(?<!\bnot\ a\ )\blift(ing)?\W*(assist|asst|ast\b|help)
        | \binvalid\W*(assist|asst) | \b(assist|asst)\w*\W+(invalid|(with|in)\ lift|lift)
        | ^554\b | \bnfirs\W*554\b          # NFIRS: assist invalid
        | \b17\W?a(lpha)?\W?0?4[a-z]?\b     # MPDS: public assist after a fall
    """,
    VisitFlag.SICKLE_CELL: r"""
        (?<!\bno\ )(?<!\bdenies\ )\bsickle(?!\W*(cell\W*)?trait)
        | \bd57(?!\.?3)(\.?\d+)?\b          # ICD-10, but not the trait
        | \b26\W?c(harlie)?\W?0?3[a-z]?\b   # MPDS
    """,
    VisitFlag.FALL: r"""
        (?<!\bno\ )\b(falls?|fallen|falling|fell)\b(?!\ (asleep|ill))
        | \bw[01]\d(\.\w+)?\b | \br29\.?6\b # ICD-10
        | \b17\W?[abdo]\W?0?\d[a-z]?\b      # MPDS
    """,
}
_FLAG_PATTERNS = [
    (int(flag), re.compile(pattern, re.X)) for flag, pattern in _REGEX_BY_FLAG.items()
]

_NON_EMERGENCY_PATTERN = re.compile(
    r"""\btransfers?\b | \binter\W?facility | \bift\b | \bstand\W?by
    | ^(other\ routine\ )?medical\ transport | \b(routine|scheduled|non\W?emergen\w+)\ transport
    | mobile\ integrated | \bmih\b | community\ paramedic | adult\ resource\ team | ^art\b
    | special\ referral | ^(support|mortuary)\ services | administrative | crew\ transport
    | transport\ of\ organs | non\W?patient | \bsta?n?dby\b | \bs/b\ at\b
    | ^(hospital\ )?discharged?$ | special\ event$ | public\ relations | ^f?test(\W+f)?$ | ^test\ -
    | ^33\W?[acd]\W?0?\d[a-z]?\b            # MPDS: transfer
    | no\ incident\ found | wrong\ location
    | ^(571|611|62[12])\b                   # NFIRS: standby, cancelled, no incident found""",
    re.X,
)
# Fire service calls without a patient. Fires, crashes, fumes and rescues may have one.
_NO_PATIENT_PATTERN = re.compile(
    r"""\b(fire|smoke|water\W?flow|auto)\ alarm | ^alarm\ bell | ^7[0-4]\d\b(?!.*monoxide)
    | \b(wires?|tree|power\ line)\ down | ^wires$ | \block\W?out | water\ (problem|job|evac)
    | \b(smoke|odor)\ (investigation|removal) | \b(trash|rubbish|dumpster|waste)\b.*\bfire
    | (illegal|unauthorized)\ burn | fire\ ?(inspection|violation|watch) | ladder\ request
    | (smoke\ detector|heat\ detector|alarm\ system|sprinkler(\ system)?)\ activation
    | transmission\ of\ alarm | system\ or\ detector | good\ intent
    | animal\ rescue | ^65[123]\b""",
    re.X,
)
_MEDICAL_PATTERN = re.compile(r"\b(ems|medic\w*|injur\w+|patient|victim)\b")
_CANCELLED_PATTERN = re.compile(
    r"cancel|disregard|\bstand\W?by|non\W?patient|false (alarm|call)|unfounded"
)
_PATIENT_CARE_PATTERN = re.compile(r"(?<!not )(?<!no patient )\b(transported|treated)\b")
_NO_CONTACT_PATTERN = re.compile(
    r"\bno (patient|pt)\b(?! (transport|care|treat))|gone on arrival|unable to locate"
)
_DEATH_PATTERN = re.compile(
    r"""(?<!not\ )\b(dead|death|deceased|died|d\.?o\.?a|pronounced|expired)\b
    | (resuscitation|efforts)\ (terminated|ceased) | (termination|cessation)\ of\ resus""",
    re.X,
)
_OBVIOUS_DEATH_PATTERN = re.compile(r"obvious(ly)? dea(th|d)|dead (on arrival|at scene)")
_NOT_TRANSPORTED_PATTERN = re.compile(
    r"\b(no|not|non|without)\W?(\w+/)?transp|refus(?!.*with transport)|releas|\bama\b|assist"
)
_PUBLIC_PAYER_PATTERN = re.compile(
    r"medicare|medicaid|medi\W?cal\b(?! mutual)|\bmc[rd]\b|\bchip\b|^public"
)

_LIFT_ASSIST_BIT = int(VisitFlag.LIFT_ASSIST)
_SICKLE_CELL_BIT = int(VisitFlag.SICKLE_CELL)
_BIT_BY_OVERRIDE = {"lift_assist": _LIFT_ASSIST_BIT, "sickle_cell": _SICKLE_CELL_BIT}
_CODE_BY_BOOLEAN = {None: MISSING_CODE, False: NO_CODE, True: YES_CODE}
_GENDER_BY_ALIAS = {"f": "female", "m": "male", "woman": "female", "man": "male"}
_STRUCT_FORMAT_BY_SIZE = {1: "B", 2: "H", 4: "I", 8: "Q"}
_VISIT_STRUCT = struct.Struct(
    "<"
    + "".join(
        _STRUCT_FORMAT_BY_SIZE[VISIT_DTYPE[name].itemsize] for name in VISIT_DTYPE.names or ()
    )
)
_hash_category_cached = lru_cache(maxsize=16_384)(hash_category)


class CallDisposition(IntEnum):
    """A call's disposition, in ascending order of precedence when unit records conflict."""

    CANCELLED = 0
    NO_CONTACT = 1
    NOT_TRANSPORTED = 2
    SEEN = 3
    DIED = 4


_FLAGS_BY_DISPOSITION = {
    CallDisposition.CANCELLED: 0,
    CallDisposition.NO_CONTACT: int(VisitFlag.NOT_TRANSPORTED),
    CallDisposition.NOT_TRANSPORTED: int(VisitFlag.NOT_TRANSPORTED),
    CallDisposition.SEEN: 0,
    CallDisposition.DIED: int(VisitFlag.DEATH),
}


class _ServiceType(IntEnum):
    OTHER = 0
    NO_PATIENT_EXPECTED = 1
    EMERGENCY = 2


def normalize_text(text: str) -> str:
    return " ".join(text.casefold().replace("_", " ").split())


@lru_cache(maxsize=256)
def strip_punctuation(text: str | None) -> str:
    """Return the case-folded alphanumeric words of `text`, separated by spaces."""
    return " ".join(re.findall(r"[^\W_]+", (text or "").casefold()))


def match_complaint_flags(text: str | None) -> int:
    """Return the `VisitFlag` bits whose pattern matches `text`."""
    normalized_text = normalize_text(text or "")
    return sum(flag for flag, pattern in _FLAG_PATTERNS if pattern.search(normalized_text))


@lru_cache(maxsize=4_096)
def parse_call_disposition(disposition: str | None) -> CallDisposition:
    normalized_text = normalize_text(disposition or "")
    if _DEATH_PATTERN.search(normalized_text):
        return CallDisposition.DIED
    if not _PATIENT_CARE_PATTERN.search(normalized_text):  # as in "Transported BLS, ALS cancelled"
        if _NO_CONTACT_PATTERN.search(normalized_text):
            return CallDisposition.NO_CONTACT
        if _CANCELLED_PATTERN.search(normalized_text):
            return CallDisposition.CANCELLED
    if _NOT_TRANSPORTED_PATTERN.search(normalized_text):
        return CallDisposition.NOT_TRANSPORTED
    return CallDisposition.SEEN


@lru_cache(maxsize=4_096)
def is_emergency(call_type: str | None) -> bool:
    normalized_text = normalize_text(call_type or "")
    if match_complaint_flags(normalized_text):  # as in "Fall during transfer"
        normalized_text = normalized_text.replace("transfer", "")
    return (
        not _NON_EMERGENCY_PATTERN.search(normalized_text)
        and parse_call_disposition(normalized_text) is not CallDisposition.CANCELLED
    )


def expects_no_patient(call_type: str | None) -> bool:
    normalized_text = normalize_text(call_type or "")
    return bool(_NO_PATIENT_PATTERN.search(normalized_text)) and not (
        _MEDICAL_PATTERN.search(normalized_text) or match_complaint_flags(normalized_text)
    )


def indicates_patient_care(disposition: str | None) -> bool:
    return bool(_PATIENT_CARE_PATTERN.search(normalize_text(disposition or "")))


@lru_cache(maxsize=4_096)
def confirms_death(impression: str | None) -> bool:
    """Match impressions such as "obvious death". A cardiac arrest does not confirm death."""
    return bool(_OBVIOUS_DEATH_PATTERN.search(normalize_text(impression or "")))


@lru_cache(maxsize=4_096)
def is_public_payer(payer: str) -> bool:
    return bool(_PUBLIC_PAYER_PATTERN.search(normalize_text(payer)))


class VisitEncoder:
    def __init__(self, coding: CodingSettings) -> None:
        self.settings = coding
        self._classify_disposition_cached = lru_cache(maxsize=4_096)(self._classify_disposition)
        self._classify_call_type_cached = lru_cache(maxsize=4_096)(self._classify_call_type)
        self._match_text_bitmask_cached = lru_cache(maxsize=65_536)(self._match_text_bitmask)

    def get_disposition(self, record: Record) -> CallDisposition:
        if confirms_death(record.impression):
            return CallDisposition.DIED
        return self._classify_disposition_cached(record.disposition)

    def is_emergency_contact(self, record: Record) -> bool:
        if record.void:
            return False
        disposition = self.get_disposition(record)
        if (
            disposition is CallDisposition.NO_CONTACT
            and not self.compute_bitmask(record) & _LIFT_ASSIST_BIT
        ):
            return False
        service_type = min(
            self._classify_call_type_cached(record.call_type),
            self._classify_call_type_cached(record.dispatch_reason),
        )
        if (
            service_type is _ServiceType.NO_PATIENT_EXPECTED
        ):  # a fire alarm may still involve a patient
            has_patient_details = (
                record.impression or record.destination or disposition is CallDisposition.DIED
            )
            return bool(has_patient_details) or indicates_patient_care(record.disposition)
        return (
            service_type is _ServiceType.EMERGENCY and disposition is not CallDisposition.CANCELLED
        )

    def is_unit_cancelled(self, record: Record) -> bool:
        """Return whether the unit was cancelled, was on standby or found no patient."""
        type_dispositions = map(parse_call_disposition, (record.call_type, record.dispatch_reason))
        return (
            CallDisposition.CANCELLED in type_dispositions
            or self.get_disposition(record) <= CallDisposition.NO_CONTACT
        )

    def describe_classification(self, record: Record) -> str:
        """Return a label that lets an operator verify how `record` is classified."""
        disposition = self.get_disposition(record)
        if not self.is_emergency_contact(record):
            if disposition is CallDisposition.NO_CONTACT:
                return "skipped, unless a lift assist"
            is_counted_with_patient = self.is_emergency_contact(replace(record, impression="any"))
            return "skipped, unless a patient was seen" if is_counted_with_patient else "skipped"
        flags = self.compute_bitmask(record) | _FLAGS_BY_DISPOSITION[disposition]
        flag_names = [normalize_text(flag.name or "") for flag in VisitFlag if flags & flag]
        return ", ".join(["counted", *flag_names])

    def compute_bitmask(self, record: Record) -> int:
        """Return the visit's `flags` in the low byte, and its `phrases` in the higher bits."""
        return (
            self._match_text_bitmask_cached(record.dispatch_reason)
            | self._match_text_bitmask_cached(record.chief_complaint)
            | self._match_text_bitmask_cached(record.impression)
            | self._match_text_bitmask_cached(record.call_type)
            | self._match_text_bitmask_cached(record.disposition)
            | (_LIFT_ASSIST_BIT if record.lift_assist else 0)
            | (_SICKLE_CELL_BIT if record.sickle_cell else 0)
        )

    def encode_visit(self, incident: int, record: Record) -> bytes:
        """Return one VISIT_DTYPE row as bytes."""
        bitmask = self.compute_bitmask(record)
        is_public = is_public_payer(record.insurance) if record.insurance else None
        return _VISIT_STRUCT.pack(
            record.timestamp,
            incident,
            bitmask & 0xFF | _FLAGS_BY_DISPOSITION[self.get_disposition(record)],
            bitmask >> 8,
            _compute_age(record),
            _CODE_BY_BOOLEAN[record.homeless],
            _CODE_BY_BOOLEAN[is_public],
            parse_zip_code(record.zip_code),
            encode_gender(record.gender),
            _hash_category_cached(record.race, 16),
            _hash_category_cached(record.dispatch_reason),
            _hash_category_cached(record.disposition),
            _hash_category_cached(record.destination),
        )

    def _classify_disposition(self, disposition: str | None) -> CallDisposition:
        override = self._get_override(self.settings.dispositions, disposition)
        return (
            CallDisposition[override.upper()] if override else parse_call_disposition(disposition)
        )

    def _classify_call_type(self, call_type: str | None) -> _ServiceType:
        if override := self._get_override(self.settings.call_types, call_type):
            return _ServiceType.OTHER if override == "skip" else _ServiceType.EMERGENCY
        if not is_emergency(call_type):
            return _ServiceType.OTHER
        if expects_no_patient(call_type):
            return _ServiceType.NO_PATIENT_EXPECTED
        return _ServiceType.EMERGENCY

    def _get_override(self, overrides: Mapping[str, str], text: str | None) -> str | None:
        return overrides.get(" ".join((text or "").casefold().split()))

    def _match_text_bitmask(self, text: str | None) -> int:
        bitmask = match_complaint_flags(text)
        normalized_text = strip_punctuation(text)
        if override := self._get_override(self.settings.call_types, text):
            bitmask &= ~(_LIFT_ASSIST_BIT | _SICKLE_CELL_BIT)
            bitmask |= _BIT_BY_OVERRIDE.get(override, 0)
        phrase_bits = [
            *((phrase, _LIFT_ASSIST_BIT) for phrase in self.settings.lift_assist_phrases),
            *((phrase, _SICKLE_CELL_BIT) for phrase in self.settings.sickle_cell_phrases),
            *((phrase, 0x100 << bit) for bit, phrase in enumerate(self.settings.phrases)),
        ]
        for phrase, phrase_bit in phrase_bits:
            if f" {strip_punctuation(phrase)} " in f" {normalized_text} ":
                bitmask |= phrase_bit
        return bitmask


def _compute_age(record: Record) -> int:
    if record.age is not None:
        return record.age
    if not (birth_date_text := normalize_birth_date(record.birth_date)):
        return UNKNOWN_AGE
    birth_date = date.fromisoformat(birth_date_text)
    visit_date = date(1970, 1, 1) + timedelta(record.timestamp // SECONDS_PER_DAY)
    age = (
        visit_date.year
        - birth_date.year
        - ((visit_date.month, visit_date.day) < (birth_date.month, birth_date.day))
    )
    return age if 0 <= age <= 125 else UNKNOWN_AGE


@lru_cache(maxsize=256)
def encode_gender(text: str | None) -> int:
    return hash_category(text and _GENDER_BY_ALIAS.get(text.casefold(), text), 16)


@lru_cache(maxsize=65_536)
def parse_zip_code(text: str | None) -> int:
    match = re.fullmatch(r"([0-9]{3,5})(\.0+|[- ]?[0-9]{4})?", text or "")
    return int(match[1]) if match else MISSING_CODE
