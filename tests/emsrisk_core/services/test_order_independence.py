"""The same events produce the same histories, features and scores, live or offline."""

from dataclasses import asdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from batch.datasets.file_source import FileSource
from batch.datasets.loaded_files import LoadedFiles
from batch.jobs.nightly import run_nightly_job
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.records.history import FeedCoverage
from emsrisk_core.domain.records.visit import VISIT_DTYPE
from tests.support.events import EASTERN_TIMEZONE, make_event, write_events_csv


def sample_optional_value(*values):
    return st.sampled_from([None, *values])


EVENT_STRATEGY = st.builds(
    lambda name, **fields: make_event(**fields, **name),
    incident=st.integers(1, 4),
    patient=sample_optional_value("P1", "P2", "UNKNOWN"),
    day=st.integers(0, 40),
    name=st.sampled_from(
        [{}, {}]
        + [
            {"first_name": first_name, "last_name": "Quill", "birth_date": "1950-02-03"}
            for first_name in ("Al", "Bo")
        ]
    ),
    record_id=sample_optional_value("a", "b"),
    updated_at=sample_optional_value("2025-06-01T00:00:00Z", "2025-06-02T00:00:00Z"),
    void=sample_optional_value(None, None, True, False),
    chief_complaint=sample_optional_value("lift assist", "weakness"),
    disposition=sample_optional_value(
        "Transported", "Cancelled", "No Patient Contact", "Dead at Scene"
    ),
    age=sample_optional_value(40, 80),
)


def load_offline_histories(harness, *paths):
    dataset = LoadedFiles(
        FileSource(paths).open_reader(harness.db.settings, EASTERN_TIMEZONE),
        harness.db.metadata.load_state().encoder,
        harness.db.settings,
    ).dataset
    return [harness.db.keyring.derive_pseudonym(key) for key in dataset.patients], dataset.histories


def read_visit_counts_by_day(harness):
    visits_by_day = harness.db.metadata.load_state().visits_by_day
    return {day: visit_count for day, visit_count in visits_by_day.items() if visit_count}


def normalize_histories(pseudonyms, histories):
    fields = [name for name in VISIT_DTYPE.names if name != "incident"]
    return {name: histories.get_visits(i)[fields].tolist() for i, name in enumerate(pseudonyms)}


@settings(max_examples=200)
@given(st.lists(EVENT_STRATEGY, min_size=1, max_size=14), st.randoms())
def test_shuffled_duplicated_and_rebatched_events_produce_same_histories(
    harness, tmp_path, events, random
):
    harness.reset_store()
    harness.send_events(*events)
    expected = harness.get_packed_histories()
    visits_by_day = read_visit_counts_by_day(harness)

    harness.reset_store()
    shuffled_events = events + random.choices(events, k=random.randint(0, 8))
    random.shuffle(shuffled_events)
    while shuffled_events:
        batch_size = random.randint(1, 4)
        harness.send_events(*shuffled_events[:batch_size])
        del shuffled_events[:batch_size]

    assert harness.get_packed_histories() == expected
    assert read_visit_counts_by_day(harness) == visits_by_day
    offline_histories = load_offline_histories(
        harness, write_events_csv(tmp_path / "events.csv", events)
    )
    assert normalize_histories(*offline_histories) == normalize_histories(
        *harness.db.histories.load_all()
    )


def test_live_and_offline_features_and_scores_are_equal(harness, county_csv):
    harness.import_file(county_csv[0])
    run_nightly_job(harness.db)
    harness.send_file(county_csv[1])
    state = harness.db.metadata.load_state()
    pseudonyms, histories = load_offline_histories(harness, *county_csv)
    context = ScoringContext(
        EASTERN_TIMEZONE,
        FeedCoverage.from_timestamps(histories.timestamps),
        state.settings.super_user,
        state.settings.team,
    )
    scorer = RiskScorer(context, state.model, state.online_state)

    # The offline histories include calls after each alert, which must not affect its score.
    alerts = harness.get_alerts()
    assert {alert.lane for alert in alerts if alert.kind == "referral"} == {"rising", "established"}
    patient_indexes = np.array([pseudonyms.index(alert.patient) for alert in alerts])
    assessment = scorer.assess_patients(
        histories,
        patient_indexes,
        np.array([int(raised_alert.raised_at.timestamp()) for raised_alert in alerts]),
    )
    assert [alert.score for alert in alerts] == assessment.score.tolist()
    for risk_field in ("risk", "batch_risk", "online_risk"):
        alert_risks = np.array([getattr(alert, risk_field) for alert in alerts], float)
        np.testing.assert_array_equal(alert_risks, getattr(assessment, risk_field))

    stored_pseudonyms, stored_histories = harness.db.histories.load_all()
    as_of = np.full(len(pseudonyms), state.now)
    live_assessment = state.build_scorer().assess_patients(
        stored_histories, np.searchsorted(stored_pseudonyms, pseudonyms), as_of
    )
    np.testing.assert_equal(
        asdict(live_assessment),
        asdict(scorer.assess_patients(histories, np.arange(len(as_of)), as_of)),
    )
