"""Runs the services in the test process, against an empty Redis."""

import json
import time
from datetime import timedelta

import redis

from batch.datasets.file_source import FileSource
from emsrisk.cli.file_loading import import_files, send_files
from emsrisk.runtime.discovery import connect_database
from emsrisk_core.services.ingest import EventProcessor, InputEvent
from emsrisk_core.services.profile import load_profile
from schemas.events import parse_event
from schemas.settings.root import Settings
from tests.support.events import EASTERN_TIMEZONE


class AdjustableClock:
    """The system time plus an offset that the test controls."""

    def __init__(self):
        self._offset_seconds = 0

    def __call__(self):
        return time.time() + self._offset_seconds

    def advance_time(self, **duration):
        self._offset_seconds += timedelta(**duration).total_seconds()


class StoreHarness:
    def __init__(self, redis_url, home):
        self.clock = AdjustableClock()
        self._base_settings = {
            "redis_url": redis_url,
            "home": home,
            "timezone": EASTERN_TIMEZONE,
            "clock": "events",
        }
        self.reset_store()

    def reset_store(self, **settings):
        with redis.Redis.from_url(self._base_settings["redis_url"]) as client:
            client.flushall()
        for name in ("journal.db", "in-use"):
            (self._base_settings["home"] / name).unlink(missing_ok=True)
        self.reopen_database(**settings)

    def reopen_database(self, **settings):
        self.db = connect_database(Settings(**self._base_settings | settings), self.clock)

    def send_events(self, *events, offset_ranges=()):
        payloads = [
            json.dumps(event).encode() if isinstance(event, dict) else event for event in events
        ]
        input_events = [
            InputEvent(parse_event(payload), "test", index, payload)
            for index, payload in enumerate(payloads)
        ]
        return EventProcessor(self.db).process_batch(input_events, offset_ranges)

    def import_file(self, path):
        return import_files(self.db, FileSource([path]))

    def send_file(self, path):
        return send_files(self.db, FileSource([path]))

    def get_profile(self, patient_id="P1"):
        return load_profile(self.db, patient_id)

    def get_packed_histories(self):
        pseudonyms, histories = self.db.histories.load_all()
        return dict(zip(pseudonyms, histories.to_packed(), strict=True))

    def get_visit_counts(self):
        """Return the visit count of each patient, in ascending order."""
        _, histories = self.db.histories.load_all()
        return sorted(len(histories.get_visits(patient)) for patient in range(len(histories)))

    def get_alerts(self):
        return list(self.db.alerts.create_reader().read_alerts())
