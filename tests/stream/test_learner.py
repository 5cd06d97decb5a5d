from concurrent.futures import ThreadPoolExecutor

from batch.jobs.nightly import run_nightly_job
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from stream.learner import OnlineLearner


def run_learners(harness, learner_count):
    def learn_due_labels(_):
        learner = OnlineLearner(harness.db, None)
        while learner.learn_next_batch():
            pass

    with ThreadPoolExecutor(learner_count) as executor:
        list(executor.map(learn_due_labels, range(learner_count)))
    return harness.db.metadata.load_state()


def train_and_send_events(harness, county_csv):
    harness.reset_store()
    harness.import_file(county_csv[0])
    run_nightly_job(harness.db)
    initial_state = harness.db.metadata.load_state().online_state
    harness.send_file(county_csv[1])
    return initial_state


def test_concurrent_learners_learn_each_due_label_once(harness, county_csv):
    initial_state = train_and_send_events(harness, county_csv)
    baseline_state = run_learners(harness, 1)
    assert baseline_state.online_state.learned > initial_state.learned > 0
    assert baseline_state.online_state.weights != initial_state.weights
    assert (
        baseline_state.newest_dispatch_at - 34 * SECONDS_PER_DAY
        < baseline_state.online_state.cursor
        <= baseline_state.newest_dispatch_at - 33 * SECONDS_PER_DAY
    )

    train_and_send_events(harness, county_csv)
    harness.send_file(county_csv[1])
    assert run_learners(harness, 3).online_state == baseline_state.online_state

    harness.reopen_database()
    harness.send_file(county_csv[1])
    assert run_learners(harness, 1).online_state == baseline_state.online_state
