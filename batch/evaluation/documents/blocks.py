"""The content types of a document: paragraphs, tables, plots and sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import altair as alt

# These match the web application's stylesheet.
TEXT_COLOR = "#1e2a2b"
MUTED_COLOR = "#566364"
GRID_COLOR = "#dfe0da"
NEUTRAL_COLOR = "#a3adab"
ACCENT_COLOR = "#17605a"
RISING_LANE_COLOR = "#8a4b08"
ESTABLISHED_LANE_COLOR = "#484a94"
WARNING_COLOR = "#a12b23"


class InsufficientDataError(Exception):
    """A section lacks data. The message, in complete sentences, replaces its content."""


@dataclass(frozen=True)
class TableBlock:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class PlotBlock:
    """A plot. The renderer sets its fonts, colours and default single-view size."""

    title: str  # states the finding
    altair_chart: alt.TopLevelMixin
    note: str = ""


type DocumentBlock = str | TableBlock | PlotBlock


@dataclass(frozen=True)
class SectionContent:
    key: str
    title: str
    headline: str | None  # one sentence for the report's summary
    blocks: Sequence[DocumentBlock]
    figures: Mapping[str, object] = field(default_factory=dict)  # JSON values; None if suppressed
