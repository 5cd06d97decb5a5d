from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.referrals.funnel import (
    EXIT_PREDICATES_BY_LABEL,
    FunnelEvent,
    build_funnel_entries,
    count_funnel_entries,
    is_small_count,
)
from schemas.alerts import Lane
from schemas.cases import CaseStatus

ALERT_EVENT = FunnelEvent(0, lane=Lane.RISING)


def make_funnel_entries(*statuses):
    return build_funnel_entries(
        [ALERT_EVENT, *(FunnelEvent(1, CaseStatus(status)) for status in statuses)], True
    )


def test_referral_after_discharge_starts_new_entry():
    events = [
        ALERT_EVENT,
        FunnelEvent(9, lane=Lane.ESTABLISHED),
        FunnelEvent(1, CaseStatus.ENROLLED),
    ]
    first_entry, second_entry = build_funnel_entries(
        [*events, FunnelEvent(5, CaseStatus.DISCHARGED)], True
    )
    assert (first_entry.source, first_entry.status, first_entry.is_pending) == (
        "rising",
        "discharged",
        False,
    )
    assert (second_entry.source, second_entry.is_pending) == ("established", True)


def test_roster_and_late_enrolments_are_not_attributed_to_alert():
    for event, source in (
        (FunnelEvent(5, CaseStatus.ENROLLED, is_from_roster=True), "roster"),
        (FunnelEvent(365 * SECONDS_PER_DAY, CaseStatus.ENROLLED), "list"),
    ):
        entries = build_funnel_entries([ALERT_EVENT, event], False)
        actual = [(entry.source, entry.is_enrolled) for entry in entries]
        assert actual == [("rising", False), (source, True)]


def test_small_difference_between_stages_is_suppressed():
    entries = (
        make_funnel_entries() * 20
        + make_funnel_entries("in_review") * 3
        + make_funnel_entries("enrolled") * 30
    )
    counts = count_funnel_entries(entries, suppress_small_cells=True)
    assert list(counts.values())[:6] == [53, 33, None, None, 0, 0]


@given(st.lists(st.tuples(st.lists(st.sampled_from(CaseStatus), max_size=2), st.integers(1, 25))))
def test_counts_partition_entries_and_reveal_no_small_cell(scenarios):
    entries = [
        entry
        for statuses, repeat_count in scenarios
        for entry in make_funnel_entries(*statuses) * repeat_count
    ]
    exact_counts = count_funnel_entries(entries, suppress_small_cells=False)
    published_counts = count_funnel_entries(entries, suppress_small_cells=True)
    exit_count = sum(exact_counts[label] for label in EXIT_PREDICATES_BY_LABEL)
    assert exact_counts["Enrolled"] + exit_count == len(entries)
    visible_counts = {
        label: count for label, count in published_counts.items() if count is not None
    }
    assert visible_counts.items() <= exact_counts.items()
    stage_counts = [
        count
        for label, count in visible_counts.items()
        if label not in {*EXIT_PREDICATES_BY_LABEL, "Discharged"}
    ]
    remainder = len(entries) - sum(
        visible_counts.get(label, 0) for label in ["Enrolled", *EXIT_PREDICATES_BY_LABEL]
    )
    derivable_counts = [
        *visible_counts.values(),
        *(
            earlier_count - later_count
            for earlier_count, later_count in combinations(stage_counts, 2)
        ),
    ]
    assert not any(
        0 < count <= 10 for count in derivable_counts + [remainder] * bool(visible_counts)
    )


def test_small_counts_are_one_to_ten():
    assert list(filter(is_small_count, range(20))) == list(range(1, 11))
