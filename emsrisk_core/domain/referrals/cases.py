"""Case status transitions, case merging and censoring times for training."""

from collections.abc import Mapping, Sequence

import numpy as np

from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY, IntArray
from schemas.cases import (
    CLIENT_STATUSES,
    DISMISSED_STATUSES,
    IN_PROGRESS_STATUSES,
    TERMINAL_STATUSES,
    Case,
    CaseStatus,
)
from schemas.settings.county import TeamSettings

SNOOZE_DAYS = 30


def transition_case(
    case: Case,
    status: CaseStatus,
    timestamp: int,
    team: TeamSettings,
    hold_until: int | None = None,
) -> Case:
    """Return `case` with `status`. `hold_until` overrides a dismissal's default hold."""
    changes: dict[str, object] = {"status": status, "since": timestamp, "hold_until": 0}
    if status in DISMISSED_STATUSES:
        days = SNOOZE_DAYS if status is CaseStatus.SNOOZED else team.cooldown_days
        changes["hold_until"] = hold_until or timestamp + days * SECONDS_PER_DAY
    if status in CLIENT_STATUSES:
        changes["enrolled_at"] = min(case.enrolled_at or timestamp, timestamp)
        changes["client_since"] = case.client_since or timestamp
    else:
        changes["client_since"] = None
        if status is CaseStatus.DISCHARGED or case.status in CLIENT_STATUSES:
            changes["discharged_at"] = timestamp
    if status not in IN_PROGRESS_STATUSES | CLIENT_STATUSES:
        changes["follow_up_at"] = None
    return case.model_copy(update=changes)


def get_censoring_timestamp(case: Case) -> int:
    has_ended = case.status in TERMINAL_STATUSES or case.status is CaseStatus.MOVED
    return min(case.enrolled_at or MAX_TIMESTAMP, case.since if has_ended else MAX_TIMESTAMP)


def get_censoring_timestamps(cases: Mapping[str, Case], patients: Sequence[str]) -> IntArray:
    """Return, per patient, the time after which calls no longer show the untreated outcome."""
    return np.array(
        [
            get_censoring_timestamp(cases[patient]) if patient in cases else MAX_TIMESTAMP
            for patient in patients
        ],
        np.int64,
    )


def merge_cases(first_case: Case, second_case: Case) -> Case:
    """Return the more restrictive case of two merged patients: terminal, client, then latest."""
    merged_case = max(
        first_case,
        second_case,
        key=lambda case: (
            case.status in TERMINAL_STATUSES,
            case.status in CLIENT_STATUSES,
            case.since,
        ),
    )
    enrolled_at = min(filter(None, (first_case.enrolled_at, second_case.enrolled_at)), default=None)
    revision = max(first_case.revision, second_case.revision) + 1
    return merged_case.model_copy(update={"enrolled_at": enrolled_at, "revision": revision})
