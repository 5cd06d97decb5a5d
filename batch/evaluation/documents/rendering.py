"""Renders documents as escaped HTML with inline SVG, without scripts or external resources."""

from collections.abc import Sequence
from datetime import date
from importlib.resources import files

import vl_convert
from jinja2 import Environment, PackageLoader, StrictUndefined
from lxml import etree
from markupsafe import Markup

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    DocumentBlock,
    PlotBlock,
    TableBlock,
)
from batch.evaluation.suppression import SUPPRESSED_MARKER, SUPPRESSION_FOOTNOTE
from emsrisk_core.storage.redis.reports import Report, ReportRendering

_LABEL_CONFIG = {
    "labelFontSize": 12,
    "labelColor": TEXT_COLOR,
    "labelLimit": 280,
    "titleLimit": 620,
}
_TITLE_CONFIG = {"titleFontSize": 12, "titleColor": MUTED_COLOR, "titleFontWeight": "normal"}
_VEGA_THEME = {
    # Text is measured in the first font. The fallback fonts have the same metrics.
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "aria": False,
    "view": {"continuousWidth": 520, "continuousHeight": 230, "stroke": None},
    "mark": {"color": ACCENT_COLOR},
    "axis": {"gridColor": GRID_COLOR, "domainColor": MUTED_COLOR, "titlePadding": 8}
    | _LABEL_CONFIG
    | _TITLE_CONFIG,
    "legend": {"orient": "top"} | _LABEL_CONFIG | _TITLE_CONFIG,
    "header": _LABEL_CONFIG | _TITLE_CONFIG,
}
_STYLESHEET = (files("batch.evaluation.documents") / "templates" / "report.css").read_text("utf-8")

_template_environment = Environment(
    loader=PackageLoader("batch.evaluation.documents", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_blocks(key: str, blocks: Sequence[DocumentBlock]) -> str:
    svg_by_index = {
        index: render_svg(block, f"{key}-{index}")
        for index, block in enumerate(blocks)
        if isinstance(block, PlotBlock)
    }
    footnote_by_index = {
        index: SUPPRESSION_FOOTNOTE
        for index, block in enumerate(blocks)
        if isinstance(block, TableBlock) and _needs_suppression_footnote(block)
    }
    template = _template_environment.get_template("blocks.html")
    return template.render(
        blocks=blocks, svg_by_index=svg_by_index, footnote_by_index=footnote_by_index
    )


def render_report_formats(report: Report) -> dict[ReportRendering, str]:
    template = _template_environment.get_template("body.html")
    body = template.render(report=report, format_date=_format_date)
    return {
        "page": _render_page("Frequent ambulance callers", body),
        "body": body,
        "style": _STYLESHEET,
    }


def render_article(title: str, blocks: Sequence[DocumentBlock]) -> str:
    """Return a complete HTML page without sections."""
    template = _template_environment.get_template("article.html")
    return _render_page(title, template.render(title=title, blocks=render_blocks("part", blocks)))


def _render_page(title: str, body: str) -> str:
    template = _template_environment.get_template("page.html")
    return template.render(title=title, body=body, style=_STYLESHEET)


def render_svg(plot: PlotBlock, id_prefix: str) -> Markup:
    """Return `plot` as inline SVG whose element ids start with `id_prefix`.

    Style attributes are removed because the content security policy forbids them.
    """
    spec = plot.altair_chart.to_dict(validate=False)
    spec["config"] = _VEGA_THEME
    root = etree.fromstring(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
    etree.strip_attributes(root, "style", "class", "role", "aria-roledescription", "aria-label")
    for element in root.iter():
        for attribute, value in element.items():
            if attribute == "id":
                element.set("id", f"{id_prefix}-{value}")
            elif value.startswith("url(#"):
                element.set(attribute, value.replace("#", f"#{id_prefix}-"))
    root.attrib.update({"role": "img", "aria-label": plot.title})
    return Markup(etree.tostring(root, encoding="unicode"))


def _needs_suppression_footnote(table: TableBlock) -> bool:
    has_suppressed_cell = any(SUPPRESSED_MARKER in cell for row in table.rows for cell in row[1:])
    return has_suppressed_cell and SUPPRESSION_FOOTNOTE not in table.note


def _format_date(day: date) -> str:
    return f"{day:%B} {day.day}, {day.year}"
