"""Faust peer that reads Redis, scores with both models and writes Redis once per event.

It uses uvloop, hiredis, raw values and packed histories. Its Redis has `appendfsync everysec`.
"""

import gc
from typing import Any

import faust
import uvloop
from redis.asyncio import Redis

from benchmarks.peers.job import PeerJob, RoundTimer, insert_visit

HISTORIES_KEY, REFERRED_PATIENTS_KEY = "histories", "referred"


async def run_application(job: PeerJob) -> None:
    app = faust.App(
        job.topic,
        broker=f"kafka://{job.kafka_address}",
        web_enabled=False,
        topic_disable_leader=True,
    )
    dispatch_topic = app.topic(job.topic, key_serializer="raw", value_serializer="raw")
    alert_topic = app.topic(f"{job.topic}.alerts")
    redis_client: Any = Redis.from_url(job.redis_url)
    round_timer = RoundTimer(job.events_per_round)
    await redis_client.hset(HISTORIES_KEY, mapping=job.imported_histories)

    @app.agent(dispatch_topic)
    async def score_events(events: faust.StreamT[Any]) -> None:
        async for patient, payload in events.items():
            round_timer.start_round()
            if visit := job.parse_visit(payload):
                history = insert_visit(
                    await redis_client.hget(HISTORIES_KEY, patient) or b"", visit
                )
                await redis_client.hset(HISTORIES_KEY, patient, history)
                for _, alert in job.generate_alerts([history]):
                    if await redis_client.sadd(REFERRED_PATIENTS_KEY, patient):
                        await alert_topic.send(key=patient, value=alert)
            round_timer.record_events()

    app.finalize()
    gc.freeze()
    await app.start()
    await app.wait_for_stopped()


if __name__ == "__main__":
    uvloop.run(run_application(PeerJob.from_command_line()))
