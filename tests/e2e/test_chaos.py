"""A minimal chaos campaign, and a mutation test of its invariants."""

from dataclasses import replace

from emsrisk_core.domain.records.visit import VISIT_DTYPE
from tests.chaos.campaign import ChaosCampaign
from tests.chaos.faults import FAULT_TYPES
from tests.chaos.invariants import MAX_RECOVERY_SECONDS, SLOW_RECOVERY_VIOLATION, count_violations


def test_invariants_hold_under_every_fault_type(tmp_path):
    campaign = ChaosCampaign(tmp_path, seed=0, fault_count=len(FAULT_TYPES), event_count=20_000)
    result = campaign.run_campaign()

    assert sorted(campaign.injected_fault_counts.elements()) == sorted(FAULT_TYPES)
    # Recovery time depends on machine load, so only `make chaos` checks it.
    assert get_violated_invariants(result) - {SLOW_RECOVERY_VIOLATION} == set()
    for invariant, mutation in build_result_mutations(result).items():
        assert invariant in get_violated_invariants(replace(result, **mutation))


def get_violated_invariants(result):
    return {invariant for invariant, count in count_violations(result).items() if count}


def build_result_mutations(result):
    """Map each invariant to field overrides that make `result` violate it."""
    patient, visits = next(iter(result.histories.items()))
    missing_visit = {"histories": result.histories | {patient: visits[VISIT_DTYPE.itemsize :]}}
    duplicate_visit = {
        "histories": result.histories | {patient: visits + visits[: VISIT_DTYPE.itemsize]}
    }
    corrupt_visit = {
        "histories": result.histories | {patient: visits[:-1] + bytes([visits[-1] ^ 1])}
    }
    alerts_without_case = [
        alert for alert in result.published_alerts if alert["patient"] not in result.cases
    ]
    referral = next(alert for alert in alerts_without_case if alert["kind"] == "referral")
    duplicate_referrals = [referral, referral | {"alert_id": "unknown-alert-id"}]
    return {
        "visits lost": missing_visit,
        "visits duplicated": duplicate_visit,
        "visit count difference from the workload": duplicate_visit,
        "histories that differ from the baseline": corrupt_visit,
        "events not applied exactly once": {"applied_event_count": result.applied_event_count + 1},
        "patients referred twice": {"published_alerts": duplicate_referrals},
        "alerts not published": {
            "stored_alert_ids": result.stored_alert_ids | {"unknown-alert-id"}
        },
        "published alerts missing from Redis": {
            "stored_alert_ids": result.stored_alert_ids - {referral["alert_id"]}
        },
        "case decisions lost": {
            "cases": result.cases | {result.acknowledged_decisions[0].patient: None}
        },
        "poison messages not dead-lettered exactly once": {
            "dead_letter_count": result.dead_letter_count - 1
        },
        "poison messages without a rejection notice": {
            "published_rejection_count": result.published_rejection_count - 1
        },
        "embedded visits lost": {"embedded_visit_count": result.embedded_visit_count - 1},
        SLOW_RECOVERY_VIOLATION: {"recovery_seconds": [MAX_RECOVERY_SECONDS + 1]},
    }
