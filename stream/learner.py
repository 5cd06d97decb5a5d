"""Updates the online model with the label of each call, exactly once, when the label is due."""

import time
from collections.abc import Mapping

import numpy as np
from kafka.errors import KafkaError

from emsrisk_core.domain.models.online_learning import (
    get_label_cutoff,
    update_online_model,
)
from emsrisk_core.domain.referrals.cases import get_censoring_timestamps
from emsrisk_core.resilience import retry_indefinitely
from emsrisk_core.storage.database import Database, Transaction
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from emsrisk_core.storage.redis.metadata import SystemState
from schemas import metrics
from stream.kafka.broker_client import BrokerClient

_LABEL_BATCH_SIZE = 200
# Learning pauses above this consumer lag, so that it does not delay alerts.
_MAX_LAG_EVENTS = 1_000
_BUSY_INTERVAL_SECONDS = 0.01
_IDLE_INTERVAL_SECONDS = 1


class OnlineLearner:
    """Safe to run concurrently: the weights and the cursor commit in one transaction."""

    def __init__(self, db: Database, broker: BrokerClient | None) -> None:
        self._db = db
        self._broker = broker

    @retry_indefinitely(
        (*OUTAGE_ERRORS, KafkaError), "online learning failed; retrying", _IDLE_INTERVAL_SECONDS
    )
    def run_learning_loop(self) -> None:
        while True:
            has_learned = self.learn_next_batch()
            time.sleep(_BUSY_INTERVAL_SECONDS if has_learned else _IDLE_INTERVAL_SECONDS)

    def learn_next_batch(self) -> bool:
        """Learn one batch of due labels. Return False if none was processed."""
        state = self._db.metadata.load_state()
        if state.model is None:
            return False
        lag_by_partition = self._broker.get_lag_by_partition(self._db) if self._broker else {}
        if sum(lag_by_partition.values()) > _MAX_LAG_EVENTS:
            return False
        cutoff = get_label_cutoff(self._get_watermark(state, lag_by_partition))
        return self._db.run_transaction(
            lambda transaction: self._learn_due_labels(transaction, state, cutoff)
        )

    def _get_watermark(self, state: SystemState, lag_by_partition: Mapping[int, int]) -> int:
        """Return the dispatch timestamp up to which every partition has been processed."""
        if self._broker and lag_by_partition:
            dispatched_at_by_partition = self._db.offsets.get_dispatch_times(
                self._broker.get_topic_id()
            )
            return min(
                dispatched_at_by_partition.get(partition, 0) for partition in lag_by_partition
            )
        return state.newest_dispatch_at

    def _learn_due_labels(self, transaction: Transaction, state: SystemState, cutoff: int) -> bool:
        online_state = transaction.models.load_online_state()
        due_calls = self._db.pending_labels.list_due_calls(cutoff, _LABEL_BATCH_SIZE)
        if not (due_calls and online_state and state.model):
            return False
        patients = [patient for patient, _ in due_calls]
        histories = transaction.histories.read_histories(patients)
        censored_at = get_censoring_timestamps(transaction.cases.read_cases(patients), patients)
        patient_indexes = np.arange(len(due_calls))
        timestamps = np.array([timestamp for _, timestamp in due_calls])
        # A later revision may have removed the visit since its label was queued.
        end_indexes = histories.find_end_indexes(patient_indexes, timestamps)
        has_visit = end_indexes > histories.find_end_indexes(patient_indexes, timestamps - 1)
        is_learnable = has_visit & (timestamps > online_state.cursor)
        updated_state = update_online_model(
            online_state,
            state.model,
            histories,
            patient_indexes[is_learnable],
            timestamps[is_learnable],
            state.build_context(),
            censored_at,
        )
        transaction.models.save_online_state(updated_state)
        transaction.pending_labels.delete_calls(due_calls[-1][1])
        transaction.counters.increment_counter(
            metrics.LABELS_LEARNED_TOTAL, amount=updated_state.learned - online_state.learned
        )
        return True
