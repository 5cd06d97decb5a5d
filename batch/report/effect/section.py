"""Builds the effect section: the effect of enrolment, and the validation of issued scores."""

from batch.evaluation.documents.blocks import DocumentBlock, InsufficientDataError, SectionContent
from batch.report.effect.estimation import estimate_enrollment_effect
from batch.report.effect.rendering import (
    build_effect_blocks,
    build_validation_blocks,
    format_effect_headline,
)
from batch.report.effect.score_validation import validate_issued_scores
from batch.report.inputs import ReportInput


def build_effect_section(report_input: ReportInput) -> SectionContent:
    """Build both analyses. Raise InsufficientDataError only if both analyses raise it."""
    blocks: list[DocumentBlock] = []
    headline = None
    shared_arguments = (
        report_input.dataset.histories,
        report_input.enrolled_at,
        report_input.dataset.as_of,
        report_input.dataset.context,
    )
    seed = report_input.training_config.seed
    figures: dict[str, object] = {"change": None, "validation": None}
    try:
        effect = estimate_enrollment_effect(*shared_arguments)
        headline = format_effect_headline(effect)
        figures["change"] = effect.model_dump()
        blocks += build_effect_blocks(effect)
    except InsufficientDataError as error:
        blocks.append(str(error))
    try:
        validation = validate_issued_scores(report_input.issued_scores, *shared_arguments, seed)
        figures["validation"] = validation.model_dump()
        blocks += build_validation_blocks(validation)
    except InsufficientDataError as error:
        blocks.append(str(error))
    if not any(figures.values()):
        raise InsufficientDataError(" ".join(map(str, blocks)))
    return SectionContent("effect", "Is it working?", headline, blocks, figures)
