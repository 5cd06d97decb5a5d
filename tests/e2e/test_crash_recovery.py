"""Exactly-once processing across worker crashes."""

import numpy as np

from emsrisk.runtime.discovery import connect_database
from schemas.settings.root import Settings
from tests.support.events import make_call_events
from tests.support.polling import wait_until


def test_killed_worker_neither_loses_nor_duplicates_visits(cli, kafka_address):
    events = [
        call
        for index in range(10_000)
        for call in make_call_events(f"P{index}", range(1 + index % 9))
    ]
    with cli.start_system("--kafka", kafka_address, "--workers", "0"):
        cli.produce_events(events)
        db = connect_database(Settings(home=cli.home))

        def count_applied_visits():
            return db.counters.get_totals().get("emsrisk_events_total|visit", 0)

        for min_count in (0, len(events) // 3):
            with cli.start_command("worker") as worker:
                wait_until(lambda min_count=min_count: count_applied_visits() > min_count)
                worker.kill()
            assert count_applied_visits() < len(events)
        with cli.start_command("worker"):
            cli.wait_for_zero_lag()

        visit_counts = np.diff(db.histories.load_all()[1].row_offsets)
        assert sorted(visit_counts) == sorted(1 + index % 9 for index in range(10_000))
        assert count_applied_visits() == len(events)
        assert "emsrisk_events_total|duplicate" not in db.counters.get_totals()
        patient_by_alert_id = {alert["alert_id"]: key for key, alert in cli.consume_topic("alerts")}
        assert (
            len(patient_by_alert_id)
            == len(set(patient_by_alert_id.values()))
            == np.count_nonzero(visit_counts >= 5)
        )
