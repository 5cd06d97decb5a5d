"""Matches each client to the controls with the most similar call history at enrolment."""

from dataclasses import dataclass

import numpy as np

from emsrisk_core.domain.features.definitions import THREE_YEAR_WINDOW_DAYS, ScoringContext
from emsrisk_core.domain.features.labels import count_follow_up_calls
from emsrisk_core.domain.primitives import (
    MAX_TIMESTAMP,
    SECONDS_PER_DAY,
    BoolArray,
    FloatArray,
    IntArray,
)
from emsrisk_core.domain.records.history import Histories

FOLLOW_UP_DAYS = 180  # length of the periods compared before and after enrolment
MIN_COVERAGE_FRACTION = 0.9
LOOKBACK_WINDOW_DAYS = (7, 30, 90, FOLLOW_UP_DAYS, 365, THREE_YEAR_WINDOW_DAYS)
MAX_MATCHES_PER_CLIENT = 5
# Maximum ratio of a control's and a client's call counts, in each window of 90 days or more.
CALIPER_RATIO = 2
FIRST_CALIPER_WINDOW_INDEX = LOOKBACK_WINDOW_DAYS.index(90)


@dataclass(frozen=True)
class MatchedSample:
    """One row per client, followed by one per matched control, as of the client's enrolment."""

    patients: IntArray
    clients: IntArray  # the client of the row's matched set
    index_times: IntArray
    weights: FloatArray  # 1 for a client; the weights of a client's controls sum to 1
    prior_call_counts: IntArray  # one column for each of LOOKBACK_WINDOW_DAYS
    unmatched_count: int  # clients without a matched control

    @property
    def is_client(self) -> BoolArray:
        mask: BoolArray = self.patients == self.clients
        return mask


def select_clients_with_follow_up(
    enrolled_at: IntArray, as_of: int, context: ScoringContext
) -> IntArray:
    """Return the clients with feed coverage for FOLLOW_UP_DAYS before and after enrolment."""
    span_seconds = FOLLOW_UP_DAYS * SECONDS_PER_DAY
    clients = np.flatnonzero((enrolled_at != MAX_TIMESTAMP) & (enrolled_at + span_seconds <= as_of))
    index_times = enrolled_at[clients]
    count_days = context.coverage.count_observed_days
    covered_days = np.minimum(
        count_days(index_times - span_seconds, index_times),
        count_days(index_times, index_times + span_seconds),
    )
    return clients[covered_days >= MIN_COVERAGE_FRACTION * FOLLOW_UP_DAYS]


def match_controls(
    histories: Histories, clients: IntArray, enrolled_at: IntArray, context: ScoringContext
) -> MatchedSample:
    """Match each of `clients` to patients who were alive and not enrolled at its enrolment.

    A later enrolment does not affect whether a patient is selected as a control.
    """
    all_patients = np.arange(len(histories))
    zeros = np.zeros(len(histories), np.int64)
    _, days_alive = count_follow_up_calls(
        histories, all_patients, zeros, zeros + MAX_TIMESTAMP, context
    )
    total_counts = np.diff(histories.row_offsets)
    rows = []
    unmatched_count = 0
    for client in clients:
        index_times = enrolled_at[[client]]
        is_alive = days_alive > context.coverage.count_observed_days(zeros[:1], index_times)
        client_counts = _count_prior_calls(histories, np.array([client]), index_times)[0]
        # Skip patients whose total call count is already below the caliper.
        has_enough_calls = CALIPER_RATIO * (total_counts + 1) >= client_counts[-1] + 1
        candidates = np.flatnonzero(is_alive & (enrolled_at > index_times) & has_enough_calls)
        candidate_counts = _count_prior_calls(histories, candidates, index_times)
        controls = candidates[_find_nearest_neighbors(client_counts, candidate_counts)]
        if is_alive[client] and len(controls):
            rows += [
                (client, client, 1),
                *((control, client, len(controls)) for control in controls),
            ]
        else:
            unmatched_count += 1
    patients, row_clients, arm_sizes = np.array(rows, np.int64).reshape(-1, 3).T
    index_times = enrolled_at[row_clients]
    prior_counts = _count_prior_calls(histories, patients, index_times)
    return MatchedSample(
        patients, row_clients, index_times, 1 / arm_sizes, prior_counts, unmatched_count
    )


def _count_prior_calls(histories: Histories, patients: IntArray, index_times: IntArray) -> IntArray:
    window_seconds = np.array((0, *LOOKBACK_WINDOW_DAYS)) * SECONDS_PER_DAY
    boundary_indexes = histories.find_end_indexes(
        patients[:, None], index_times[:, None] - window_seconds
    )
    return boundary_indexes[:, :1] - boundary_indexes[:, 1:]


def _find_nearest_neighbors(client_counts: IntArray, candidate_counts: IntArray) -> IntArray:
    log_ratios = np.log((candidate_counts + 1) / (client_counts + 1))
    is_within_caliper = np.abs(log_ratios[:, FIRST_CALIPER_WINDOW_INDEX:]) <= np.log(CALIPER_RATIO)
    eligible_rows = np.flatnonzero(is_within_caliper.all(axis=1))
    distances = (log_ratios[eligible_rows] ** 2).sum(axis=1)
    nearest_indexes: IntArray = eligible_rows[
        np.argsort(distances, kind="stable")[:MAX_MATCHES_PER_CLIENT]
    ]
    return nearest_indexes
