import math

import pytest

from emsrisk_core.storage.errors import DataLostError
from tests.support.events import make_call_events, make_event
from tests.support.metric_samples import get_metric_value


def test_duplicate_and_rejected_events_do_not_reset_feed_idle_time(harness):
    assert get_metric_value(harness, "feed_silence_seconds") == math.inf
    harness.send_events(make_event(1))
    assert get_metric_value(harness, "feed_silence_seconds") < 60
    harness.db.redis.hincrbyfloat("feed", "heard_at", -9_000)
    harness.send_events(make_event(1), b"{")
    assert get_metric_value(harness, "feed_silence_seconds") >= 9_000


def test_exporter_reports_referrals_scores_and_data_loss_without_broker(harness):
    harness.send_events(*make_call_events("P1", range(6)), *make_call_events("P2", range(2)))
    harness.db.offsets.record_data_loss("test data loss")
    assert get_metric_value(harness, "recent_referrals", lane="rising") == 1
    budget = get_metric_value(harness, "referral_budget", lane="rising")
    assert budget == pytest.approx(88 * 30 / 365)
    # Without a model, the score is the call count.
    assert int(get_metric_value(harness, "score", lane="rising", percentile="99")) == 6
    assert get_metric_value(harness, "data_losses") == 1
    assert get_metric_value(harness, "workers") is None
    assert get_metric_value(harness, "broker_up") is None


def test_scrape_fails_after_redis_data_loss(harness):
    harness.db.redis.flushall()
    with pytest.raises(DataLostError):
        get_metric_value(harness, "patients")
