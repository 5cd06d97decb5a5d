import json
import re
from dataclasses import replace

import altair as alt
import numpy as np
import pytest
from lxml import html

from batch.backtest.policies import BacktestPolicy
from batch.backtest.results import LaneResult, PolicyResult
from batch.evaluation.bootstrap import IntervalEstimate
from batch.evaluation.documents.blocks import InsufficientDataError, PlotBlock, TableBlock
from batch.evaluation.documents.rendering import render_blocks
from batch.evaluation.suppression import (
    SUPPRESSED_MARKER,
    SUPPRESSION_FOOTNOTE,
    select_disclosable_indexes,
    suppress_partition,
    suppress_share,
)
from batch.report.callers.geography import project_polygons
from batch.report.callers.section import build_callers_section
from batch.report.inputs import ReportInput
from batch.report.quality.metrics import (
    LabeledCalls,
    compute_calibration_bins,
    compute_curve_points,
    compute_threshold_metrics,
)
from batch.report.quality.plots import LABEL_BY_FEATURE_GROUP
from batch.report.quality.section import summarize_policy
from batch.training.config import TrainingConfig
from emsrisk_core.domain.features.definitions import FeatureGroup
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.domain.records.history import hash_category
from emsrisk_core.domain.records.record import Record
from emsrisk_core.domain.records.visit import YES_CODE
from emsrisk_core.domain.referrals.funnel import is_small_count
from emsrisk_core.formats.reference.boundaries import read_boundaries
from schemas.errors import UserError
from schemas.settings.root import Settings
from tests.support.histories import (
    convert_day_to_timestamp,
    make_dataset,
    make_histories,
    make_visits,
)

EXTERIOR_RING = [[-80, 36], [-79, 36], [-79, 37], [-80, 37], [-80, 36]]
INTERIOR_RING = [[-79.6, 36.4], [-79.4, 36.4], [-79.4, 36.6], [-79.6, 36.4]]


def build_report_input(super_user_count=60, **settings):
    """Super users have 10 calls, others 1. Three super users differ in ZIP code and housing."""
    super_user_visits = [
        make_visits(
            range(10),
            zip_code=27401 + (index >= 3) + (index >= 18),
            homeless=YES_CODE if index < 3 else 1,
        )
        for index in range(super_user_count)
    ]
    other_visits = [
        make_visits([index], zip_code=27401 + index % 3, homeless=1) for index in range(300)
    ]
    other_visits[0]["race"], other_visits[0]["zip_code"] = hash_category("Quillfeather", 16), 90210
    histories = make_histories(*super_user_visits, *other_visits)

    def load_records(references):
        is_super_user = [int(key.removeprefix("id:")) < super_user_count for key, _ in references]
        texts = np.where(is_super_user, "lives alone now", "ankle pain")
        return [Record(0, 0, 0, chief_complaint=str(text), race="Quillfeather") for text in texts]

    return ReportInput(
        dataset=make_dataset(
            histories, as_of=convert_day_to_timestamp(300), record_lookup=load_records
        ),
        training_config=TrainingConfig(),
        settings=Settings(**settings),
        is_simulated=False,
        enrolled_at=np.full(len(histories), MAX_TIMESTAMP),
    )


def write_geojson(path, **rings_by_zip):
    features = [
        {
            "properties": {"ZCTA5CE20": name[1:]},
            "geometry": {"type": "Polygon", "coordinates": coordinates},
        }
        for name, coordinates in rings_by_zip.items()
    ]
    path.write_text(json.dumps({"features": features}))
    return path


def test_share_is_suppressed_if_numerator_or_complement_is_small():
    shares = [suppress_share(count, 100) for count in (0, 10, 11, 89, 90, 100)]
    assert shares == [0, None, 0.11, 0.89, None, 1]


def test_suppressed_cells_never_sum_to_small_count():
    assert suppress_partition([3, 0, 40, 20]) == [None, 0, 40, None]
    assert suppress_partition([6, 7, 40]) == [None, None, 40]
    for counts in np.random.default_rng(0).integers(0, 25, (300, 4)).tolist():
        counts[0] += 11 * is_small_count(sum(counts))  # a small total is never published
        disclosed_counts = [count for count in suppress_partition(counts) if count is not None]
        assert not any(
            map(is_small_count, [*disclosed_counts, sum(counts) - sum(disclosed_counts)])
        )


def test_nested_groups_with_small_differences_are_omitted():
    indexes = select_disclosable_indexes([5, 20, 25, 40, 95, 100], [0, 0, 30, 30, 200, 900])
    assert indexes == [1, 3, 5]


def test_callers_section_reports_counts_and_phrases():
    figures = build_callers_section(build_report_input()).figures
    assert (figures["super_users"], figures["share_of_calls"]) == (60, 600 / 900)
    assert figures["phrases"] == [{"text": "alone now", "super_users": 1, "others": 0}]


