"""The document model of a study's results, rendered in the terminal or as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass

from batch.evaluation.documents.blocks import DocumentBlock
from batch.evaluation.documents.rendering import render_article


@dataclass(frozen=True)
class StudyDocument:
    title: str
    blocks: Sequence[DocumentBlock]

    def to_html(self) -> str:
        """Render a self-contained HTML page with no external resources."""
        return render_article(self.title, self.blocks)


def format_provenance(file_names: Sequence[str], is_simulated: bool) -> str:
    simulation_notice = "Simulated data: these patients are made up. " if is_simulated else ""
    return (
        f"{simulation_notice}Run on {', '.join(file_names)}. The paper's figures came from other, "
        "private records, so nothing here matches, beats or confirms them."
    )
