"""Queries the consumer lag with a shorter timeout than the Kafka client's."""

from concurrent.futures import Future
from threading import Lock, Thread

from kafka.errors import KafkaError

from emsrisk_core.storage.database import Database
from stream.kafka.broker_client import BrokerClient

_PROBE_TIMEOUT_SECONDS = 2


class LagProbe:
    """Concurrent callers share one in-flight query, which bounds the thread count in an outage."""

    def __init__(self, db: Database, broker: BrokerClient) -> None:
        self._db = db
        self._broker = broker
        self._lock = Lock()
        self._lag_future: Future[int] | None = None

    def get_lag(self) -> int | None:
        """Return the total lag, or None on a Kafka error or after _PROBE_TIMEOUT_SECONDS."""
        with self._lock:
            if not self._lag_future or self._lag_future.done():
                self._lag_future = Future()
                # Not a ThreadPoolExecutor: its threads are joined at exit, so a query to an
                # unreachable broker would delay shutdown.
                Thread(target=self._query_broker, args=[self._lag_future], daemon=True).start()
            future = self._lag_future
        try:
            return future.result(_PROBE_TIMEOUT_SECONDS)
        except TimeoutError, KafkaError:
            return None

    def _query_broker(self, future: Future[int]) -> None:
        try:
            future.set_result(self._broker.get_total_lag(self._db))
        except Exception as error:
            future.set_exception(error)
