"""Per-patient indexes over the incidents: call histories, hospital charts, and their change log."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched

import msgspec

from emsrisk_core.domain.hospital.charts import ChartBuilder
from emsrisk_core.domain.records.chart_entry import ChartEntry
from emsrisk_core.domain.records.history import Charts, Histories
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.metadata import MetadataField
from emsrisk_core.storage.redis.session import RedisRepository

type EntriesByEncounter = dict[int, list[ChartEntry]]

_SCAN_BATCH_SIZE = 5_000
_PATIENTS_PER_REBUILD_ENTRY = 1_000

_encode_chart = msgspec.msgpack.Encoder().encode
_decode_chart = msgspec.msgpack.Decoder(list[tuple[int, list[ChartEntry]]]).decode


class HistoryRepository(RedisRepository):
    def read_calls(self, patients: Sequence[str]) -> Histories:
        """Return the histories without charts."""
        return Histories.from_packed(self._session.read_fields(RedisKey.HISTORIES, patients))

    def read_histories(self, patients: Sequence[str]) -> Histories:
        """Return the histories with charts attached."""
        charts = ChartRepository(self._session).read_charts(patients)
        return self.read_calls(patients).attach_charts(charts)

    def write_histories(
        self, patients: Sequence[str], histories: Histories, visit_deltas_by_day: Mapping[int, int]
    ) -> None:
        packed_histories = zip(patients, histories.to_packed(), strict=True)
        self._session.write_fields(RedisKey.HISTORIES, packed_histories)
        for day, delta in visit_deltas_by_day.items():
            if delta:
                self._session.write_command("HINCRBY", RedisKey.VISITS_BY_DAY, day, delta)

    def load_all(self) -> tuple[list[str], Histories]:
        """Return all patients with calls, sorted, and their histories without charts."""
        packed_by_patient = dict(
            self._client.hscan_iter(RedisKey.HISTORIES, count=_SCAN_BATCH_SIZE)
        )
        patients = sorted(packed_by_patient)
        histories = Histories.from_packed([packed_by_patient[patient] for patient in patients])
        return [patient.decode() for patient in patients], histories

    def count_patients(self) -> int:
        return self._client.hlen(RedisKey.HISTORIES)

    def get_packed_size(self, patient: str) -> int:
        """Return a byte count that is proportional to the patient's visit count."""
        return self._client.hstrlen(RedisKey.HISTORIES, patient)

    def filter_with_calls(self, patients: Sequence[str]) -> list[str]:
        values = self._session.read_fields(RedisKey.HISTORIES, patients)
        return [patient for patient, packed in zip(patients, values, strict=True) if packed]

    def filter_with_records(self, patients: Sequence[str]) -> list[str]:
        """Return the patients who have a call or a chart."""
        with self._client.pipeline(transaction=False) as pipeline:
            for patient in patients:
                pipeline.hexists(RedisKey.HISTORIES, patient)
                pipeline.hexists(RedisKey.CHARTS, patient)
            replies = batched(pipeline.execute(), 2, strict=True)
        return [patient for patient, exists in zip(patients, replies, strict=True) if any(exists)]


