"""Measures the online model's gain under distribution shift, and enrolment bias in retraining.

Run with `python -m benchmarks.shift`. Uses synthetic data, and exits with 1 if a check fails.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from sklearn.metrics import log_loss

from batch.training.config import TrainingConfig
from batch.training.pipeline import train_model, warm_start_online_model
from benchmarks.shifted_county import SHIFT_DAY, SHIFT_TYPES, ShiftedCounty
from emsrisk_core.domain.features.labels import compute_super_user_labels, count_follow_up_calls
from emsrisk_core.domain.models.online_learning import (
    get_label_cutoff,
    update_online_model,
)
from emsrisk_core.domain.models.prediction import RiskModel
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.primitives import (
    MAX_TIMESTAMP,
    SECONDS_PER_DAY,
    BoolArray,
    FloatArray,
    IntArray,
)
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import VisitFlag

SEEDS = range(10)
STEP_DAYS = 30  # update interval of both models, so both train on the same data
STEP_COUNT = 5
SLOTS_PER_QUARTER = 22
TOP_PATIENT_COUNT = 22
LOG_LOSS_TOLERANCE = 0.01


def compute_log_losses(
    county: ShiftedCounty, histories: Histories, model: RiskModel
) -> list[float]:
    """Return [nightly model log loss, blended model log loss, has_drifted]."""
    context = county.context
    step_arrays = []
    has_drifted = False
    online_model = warm_start_online_model(
        model, histories, county.convert_day_to_timestamp(SHIFT_DAY), context
    )
    for step in range(STEP_COUNT):
        now = county.convert_day_to_timestamp(SHIFT_DAY + step * STEP_DAYS)
        if step:
            label_cutoff = get_label_cutoff(now)
            due_calls = _select_calls_between(histories, online_model.cursor, label_cutoff)
            online_model = update_online_model(online_model, model, histories, *due_calls, context)
            has_drifted |= online_model.drifting
            model = _train_county_model(county, histories, now)
        patients, timestamps = _select_calls_between(
            histories, now, now + STEP_DAYS * SECONDS_PER_DAY
        )
        assessment = RiskScorer(context, model, online_model).assess_patients(
            histories, patients, timestamps
        )
        labels = compute_super_user_labels(
            histories, patients, timestamps + 395 * SECONDS_PER_DAY, context
        )
        is_rising = assessment.is_eligible & ~assessment.is_established
        step_arrays.append(np.array([labels, assessment.batch_risk, assessment.risk])[:, is_rising])
    outcomes, nightly_risks, blended_risks = np.hstack(step_arrays)
    return [log_loss(outcomes, nightly_risks), log_loss(outcomes, blended_risks), has_drifted]


def compare_rankings_after_enrolment(
    county: ShiftedCounty, initial_model: RiskModel
) -> list[float]:
    """Return the top patients' mean later calls, before and after retraining under enrolment."""
    untreated_histories = treated_histories = county.histories_by_shift["none"]
    enrolled_at = np.full(len(untreated_histories), MAX_TIMESTAMP)
    model = initial_model
    for quarter in range(4):
        now = county.convert_day_to_timestamp(SHIFT_DAY + quarter * 91)
        ranking = _rank_eligible_patients(
            county, treated_histories, model, now, enrolled_at < MAX_TIMESTAMP
        )
        enrolled_patients = ranking[:SLOTS_PER_QUARTER]
        enrolled_at[enrolled_patients] = now
        treated_histories = _drop_half_of_later_calls(
            treated_histories, enrolled_patients, now, county.seed
        )
        model = _train_county_model(
            county, treated_histories, now + 91 * SECONDS_PER_DAY, enrolled_at
        )
    return [
        _compute_mean_later_calls(county, ranking_model, enrolled_at < MAX_TIMESTAMP)
        for ranking_model in (initial_model, model)
    ]