def test_callers_section_suppresses_small_cells_and_rare_labels():
    figures = build_callers_section(build_report_input()).figures
    assert figures["super_users_by_zip"] == {"27401": None, "27402": None, "27403": 42}
    housing_rows = [row for row in figures["traits"] if row["trait"] == "Housing"]
    assert [row["super_users"] for row in housing_rows] == [None, None]
    assert "Quillfeather" not in json.dumps(figures)


def test_insufficient_data_errors_state_requirement():
    with pytest.raises(InsufficientDataError, match="11 super users"):
        build_callers_section(build_report_input(super_user_count=10))
    with pytest.raises(InsufficientDataError, match=r"too short.* Export more history\.$"):
        _ = build_report_input().backtest


def test_projection_normalizes_winding_order():
    forward_rings, reversed_rings = (
        project_polygons({1: [[EXTERIOR_RING[::step], INTERIOR_RING]]})[1][0] for step in (1, -1)
    )
    assert [ring.tolist() for ring in forward_rings] == [ring.tolist() for ring in reversed_rings]
    width, height = forward_rings[0].max(axis=0)
    assert width / height == pytest.approx(np.cos(np.radians(36.5)), abs=0.001)


def test_map_requires_matching_boundaries(tmp_path):
    def get_titles(**rings_by_zip):
        path = write_geojson(tmp_path / "boundaries.json", **rings_by_zip)
        blocks = build_callers_section(build_report_input(geojson=path)).blocks
        return " ".join(block if isinstance(block, str) else block.title for block in blocks)

    assert "27403 has the most super users on the map: 42" in get_titles(z27403=[EXTERIOR_RING])
    assert "There is no map" in get_titles(z10001=[EXTERIOR_RING])


@pytest.mark.parametrize("text", ["", "[]", '{"features": []}', "zip,x\n1,2"])
def test_invalid_boundary_files_are_rejected(tmp_path, text):
    (tmp_path / "invalid.json").write_text(text)
    with pytest.raises(UserError, match=r"invalid\.json"):
        read_boundaries(tmp_path / "invalid.json")


def test_rendering_escapes_text_and_omits_inline_styles():
    text = '<b>"A" & B</b>'
    bars = alt.Chart({"values": [{"a": text, "n": 1}]}).mark_bar(clip=True)
    plot = PlotBlock(text, bars.encode(y="a:N", x="n:Q", color="n:Q"))
    table = TableBlock(text, text, [text, text], [[text, SUPPRESSED_MARKER]])
    markup = render_blocks("x", [text, table, plot, replace(plot)])
    page = html.fromstring(markup)
    assert not page.xpath("//b | //script | //style | //*[@style]")
    assert text in page.xpath("//svg//text/text()")
    assert SUPPRESSION_FOOTNOTE in page.text_content()
    ids = page.xpath("//@id")
    assert len(ids) == len(set(ids))
    assert set() < set(re.findall(r"url\(#(.+?)\)", markup)) <= set(ids)


@pytest.mark.parametrize(
    ("positive_count", "share", "lower_bound", "lead_days"),
    [(4, None, None, None), (22, 0.5, None, 9), (40, None, 0.75, 9), (44, 1, None, 9)],
)
def test_policy_summary_suppresses_small_positive_and_negative_counts(
    positive_count, share, lower_bound, lead_days
):
    estimate, rate = (
        IntervalEstimate(value=value, low=value, high=value) for value in (9, positive_count / 44)
    )
    result = PolicyResult(filled=44, became_super=rate, later_calls=estimate, lead_days=estimate)
    lane = LaneResult(places=44, followed_up=44, policies={}, verdict="")
    assert summarize_policy(BacktestPolicy.EMSRISK, result, lane)[-3:] == (
        share,
        lower_bound,
        lead_days,
    )


def test_threshold_metrics_count_first_crossing_per_patient():
    patients = np.arange(200)
    score = np.concatenate([200.0 - patients] * 2)
    outcomes = np.tile((patients < 30) | (patients >= 170), 2)
    calls = LabeledCalls(
        np.tile(patients, 2), score, score, score, outcomes, np.repeat([7, 0], 200)
    )
    assert compute_threshold_metrics(calls, [5, 50, 55]) == [(151, 50, 0.6, 0.5, 7)]


def test_curves_and_calibration_match_true_risks():
    rng = np.random.default_rng(0)
    risk = rng.beta(0.5, 4, 20_000)
    outcome = rng.random(len(risk)) < risk
    bins, points = compute_calibration_bins(outcome, risk), compute_curve_points(outcome, risk)
    assert sum(risk_bin.people for risk_bin in bins) == len(risk)
    assert [risk_bin.observed for risk_bin in bins] == pytest.approx(
        [risk_bin.predicted for risk_bin in bins], abs=0.05
    )
    assert points[-1] == (outcome.mean(), 1, 1)
    increments = np.diff([0, *(round(point.recall * outcome.sum()) for point in points)])
    assert not any(map(is_small_count, increments))


def test_every_feature_group_has_label():
    assert set(LABEL_BY_FEATURE_GROUP) == set(FeatureGroup)
