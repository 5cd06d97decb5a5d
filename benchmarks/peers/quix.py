"""Quix Streams peer, with histories in RocksDB state backed by a changelog topic.

By default it scores each event in a stateful step, as the Quix documentation recommends. With
`--batched` it scores in a sink at each checkpoint, which raises both throughput and alert latency.
"""

import gc
import json
import sys
from typing import Any

from quixstreams import Application, State
from quixstreams.sinks import BatchingSink, SinkBatch

from benchmarks.peers.job import PeerJob, RoundTimer, insert_visit

HISTORY_STATE_KEY = "visits"
EVENTS_PER_CHECKPOINT = 12_500  # must divide PeerJob.events_per_round


class ScoringSink(BatchingSink):  # type: ignore[misc]
    def __init__(self, job: PeerJob, round_timer: RoundTimer, producer: Any) -> None:
        super().__init__()
        self._job = job
        self._round_timer = round_timer
        self._producer = producer
        self._referred_patients: set[bytes] = set()  # a sink has no durable state

    def write(self, batch: SinkBatch) -> None:
        history_items = [item for item in batch if item.value]
        for index, alert in self._job.generate_alerts([item.value for item in history_items]):
            if (patient := history_items[index].key) not in self._referred_patients:
                self._referred_patients.add(patient)
                self._producer.produce(f"{self._job.topic}.alerts", json.dumps(alert), patient)
        self._producer.flush()
        self._round_timer.record_events(batch.size)


def run_application(job: PeerJob, is_batched: bool) -> None:
    app = Application(
        job.kafka_address,
        consumer_group=job.topic,
        auto_offset_reset="earliest",
        # Batched mode commits by count, so a round's last batch does not wait for the interval.
        commit_interval=600 if is_batched else 1,
        commit_every=EVENTS_PER_CHECKPOINT if is_batched else 0,
        consumer_poll_timeout=0.01,
        loglevel="ERROR",
    )
    dispatch_topic = app.topic(job.topic, value_deserializer="bytes")
    round_timer = RoundTimer(job.events_per_round)

    def update_history(
        payload: bytes, patient: bytes, _timestamp: int, _headers: Any, state: State
    ) -> bytes:
        round_timer.start_round()
        if not (visit := job.parse_visit(payload)):
            return b""
        history = insert_visit(
            state.get_bytes(HISTORY_STATE_KEY) or job.imported_histories.get(patient, b""), visit
        )
        state.set_bytes(HISTORY_STATE_KEY, history)
        return history

    def evaluate_referral(history: bytes, state: State) -> dict[str, object] | None:
        alerts = [alert for _, alert in job.generate_alerts([history])] if history else []
        round_timer.record_events()
        if not alerts or state.get("referred"):
            return None
        state.set("referred", True)
        return alerts[0]

    history_stream = app.dataframe(dispatch_topic).apply(
        update_history, stateful=True, metadata=True
    )
    if is_batched:
        history_stream.sink(ScoringSink(job, round_timer, app.get_producer()))
    else:
        alerts = history_stream.apply(evaluate_referral, stateful=True).filter(bool)
        alerts.to_topic(app.topic(f"{job.topic}.alerts"))
    gc.freeze()
    app.run()


if __name__ == "__main__":
    run_application(PeerJob.from_command_line(), "--batched" in sys.argv)
