"""Trained models, stored as JSON. Every version of the risk model is kept, and one is current."""

from datetime import UTC, datetime

from emsrisk_core.domain.models.prediction import OnlineModelState, RiskModel
from emsrisk_core.domain.outcomes.model import OutcomeModelBundle
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.metadata import MetadataField, load_risk_model
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically
from schemas.model_versions import ModelAction, ModelEvent


class ModelRepository(RedisRepository):
    def load_model(self, version: str) -> RiskModel:
        return load_risk_model(self._client, version)

    def is_current(self, model: RiskModel | None) -> bool:
        """In a transaction, the commit fails if the current version changes."""
        current_version = self._session.read_field(RedisKey.METADATA, MetadataField.MODEL_VERSION)
        return current_version.decode() == (model.version if model else "")

    @run_atomically
    def save_model(
        self, /, model: RiskModel, action: ModelAction, reason: str, **settings: object
    ) -> None:
        """Store `model` and log `action`. It becomes current unless `action` is "refused"."""
        session, version = self._session, model.version
        now = datetime.fromtimestamp(session.clock(), UTC)
        event = ModelEvent(version=version, at=now, action=action, why=reason, settings=settings)
        session.write_field(RedisKey.RISK_MODELS, version, model.model_dump_json().encode())
        session.write_command("RPUSH", RedisKey.MODEL_LOG, event.model_dump_json())
        if action != "refused":
            values_by_field = {
                MetadataField.MODEL_VERSION: version.encode(),
                MetadataField.PROMOTED_AT: str(now.timestamp()).encode(),
            }
            session.write_fields(RedisKey.METADATA, values_by_field.items())

    def list_events(self) -> list[ModelEvent]:
        events = self._client.lrange(RedisKey.MODEL_LOG, 0, -1)
        return [ModelEvent.model_validate_json(event) for event in events]

    def load_online_state(self) -> OnlineModelState | None:
        state_json = self._session.read_field(RedisKey.METADATA, MetadataField.ONLINE_STATE)
        return OnlineModelState.model_validate_json(state_json) if state_json else None

    def save_online_state(self, state: OnlineModelState) -> None:
        state_json = state.model_dump_json().encode()
        self._session.write_field(RedisKey.METADATA, MetadataField.ONLINE_STATE, state_json)

    @run_atomically
    def save_outcome_models(self, bundle: OutcomeModelBundle | None) -> None:
        """If `bundle` is None, delete the stored models."""
        bundle_json = bundle.model_dump_json().encode() if bundle else b""
        version = bundle.version.encode() if bundle else b""
        self._session.write_field(RedisKey.OUTCOME_MODELS, "all", bundle_json)
        self._session.write_field(RedisKey.METADATA, MetadataField.OUTCOME_MODELS_VERSION, version)
