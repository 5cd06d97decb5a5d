"""Case status transitions, censoring timestamps and case merging."""

import pytest

from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY
from emsrisk_core.domain.referrals.cases import (
    get_censoring_timestamp,
    get_censoring_timestamps,
    merge_cases,
    transition_case,
)
from schemas.cases import Case, CaseStatus
from schemas.settings.county import TeamSettings

TEAM_SETTINGS = TeamSettings(cooldown_days=45)
CURRENT_TIMESTAMP = 1_000
# Hold length in days, and whether the follow-up date is retained, after a transition to a status.
EXPECTED_BY_STATUS = {
    "new": (0, False),
    "crew_referral": (0, True),
    "in_review": (0, True),
    "outreach_attempted": (0, True),
    "enrolled": (0, True),
    "connected": (0, True),
    "discharged": (0, False),
    "snoozed": (30, False),
    "declined": (45, False),
    "unreachable": (45, False),
    "moved": (45, False),
    "in_facility": (45, False),
    "wrong_person": (45, False),
    "died": (0, False),
    "opted_out": (0, False),
}


def apply_transitions(transitions):
    case = Case()
    for status, timestamp in transitions:
        case = transition_case(case, CaseStatus(status), timestamp, TEAM_SETTINGS)
    return case


@pytest.mark.parametrize("status", CaseStatus)
def test_transition_sets_hold_and_follow_up(status):
    hold_days, retains_follow_up = EXPECTED_BY_STATUS[status]
    previous_case = Case(hold_until=2_000, follow_up_at=3_000, assignee="ann", revision=7)
    case = transition_case(previous_case, status, CURRENT_TIMESTAMP, TEAM_SETTINGS)
    assert (case.status, case.since) == (status, CURRENT_TIMESTAMP)
    assert case.hold_until == (CURRENT_TIMESTAMP + hold_days * SECONDS_PER_DAY if hold_days else 0)
    assert case.follow_up_at == (3_000 if retains_follow_up else None)
    assert (case.assignee, case.revision) == ("ann", 7)


@pytest.mark.parametrize(
    ("status", "expected"), [("snoozed", 5_000), ("declined", 5_000), ("in_review", 0)]
)
def test_explicit_hold_applies_only_to_dismissals(status, expected):
    assert (
        transition_case(
            Case(), CaseStatus(status), CURRENT_TIMESTAMP, TEAM_SETTINGS, 5_000
        ).hold_until
        == expected
    )


@pytest.mark.parametrize(
    ("transitions", "enrolled_at", "client_since", "discharged_at"),
    [
        ([("in_review", 10), ("declined", 20)], None, None, None),
        ([("enrolled", 10)], 10, 10, None),
        ([("connected", 10)], 10, 10, None),
        ([("enrolled", 10), ("connected", 20)], 10, 10, None),
        ([("enrolled", 10), ("discharged", 20)], 10, None, 20),
        ([("enrolled", 10), ("moved", 20)], 10, None, 20),
        ([("discharged", 20)], None, None, 20),
        ([("enrolled", 10), ("discharged", 20), ("snoozed", 30)], 10, None, 20),
        ([("enrolled", 10), ("discharged", 20), ("enrolled", 30)], 10, 30, 20),
        ([("enrolled", 10), ("discharged", 20), ("enrolled", 5)], 5, 5, 20),  # backdated
    ],
)
def test_transitions_set_enrolment_timestamps(
    transitions, enrolled_at, client_since, discharged_at
):
    case = apply_transitions(transitions)
    assert case.enrolled_at == enrolled_at
    assert case.client_since == client_since
    assert case.discharged_at == discharged_at


@pytest.mark.parametrize(
    ("transitions", "expected"),
    [
        ([], MAX_TIMESTAMP),
        ([("declined", 10)], MAX_TIMESTAMP),
        ([("moved", 10)], 10),
        ([("died", 10)], 10),
        ([("opted_out", 10)], 10),
        ([("enrolled", 10), ("discharged", 20)], 10),
        ([("enrolled", 10), ("died", 20)], 10),
    ],
)
def test_censoring_starts_at_enrolment_or_exit(transitions, expected):
    case = apply_transitions(transitions)
    assert get_censoring_timestamp(case) == expected
    assert get_censoring_timestamps({"b": case}, ["a", "b"]).tolist() == [MAX_TIMESTAMP, expected]


@pytest.mark.parametrize(
    ("earlier_status", "later_status", "expected"),
    [
        ("opted_out", "enrolled", "opted_out"),
        ("died", "in_review", "died"),
        ("enrolled", "declined", "enrolled"),
        ("in_review", "declined", "declined"),
        ("enrolled", "connected", "connected"),
    ],
)
def test_merge_prefers_terminal_then_client_then_latest(earlier_status, later_status, expected):
    earlier_case = apply_transitions([(earlier_status, 10)])
    later_case = apply_transitions([(later_status, 20)])
    assert merge_cases(earlier_case, later_case).status == expected
    assert merge_cases(later_case, earlier_case) == merge_cases(earlier_case, later_case)


def test_merge_retains_first_enrolment_and_increments_revision():
    former_client = Case(status=CaseStatus.DISCHARGED, since=20, enrolled_at=10, revision=5)
    client = Case(status=CaseStatus.ENROLLED, since=30, enrolled_at=30, revision=2)
    merged_case = merge_cases(former_client, client)
    assert (merged_case.status, merged_case.enrolled_at) == (CaseStatus.ENROLLED, 10)
    assert merged_case.revision == 6
