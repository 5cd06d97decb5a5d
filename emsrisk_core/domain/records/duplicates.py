"""Finds pairs of patients that may be duplicates, by blocking and fuzzy comparison."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from nicknames import NickNamer
from rapidfuzz.distance import OSA

from emsrisk_core.domain.records.coding import strip_punctuation
from emsrisk_core.domain.records.identity import build_id_key, normalize_birth_date, normalize_name
from emsrisk_core.domain.records.record import Record

# A larger block indicates a shared default value, and comparing its pairs is quadratic.
_MAX_BLOCK_SIZE = 200
_MIN_LONG_NAME_LENGTH = 8  # names of this length may differ by two edits
_MIN_NAME_PART_LENGTH = 3

_load_nicknames = cache(NickNamer)


class MatchAttributes(NamedTuple):
    first_name: str
    last_name: str
    birth_date: str | None
    contacts: tuple[str, ...]  # the normalized address and phone number, if present
    gender: str | None
    has_id: bool


# Only patients who share a blocking key are compared.
_BLOCKING_KEY_FUNCTIONS: list[Callable[[MatchAttributes], Iterable[Hashable]]] = [
    lambda patient: (
        {(patient.birth_date, patient.first_name), (patient.birth_date, patient.last_name)}
        if patient.birth_date
        else ()
    ),
    # With one typo in each name, both prefixes or both suffixes nearly always still match.
    lambda patient: (
        [(patient.birth_date, patient.first_name[0], patient.last_name[:2])]
        if patient.birth_date
        else ()
    ),
    lambda patient: (
        [(patient.birth_date, patient.first_name[-1], patient.last_name[-2:])]
        if patient.birth_date
        else ()
    ),
    lambda patient: [
        (contact, name)
        for contact in patient.contacts
        for name in {patient.first_name, patient.last_name}
    ],
]


def extract_match_attributes(record: Record) -> MatchAttributes | None:
    """Return None if `first_name` or `last_name` is missing or a placeholder."""
    if not (name := normalize_name(record.first_name, record.last_name)):
        return None
    first_name, last_name = name.split(" ")
    gender = (record.gender or "")[:1].casefold()
    return MatchAttributes(
        first_name,
        last_name,
        normalize_birth_date(record.birth_date),
        _extract_contacts(record),
        gender if gender in ("f", "m") else None,
        record.patient_id != name and bool(build_id_key(record.patient_id or "")),
    )


def find_duplicate_pairs(
    patients: Sequence[MatchAttributes | None],
) -> Iterator[tuple[int, int, str]]:
    """Yield (index, index, reason) for each probable duplicate pair in `patients`."""
    patients_by_index = {index: patient for index, patient in enumerate(patients) if patient}
    candidate_pairs: set[tuple[int, int]] = set()
    for get_keys in _BLOCKING_KEY_FUNCTIONS:
        # Most keys are unique, so a block is allocated only at the second occurrence.
        first_index_by_key: dict[Hashable, int] = {}
        blocks_by_key: dict[Hashable, list[int]] = {}
        for index, patient in patients_by_index.items():
            for key in get_keys(patient):
                if first_index_by_key.setdefault(key, index) != index:
                    blocks_by_key.setdefault(key, [first_index_by_key[key]]).append(index)
        for block in blocks_by_key.values():
            if len(block) <= _MAX_BLOCK_SIZE:
                candidate_pairs.update(combinations(block, 2))
    for left_index, right_index in sorted(candidate_pairs):
        if reason := explain_match(patients_by_index[left_index], patients_by_index[right_index]):
            yield left_index, right_index, reason


def explain_match(left: MatchAttributes, right: MatchAttributes) -> str | None:
    """Return the reason for a match, or None.

    One discrepancy is allowed, or two if an address or phone number matches.
    """
    has_same_contact = not set(left.contacts).isdisjoint(right.contacts)
    discrepancies = []
    if (left.first_name, left.last_name) != (right.first_name, right.last_name):
        discrepancies.append(_describe_name_difference(left, right))
    if not left.birth_date or left.birth_date != right.birth_date:
        if not has_same_contact:
            return None
        discrepancies.append(_describe_birth_date_difference(left.birth_date, right.birth_date))
    if left.has_id and right.has_id:
        discrepancies.append("two patient ids")
    if None in discrepancies or len(discrepancies) > 1 + has_same_contact:
        return None
    matches_by_field = {
        "name": (left.first_name, left.last_name) == (right.first_name, right.last_name),
        "birth date": left.birth_date and left.birth_date == right.birth_date,
        "address or phone": has_same_contact,
    }
    match_text = "Same " + ", same ".join(
        field for field, is_match in matches_by_field.items() if is_match
    )
    return "; ".join([match_text, *filter(None, discrepancies)])


def _extract_contacts(record: Record) -> tuple[str, ...]:
    """Exclude placeholders such as "Homeless" and 000-000-0000, which unrelated patients share."""
    address = strip_punctuation(record.address)
    phone = re.sub(r"\D", "", record.phone or "")[-10:]
    validity_by_contact = {
        address: re.search(r"[1-9]", address),
        phone: len(phone) >= 7 and len(set(phone)) > 1,
    }
    return tuple(contact for contact, is_valid in validity_by_contact.items() if is_valid)


def _describe_name_difference(left: MatchAttributes, right: MatchAttributes) -> str | None:
    swapped_distance = OSA.distance(left.first_name, right.last_name)
    swapped_distance += OSA.distance(left.last_name, right.first_name)
    if swapped_distance <= 1:
        return "first and last names swapped"
    if left.first_name == right.first_name:
        if _is_typo(left.last_name, right.last_name):
            return "a typo in the last name"
        return (
            "part of the last name"
            if _is_prefix_or_suffix(left.last_name, right.last_name)
            else None
        )
    # Twins differ only in their first names, which are often similar (Mario and Maria).
    has_gender_mismatch = left.gender and right.gender and left.gender != right.gender
    if has_gender_mismatch or OSA.distance(left.last_name, right.last_name) > 1:
        return None
    nicknames = _load_nicknames()
    variants = nicknames.nicknames_of(left.first_name) | nicknames.canonicals_of(left.first_name)
    if right.first_name in variants:
        return "a nickname"
    first_names = left.first_name, right.first_name
    if _is_typo(*first_names) and not _are_distinct_given_names(*first_names):
        return (
            "a typo in the first name"
            if left.last_name == right.last_name
            else "a typo in each name"
        )
    return None


def _is_typo(left: str, right: str) -> bool:
    return OSA.distance(left, right) <= 1 + (min(len(left), len(right)) >= _MIN_LONG_NAME_LENGTH)


def _is_prefix_or_suffix(left: str, right: str) -> bool:
    """Return whether one name is a prefix or suffix of the other (Garcia, Garcia Lopez)."""
    shorter_name, longer_name = sorted((left, right), key=len)
    return len(shorter_name) >= _MIN_NAME_PART_LENGTH and (
        longer_name.startswith(shorter_name) or longer_name.endswith(shorter_name)
    )


def _are_distinct_given_names(left: str, right: str) -> bool:
    """Return True for Larry and Harry, but False for spelling variants such as Brian and Bryan."""
    nicknames = _load_nicknames()
    return (left[0] != right[0] or OSA.distance(left, right) > 1) and all(
        nicknames.nicknames_of(name) or nicknames.canonicals_of(name) for name in (left, right)
    )


def _describe_birth_date_difference(left: str | None, right: str | None) -> str | None:
    if not (left and right):
        return "no birth date to compare"
    year, month, day = left.split("-")
    is_typo = OSA.distance(left, right) == 1 or right == f"{year}-{day}-{month}"
    return "a slip in the birth date" if is_typo else None
