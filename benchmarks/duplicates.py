"""Precision and recall of the duplicate search, on synthetic identities with typos.

Run with `python -m benchmarks.duplicates`.
"""

import random
import time
from collections.abc import Iterator
from string import ascii_lowercase
from typing import Any, NamedTuple

import polars as pl

from batch.simulator.county import simulate_county
from emsrisk_core.domain.records.duplicates import extract_match_attributes, find_duplicate_pairs
from emsrisk_core.domain.records.identity import extract_identity
from emsrisk_core.domain.records.record import LIVE_ORIGIN, Record

TYPO_RATE = 0.1
MIN_PRECISION_AND_RECALL = 0.95
_NAME_FIELDS = ("first_name", "last_name")


class DuplicateDetectionMetrics(NamedTuple):
    identity_count: int
    split_identity_count: int  # identity count minus patient count
    recall: float  # share of split identities that the correct proposals merge
    proposal_count: int
    precision: float
    search_seconds: float


def add_typo(rng: random.Random, name: str) -> str:
    """Apply one random insertion, deletion, substitution or transposition to `name`."""
    index = rng.randrange(len(name))
    letter = rng.choice(ascii_lowercase)
    prefix, character, suffix = name[:index], name[index], name[index + 1 :]
    edited_suffixes = [
        letter + character + suffix,
        suffix,
        letter + suffix,
        suffix[:1] + character + suffix[1:],
    ]
    typo = prefix + rng.choice(edited_suffixes)
    return typo if typo.casefold() != name.casefold() else add_typo(rng, name)


def generate_records_with_typos(
    calls: pl.DataFrame, is_typo_per_patient: bool, include_contact_fields: bool, seed: int = 0
) -> Iterator[tuple[str, Record]]:
    """Yield each call's true patient ID, and its record without that ID.

    TYPO_RATE of the records get an independent typo. With `is_typo_per_patient`, TYPO_RATE of the
    patients get one fixed typo, which appears in half of their calls.
    """
    rng = random.Random(seed)

    def sample_typo(row: dict[str, Any]) -> dict[str, Any]:
        field = rng.choice(_NAME_FIELDS)
        return {field: add_typo(rng, row[field])} if rng.random() < TYPO_RATE else {}

    typo_by_patient: dict[str, dict[str, Any]] = {}
    columns = [*_NAME_FIELDS, "gender", *(["address", "phone"] if include_contact_fields else [])]
    rows = calls.select(*columns, pl.col("birth_date").cast(pl.String)).iter_rows(named=True)
    for patient, row in zip(calls["patient_id"], rows, strict=True):
        typo = sample_typo(row)
        if is_typo_per_patient:
            patient_typo = typo_by_patient.setdefault(patient, typo)
            typo = patient_typo if rng.random() < 0.5 else {}
        yield patient, Record(LIVE_ORIGIN, 0, 0, **row | typo)


def measure_duplicate_detection(
    calls: pl.DataFrame, is_typo_per_patient: bool, include_contact_fields: bool
) -> DuplicateDetectionMetrics:
    records = generate_records_with_typos(calls, is_typo_per_patient, include_contact_fields)
    latest_by_identity = {
        extract_identity(record): (patient, record) for patient, record in records
    }
    true_patients = [patient for patient, _ in latest_by_identity.values()]
    started_at = time.perf_counter()
    proposed_pairs = list(
        find_duplicate_pairs(
            [extract_match_attributes(record) for _, record in latest_by_identity.values()]
        )
    )
    search_seconds = time.perf_counter() - started_at
    correct_pairs = [
        (left, right)
        for left, right, _ in proposed_pairs
        if true_patients[left] == true_patients[right]
    ]
    split_count = len(true_patients) - len(set(true_patients))
    recall = _count_merged_identities(correct_pairs) / split_count
    return DuplicateDetectionMetrics(
        len(true_patients),
        split_count,
        recall,
        len(proposed_pairs),
        len(correct_pairs) / len(proposed_pairs),
        search_seconds,
    )


def _count_merged_identities(identity_pairs: list[tuple[int, int]]) -> int:
    """Return the number of identities that merging `identity_pairs` removes."""
    parent_by_identity: dict[int, int] = {}

    def find_root(identity: int) -> int:
        return (
            find_root(parent_by_identity[identity]) if identity in parent_by_identity else identity
        )

    for left, right in identity_pairs:
        if find_root(left) != find_root(right):
            parent_by_identity[find_root(right)] = find_root(left)
    return len(parent_by_identity)


def main() -> None:
    calls = simulate_county()
    print(f"Duplicate detection in a synthetic county of {len(calls):,} calls.")
    print(f"Required precision and recall: {MIN_PRECISION_AND_RECALL:.0%}.\n")
    print("| typos | contact fields | identities | split | recall | proposals | precision | time |")
    print("|---" * 8 + "|")
    for is_typo_per_patient in (False, True):
        for include_contact_fields in (True, False):
            metrics = measure_duplicate_detection(
                calls, is_typo_per_patient, include_contact_fields
            )
            print(
                f"| per {'patient' if is_typo_per_patient else 'record'} "
                f"| {'yes' if include_contact_fields else 'no'} "
                f"| {metrics.identity_count:,} | {metrics.split_identity_count:,} "
                f"| {metrics.recall:.1%} | {metrics.proposal_count:,} "
                f"| {metrics.precision:.1%} | {metrics.search_seconds:.1f} s |"
            )


if __name__ == "__main__":
    main()
