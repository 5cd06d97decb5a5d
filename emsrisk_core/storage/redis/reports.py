"""Results of the nightly job that the web application displays."""

from collections.abc import Container, Mapping
from datetime import date
from typing import Literal

from pydantic import BaseModel, Field, JsonValue
from redis.client import Pipeline

from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically
from schemas.outcome_scores import PopulationMemberList, PopulationSurvey

# A standalone HTML page, or the HTML body and stylesheet that the web application embeds.
type ReportRendering = Literal["page", "body", "style"]

_REPORT_JSON_FIELD = "report"
_EXACT_FIELD, _SUPPRESSED_FIELD = "exact", "suppressed"


class RenderedSection(BaseModel):
    title: str
    as_of: date
    headline: str | None = None
    needs: str | None = Field(None, description="The missing data, if the section was not built.")
    figures: dict[str, JsonValue] = {}
    html: str = ""


class Report(BaseModel):
    """Contains no small cell and no patient identifier."""

    first: date
    as_of: date
    timezone: str
    simulated: bool
    notes: list[str] = []
    sections: dict[str, RenderedSection]

    def to_figures_json(self) -> str:
        return self.model_dump_json(indent=2, exclude={"sections": {"__all__": {"html"}}})


class ReportRepository(RedisRepository):
    def save_report(self, report: Report, renderings: Mapping[ReportRendering, str]) -> None:
        text_fields = [(_REPORT_JSON_FIELD, report.model_dump_json()), *renderings.items()]
        self._session.write_fields(
            RedisKey.REPORT, [(name, text.encode()) for name, text in text_fields]
        )

    def load_report(self) -> Report | None:
        report_json = self._session.read_field(RedisKey.REPORT, _REPORT_JSON_FIELD)
        return Report.model_validate_json(report_json) if report_json else None

    def get_figures(self, section_name: str) -> dict[str, JsonValue]:
        """Return an empty dictionary if the section has not been built."""
        report = self.load_report()
        return report.sections[section_name].figures if report else {}

    def read_rendering(self, rendering: ReportRendering) -> str:
        """Return "" if there is no report."""
        return self._session.read_field(RedisKey.REPORT, rendering).decode()


class PopulationRepository(RedisRepository):
    @run_atomically
    def save_survey(
        self,
        exact_survey: PopulationSurvey,
        suppressed_survey: PopulationSurvey,
        members_by_group: Mapping[str, PopulationMemberList],
    ) -> None:
        self.delete_survey()
        for field, survey in (_EXACT_FIELD, exact_survey), (_SUPPRESSED_FIELD, suppressed_survey):
            survey_json = survey.model_dump_json().encode()
            self._session.write_field(RedisKey.POPULATION_COUNTS, field, survey_json)
        for group, members in members_by_group.items():
            members_json = members.model_dump_json().encode()
            self._session.write_field(RedisKey.POPULATION_LISTS, group, members_json)

    def load_survey(self, *, is_suppressed: bool) -> PopulationSurvey | None:
        field = _SUPPRESSED_FIELD if is_suppressed else _EXACT_FIELD
        survey_json = self._session.read_field(RedisKey.POPULATION_COUNTS, field)
        return PopulationSurvey.model_validate_json(survey_json) if survey_json else None

    def load_members(self, group: str) -> PopulationMemberList | None:
        members_json = self._session.read_field(RedisKey.POPULATION_LISTS, group)
        return PopulationMemberList.model_validate_json(members_json) if members_json else None

    def remove_patients(self, patients: Container[str]) -> None:
        """Remove `patients` from the member lists. The anonymous counts are unchanged."""

        def rewrite_lists(pipeline: Pipeline) -> None:
            json_by_group = self._client.hgetall(RedisKey.POPULATION_LISTS)
            pipeline.multi()
            for group, members_json in json_by_group.items():
                members = PopulationMemberList.model_validate_json(members_json)
                members.first = [
                    member for member in members.first if member.patient not in patients
                ]
                pipeline.hset(RedisKey.POPULATION_LISTS, group, members.model_dump_json())

        self._client.transaction(rewrite_lists, RedisKey.POPULATION_LISTS)

    def delete_survey(self) -> None:
        self._session.write_command("DEL", RedisKey.POPULATION_COUNTS, RedisKey.POPULATION_LISTS)