def _compute_mean_later_calls(
    county: ShiftedCounty, model: RiskModel, is_enrolled: BoolArray
) -> float:
    """Average over six monthly rankings, on histories without a treatment effect."""
    histories = county.histories_by_shift["none"]
    call_counts = []
    for month in range(6):
        now = county.convert_day_to_timestamp(SHIFT_DAY + 365 + 30 * month)
        top_patients = _rank_eligible_patients(county, histories, model, now, is_enrolled)[
            :TOP_PATIENT_COUNT
        ]
        start_timestamps = np.full(len(top_patients), now + 30 * SECONDS_PER_DAY)
        end_timestamps = start_timestamps + 365 * SECONDS_PER_DAY
        call_counts.append(
            count_follow_up_calls(
                histories, top_patients, start_timestamps, end_timestamps, county.context
            )[0]
        )
    return float(np.mean(call_counts))


def _rank_eligible_patients(
    county: ShiftedCounty, histories: Histories, model: RiskModel, now: int, is_enrolled: BoolArray
) -> IntArray:
    patients = np.unique(_select_calls_between(histories, now - 30 * SECONDS_PER_DAY, now)[0])
    timestamps = np.full(len(patients), now)
    assessment = RiskScorer(county.context, model, None).assess_patients(
        histories, patients, timestamps
    )
    is_candidate = assessment.is_eligible & ~assessment.is_established & ~is_enrolled[patients]
    ranking: IntArray = patients[is_candidate][np.argsort(-assessment.score[is_candidate])]
    return ranking


def _drop_half_of_later_calls(
    histories: Histories, patients: IntArray, start_timestamp: int, seed: int
) -> Histories:
    is_averted = np.isin(histories.patient_indexes, patients) & (
        histories.timestamps > start_timestamp
    )
    is_averted &= np.random.default_rng(seed).random(len(is_averted)) < 0.5
    is_averted &= histories.visits["flags"] & VisitFlag.DEATH.value == 0
    return Histories.from_visits(
        histories.visits[~is_averted], histories.patient_indexes[~is_averted], len(histories)
    )


def _select_calls_between(
    histories: Histories, start_timestamp: int, end_timestamp: int
) -> tuple[IntArray, IntArray]:
    mask = (histories.timestamps > start_timestamp) & (histories.timestamps <= end_timestamp)
    return histories.patient_indexes[mask], histories.timestamps[mask]


def _train_county_model(
    county: ShiftedCounty, histories: Histories, now: int, enrolled_at: IntArray | None = None
) -> RiskModel:
    model = train_model(histories, now, county.context, TrainingConfig(), enrolled_at)
    assert model, "train_model returned no model for two years of county data"
    return model


def run_seed_trials(seed: int) -> FloatArray:
    county = ShiftedCounty(seed)
    model = _train_county_model(
        county, county.histories_by_shift["none"], county.convert_day_to_timestamp(SHIFT_DAY)
    )
    losses = [
        compute_log_losses(county, county.histories_by_shift[shift], model) for shift in SHIFT_TYPES
    ]
    return np.append(losses, compare_rankings_after_enrolment(county, model))


def main() -> int:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # one core per process
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        means = np.mean(list(pool.map(run_seed_trials, SEEDS)), axis=0)
    print(f"Synthetic counties, means over {len(SEEDS)} seeds\n")
    print(f"{'shift':<8}{'nightly':>9}{'blend':>9}{'change':>9}{'drift':>7}  result")
    check_results = []
    for shift, (nightly_loss, blended_loss, drift_rate) in zip(
        SHIFT_TYPES, means[:-2].reshape(-1, 3), strict=True
    ):
        relative_change = blended_loss / nightly_loss - 1
        check_results.append(
            abs(relative_change) <= LOG_LOSS_TOLERANCE if shift == "none" else relative_change < 0
        )
        cells = f"{nightly_loss:9.4f}{blended_loss:9.4f}{relative_change:+9.2%}{drift_rate:7.0%}"
        print(f"{shift:<8}{cells}  {'pass' if check_results[-1] else 'FAIL'}")
    initial_calls, retrained_calls = means[-2:]
    check_results.append(retrained_calls >= initial_calls)
    print(
        f"\nLater calls of the top patients: {initial_calls:.2f} with the initial model, "
        f"{retrained_calls:.2f} after a year of enrolment and retraining  "
        f"{'pass' if check_results[-1] else 'FAIL'}"
    )
    return 0 if all(check_results) else 1


if __name__ == "__main__":
    sys.exit(main())