class ChartRepository(RedisRepository):
    def read_charts(self, patients: Sequence[str]) -> Charts | None:
        """Return None if no hospital record was ever stored."""
        if not self._has_charts():
            return None
        return self._build_charts(self._session.read_fields(RedisKey.CHARTS, patients))

    def load_all(self, callers: Sequence[str]) -> tuple[list[str], Charts | None]:
        """Return `callers` followed by the patients who have only a chart, and their charts."""
        hash_entries = self._client.hscan_iter(RedisKey.CHARTS, count=2_000)
        if not (
            ciphertexts_by_patient := {
                patient.decode(): ciphertext for patient, ciphertext in hash_entries
            }
        ):
            return list(callers), None
        patients = [*callers, *sorted(ciphertexts_by_patient.keys() - set(callers))]
        return patients, self._build_charts(
            [ciphertexts_by_patient.get(pseudonym, b"") for pseudonym in patients]
        )

    def count_patients(self) -> int:
        return self._client.hlen(RedisKey.CHARTS)

    def list_encounters(self, patients: Sequence[str]) -> list[int]:
        if not (patients and self._has_charts()):
            return []
        ciphertexts = self._session.read_fields(RedisKey.CHARTS, patients)
        return [*self._unpack_chart(ciphertext) for ciphertext in ciphertexts]

    def replace_encounters(
        self, removed_encounters: Collection[int], additions: Mapping[str, EntriesByEncounter]
    ) -> None:
        """Update the chart of each patient in `additions`."""
        self._session.write_field(RedisKey.METADATA, MetadataField.HAS_CHARTS, b"1")
        ciphertexts = self._session.read_fields(RedisKey.CHARTS, list(additions))
        for patient, ciphertext in zip(additions, ciphertexts, strict=True):
            chart = {
                encounter: entries
                for encounter, entries in self._unpack_chart(ciphertext).items()
                if encounter not in removed_encounters
            }
            packed = self._pack_chart(chart | additions[patient])
            self._session.write_field(RedisKey.CHARTS, patient, packed)

    def _has_charts(self) -> bool:
        # This field is read with the system state, so the check costs no round trip.
        return bool(self._session.read_field(RedisKey.METADATA, MetadataField.HAS_CHARTS))

    def _pack_chart(self, chart: EntriesByEncounter) -> bytes:
        if not chart:
            return b""
        return self._keyring.encrypt_bytes(zlib.compress(_encode_chart(sorted(chart.items())), 1))

    def _unpack_chart(self, ciphertext: bytes) -> EntriesByEncounter:
        if not ciphertext:
            return {}
        return dict(_decode_chart(zlib.decompress(self._keyring.decrypt_bytes(ciphertext))))

    def _build_charts(self, ciphertexts: Sequence[bytes]) -> Charts:
        builder = ChartBuilder()
        for patient_index, ciphertext in enumerate(ciphertexts):
            for encounter, entries in self._unpack_chart(ciphertext).items():
                builder.add_entries(patient_index, encounter, entries)
        return builder.build_charts(len(ciphertexts))


class ChangeLogRepository(RedisRepository):
    """A stream of the patients whose records changed. The search index consumes it."""

    def append_patients(self, patients: Iterable[str]) -> None:
        if members := " ".join(patients):
            self._session.write_command("XADD", RedisKey.CHANGED_PATIENTS, "*", "patients", members)

    def append_all_patients(self) -> bytes:
        """Return the cursor that precedes the appended entries."""
        cursor = self._client.xadd(RedisKey.CHANGED_PATIENTS, {"patients": ""})
        patients = (
            patient.decode()
            for key in (RedisKey.HISTORIES, RedisKey.CHARTS)
            for patient, _ in self._client.hscan_iter(key, count=_SCAN_BATCH_SIZE)
        )
        for batch in batched(patients, _PATIENTS_PER_REBUILD_ENTRY, strict=False):
            self.append_patients(batch)
        return cursor

    def has_entry(self, entry_id: bytes) -> bool:
        return bool(self._client.xrange(RedisKey.CHANGED_PATIENTS, entry_id, entry_id))

    def read_changes(self, cursor: bytes, limit: int) -> tuple[list[str], bytes]:
        """Return the patients changed after `cursor` and the new cursor.

        Reading stops after the entry with which the patient count reaches `limit`.
        """
        patients: set[str] = set()
        while entries := self._client.xrange(RedisKey.CHANGED_PATIENTS, b"(" + cursor, count=10):
            for cursor, fields in entries:
                patients.update(fields[b"patients"].decode().split())
                if len(patients) >= limit:
                    return list(patients), cursor
        return list(patients), cursor

    def count_latest_patients(self, max_age_seconds: int) -> int:
        """Return the patient count of the newest entry, or 0 if it exceeds `max_age_seconds`."""
        now, _ = self._client.time()
        min_id = (now - max_age_seconds) * 1_000
        entries = self._client.xrevrange(RedisKey.CHANGED_PATIENTS, min=min_id, count=1)
        return sum(len(fields[b"patients"].split()) for _, fields in entries)

    def trim_entries(self, cursor: bytes) -> None:
        """Delete the entries before `cursor`."""
        self._session.write_command("XTRIM", RedisKey.CHANGED_PATIENTS, "MINID", cursor)
