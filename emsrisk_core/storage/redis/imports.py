"""The import log. Each imported record stores its import's number, so that it can be removed."""

from datetime import UTC, datetime

from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.metadata import MetadataField
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically
from schemas.ingestion import ImportSummary


class ImportRepository(RedisRepository):
    @run_atomically
    def allocate_number(self) -> int:
        """The number is the current timestamp, so that none is reused after a restore."""
        field = MetadataField.LAST_IMPORT_NUMBER
        last_number = int(self._session.read_field(RedisKey.METADATA, field) or 0)
        number = max(last_number + 1, int(self._session.clock()))
        self._session.write_field(RedisKey.METADATA, field, b"%d" % number)
        return number

    def record_import(self, number: int, file_names: list[str], row_count: int) -> None:
        now = datetime.fromtimestamp(self._session.clock(), UTC)
        summary = ImportSummary(number=number, at=now, files=file_names, rows=row_count)
        ciphertext = self._keyring.encrypt_bytes(summary.model_dump_json().encode())
        self._session.write_field(RedisKey.IMPORTS, str(number), ciphertext)

    def load_all(self) -> list[ImportSummary]:
        """Return the imports oldest first. Only the journal records which ones were undone."""
        plaintexts = map(self._keyring.decrypt_bytes, self._client.hvals(RedisKey.IMPORTS))
        summaries = map(ImportSummary.model_validate_json, plaintexts)
        return sorted(summaries, key=lambda summary: summary.number)
