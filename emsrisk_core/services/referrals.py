"""Scores patients and applies the referral policy, in the transaction that holds their data."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.primitives import IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.referrals.policy import ReferralPolicy, assess_with_cases
from emsrisk_core.services.indexing import IndexUpdate
from emsrisk_core.services.outcome_alerts import raise_outcome_alerts
from emsrisk_core.storage.database import Database, Transaction
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.alerts import Alert, Referral

_PATIENT_INDEX_BITS = 31


class ReferralService:
    """Only a live update can raise a referral. Any rescoring can withdraw one."""

    def __init__(self, transaction: Transaction, state: SystemState) -> None:
        self._transaction, self._state = transaction, state

    def process_update(self, update: IndexUpdate, *, is_live: bool) -> list[Alert]:
        alerts = self._process_calls(update, is_live) + self._process_encounters(update)
        if is_live and self._state.outcome_models:
            alerts += raise_outcome_alerts(self._transaction, self._state, update)
        return alerts

    def rescore_patients(self, patients: Sequence[str]) -> list[Alert]:
        """Score `patients` at `SystemState.as_of`, without a new call."""
        if not patients:
            return []
        histories = self._transaction.histories.read_histories(patients)
        as_of = histories.compute_as_of_timestamps(self._state.as_of)
        scorer, patient_indexes = self._state.build_scorer(), np.arange(len(patients))
        policy = self._score_rows(scorer, patients, histories, patient_indexes, as_of)
        return self._apply_policy(policy, set(patients), may_refer=False)

    def _process_calls(self, update: IndexUpdate, is_live: bool) -> list[Alert]:
        transaction, new_calls = self._transaction, update.list_new_calls()
        transaction.pending_labels.add_calls(new_calls)
        patient_indexes, as_of = _select_scoring_rows(update, self._state.now)
        if not len(patient_indexes):
            return []
        scorer = self._state.build_scorer(update.visit_deltas_by_day)
        histories = update.histories.attach_charts(transaction.charts.read_charts(update.patients))
        policy = self._score_rows(scorer, update.patients, histories, patient_indexes, as_of)
        alerts = []
        if is_live:
            transaction.issued_scores.append_scores(policy.patients, as_of, policy.assessment)
            for alert in policy.build_client_call_alerts(new_calls):
                transaction.alerts.publish_alert(alert)
                alerts.append(alert)
        return alerts + self._apply_policy(policy, update.corrected_patients, may_refer=is_live)

    def _process_encounters(self, update: IndexUpdate) -> list[Alert]:
        """A chart can change a caller's score, or record their death."""
        if not update.chart_timestamps:
            return []
        patients = list(update.chart_timestamps.keys() - set(update.patients))
        return self.rescore_patients(self._transaction.histories.filter_with_calls(patients))

    def _score_rows(
        self,
        scorer: RiskScorer,
        patients: Sequence[str],
        histories: Histories,
        patient_indexes: IntArray,
        as_of: IntArray,
    ) -> ReferralPolicy:
        """Score each (patient index, as-of time) row, and update the rankings."""
        row_patients = [patients[index] for index in patient_indexes.tolist()]
        cases_by_patient = self._transaction.cases.read_cases(patients)
        cases_by_row = {
            row: cases_by_patient[patient]
            for row, patient in enumerate(row_patients)
            if patient in cases_by_patient
        }
        assessment = assess_with_cases(scorer, histories, patient_indexes, as_of, cases_by_row)
        self._transaction.rankings.update_scores(row_patients, assessment)
        thresholds = self._state.get_thresholds(scorer.context)
        return ReferralPolicy(scorer, thresholds, row_patients, as_of, assessment, cases_by_row)

    def _apply_policy(
        self, policy: ReferralPolicy, recheck_patients: Collection[str], may_refer: bool
    ) -> list[Alert]:
        transaction, rows = self._transaction, policy.get_candidate_rows(recheck_patients)
        referrals_by_patient = transaction.referrals.read_referrals(
            [policy.patients[row] for row in rows]
        )
        alerts = []
        for patient, referral, alert in policy.decide_referrals(
            rows, referrals_by_patient, may_refer
        ):
            transaction.referrals.write_referral(patient, referral)
            if alert:
                transaction.alerts.publish_alert(alert)
                alerts.append(alert)
        return alerts


def _select_scoring_rows(update: IndexUpdate, now: int) -> tuple[IntArray, IntArray]:
    """Return distinct (patient index, as-of time) rows in time order.

    A visit later than `now` is scored at its own timestamp, so that a replay raises the same
    alerts at any batch size.
    """
    histories, visit_rows = update.histories, update.updated_rows
    corrected_indexes = np.flatnonzero(
        [patient in update.corrected_patients for patient in update.patients]
    )
    indexes = np.concatenate((histories.patient_indexes[visit_rows], corrected_indexes))
    as_of = np.full(len(indexes), max(now, int(histories.timestamps.max(initial=0))))
    as_of[: len(visit_rows)] = histories.timestamps[visit_rows].clip(now)
    sort_keys = np.unique(as_of << _PATIENT_INDEX_BITS | indexes)
    return sort_keys & (1 << _PATIENT_INDEX_BITS) - 1, sort_keys >> _PATIENT_INDEX_BITS


def reload_alerts(db: Database, published_alerts: Iterable[Alert]) -> int:
    """Restore the alerts that Kafka has and Redis lacks, so that a replay does not repeat them.

    Several workers may call this concurrently. Return the number of alerts restored.
    """
    erased_pseudonyms = db.journal.get_erased_pseudonyms()
    alerts = list(
        {
            published_alert.alert_id: published_alert
            for published_alert in published_alerts
            if published_alert.patient not in erased_pseudonyms
        }.values()
    )

    def restore_alerts(transaction: Transaction) -> int:
        # Read before the log, so that the commit fails if a worker raises one of these meanwhile.
        transaction.referrals.read_referrals([alert.patient for alert in alerts])
        missing_alerts = transaction.alerts.restore_missing(alerts)
        for alert in missing_alerts:
            _replay_alert(transaction, alert)
        return len(missing_alerts)

    return db.run_transaction(restore_alerts) if alerts else 0


def _replay_alert(transaction: Transaction, alert: Alert) -> None:
    """Apply the state change that originally raised `alert`."""
    last_referral = transaction.referrals.find_referral(alert.patient)
    if alert.kind == "referral":
        number = last_referral.number + 1 if last_referral else 1
        referral = Referral(number=number, open=True, calls=0, alert=alert)
        transaction.referrals.write_referral(alert.patient, referral)
    elif alert.kind == "withdrawn" and last_referral:
        changes = {"open": False, "closed_at": int(alert.raised_at.timestamp())}
        transaction.referrals.write_referral(
            alert.patient, last_referral.model_copy(update=changes)
        )
    elif alert.kind == "outcome":
        transaction.alerts.record_outcome_alert(alert)
