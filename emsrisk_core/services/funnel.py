"""Builds the referral funnel from the alert log and the journal."""

from collections import defaultdict

from emsrisk_core.domain.referrals.funnel import FunnelEntry, FunnelEvent, build_funnel_entries
from emsrisk_core.services.casework import select_active_changes
from emsrisk_core.services.patient_lists import DEATH_LIST_ACTOR_SUFFIX, ROSTER_ACTOR_SUFFIX
from emsrisk_core.storage.database import Database


def load_funnel_entries(db: Database) -> list[FunnelEntry]:
    """Only patients with calls are included: a roster row may create two cases if unmatched."""
    events = [
        (alert.patient, FunnelEvent(int(alert.raised_at.timestamp()), lane=alert.lane))
        for alert in db.alerts.create_reader().read_alerts()
        if alert.kind == "referral"
    ]
    events += _load_status_changes(db, {pseudonym for pseudonym, _ in events})
    patients = db.aliases.resolve_pseudonyms([pseudonym for pseudonym, _ in events])
    events_by_patient: defaultdict[str, list[FunnelEvent]] = defaultdict(list)
    for patient, (_, event) in zip(patients, events, strict=True):
        events_by_patient[patient].append(event)
    referred_patients = set(db.referrals.list_referred_patients())
    return [
        *build_funnel_entries(events_by_patient[patient], patient in referred_patients)
        for patient in db.histories.filter_with_calls(list(events_by_patient))
    ]


def _load_status_changes(db: Database, alerted_patients: set[str]) -> list[tuple[str, FunnelEvent]]:
    # Patients known only from a list of deaths can be most of the journal, so they are not read.
    patients_with_cases = db.journal.list_patients_with_case_changes(DEATH_LIST_ACTOR_SUFFIX)
    entries = db.journal.list_patient_entries(*alerted_patients, *patients_with_cases)
    return [
        (
            change.patient,
            FunnelEvent(
                change.case.since,
                change.case.status,
                is_from_roster=entry.actor.endswith(ROSTER_ACTOR_SUFFIX),
            ),
        )
        for entry, change in select_active_changes(entries)
        if change.case.status != change.before.status
    ]
