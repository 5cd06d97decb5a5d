"""Super user counts by ZIP code, as a bar chart and, if `geojson` is set, a choropleth map."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import altair as alt
import numpy as np

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    DocumentBlock,
    PlotBlock,
)
from batch.evaluation.suppression import suppress_partition
from batch.report.callers.profiles import get_latest_values
from emsrisk_core.domain.primitives import BoolArray, FloatArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import MISSING_CODE
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE
from emsrisk_core.formats.reference.boundaries import Polygon, read_boundaries

_MAX_BAR_COUNT = 12
_LABEL_BACKGROUND_SVG_PATH = "M-1,-.38H1V.38H-1Z"  # a rectangle
_MAP_WIDTH_PIXELS = 640
_MAP_HEIGHT_PIXELS = 450

type CountByZipCode = Mapping[int, int | None]


def count_super_users_by_zip(histories: Histories, is_super_user: BoolArray) -> CountByZipCode:
    """Return suppressed counts, omitting ZIP codes with fewer than MIN_CELL_SIZE patients."""
    codes = get_latest_values(histories, "zip_code")
    unique_codes, patient_counts = np.unique(codes[codes != MISSING_CODE], return_counts=True)
    disclosable_codes = unique_codes[patient_counts >= MIN_CELL_SIZE].tolist()
    super_user_codes = codes[is_super_user]
    counts = [int((super_user_codes == code).sum()) for code in disclosable_codes]
    suppressed_counts = suppress_partition([*counts, len(super_user_codes) - sum(counts)])
    return dict(zip(disclosable_codes, suppressed_counts[:-1], strict=True))


def build_geography_blocks(
    count_by_zip: CountByZipCode, super_user_count: int, geojson_path: Path | None
) -> Iterator[DocumentBlock]:
    nonzero_counts = ((count, code) for code, count in count_by_zip.items() if count)
    top_zip_counts = sorted(nonzero_counts, reverse=True)[:_MAX_BAR_COUNT]
    if not top_zip_counts:
        yield f"A map needs the patients' ZIP codes, and {MIN_CELL_SIZE} super users in one."
        return
    if geojson_path:
        boundaries_by_zip = read_boundaries(geojson_path)
        polygons_by_zip = {
            code: area for code, area in boundaries_by_zip.items() if code in count_by_zip
        }
        if any(count_by_zip[code] for code in polygons_by_zip):
            yield _plot_choropleth(polygons_by_zip, count_by_zip)
        else:
            yield "There is no map: the GeoJSON file has none of the ZIP codes charted below."
    rows = [{"zip": f"{code:05}", "people": count} for count, code in top_zip_counts]
    bars = alt.Chart({"values": rows}, height=alt.Step(18)).encode(
        alt.X("people:Q", title="Super users (people)").axis(tickMinStep=1, tickCount=8),
        alt.Y("zip:N", title="ZIP code", sort=None),
    )
    top_three_zip_counts = top_zip_counts[:3]
    yield PlotBlock(
        f"{sum(count for count, _ in top_three_zip_counts) / super_user_count:.0%} "
        "of super users live in "
        f"{', '.join(f'{code:05}' for _, code in top_three_zip_counts)}",
        bars.mark_bar()
        + bars.mark_text(align="left", dx=4, color=TEXT_COLOR).encode(text="people:Q"),
        "By the ZIP code last recorded." + ("" if geojson_path else " Give --geojson for a map."),
    )


def project_polygons(
    polygons_by_zip: Mapping[int, list[Polygon]],
) -> dict[int, list[list[FloatArray]]]:
    """Project `polygons_by_zip` to pixel coordinates, with a normalized winding order.

    A planar projection is accurate enough for a county. A spherical one would fill the exterior of
    a ring with the wrong winding order.
    """
    ring_arrays_by_zip = {
        code: [[np.array([point[:2] for point in ring]) for ring in polygon] for polygon in area]
        for code, area in polygons_by_zip.items()
    }
    points = np.concatenate(
        [polygon[0] for area in ring_arrays_by_zip.values() for polygon in area]
    )
    (west, south), (east, north) = points.min(axis=0), points.max(axis=0)
    longitude_scale = np.cos(np.radians((south + north) / 2)) if abs(north) <= 90 else 1
    width, height = (east - west) * longitude_scale, north - south
    scale = 1 / max(width / _MAP_WIDTH_PIXELS, height / _MAP_HEIGHT_PIXELS, 1e-12)

    def project_ring(ring: FloatArray, is_hole: bool) -> FloatArray:
        projected: FloatArray = ((ring - (west, north)) * (longitude_scale * scale, -scale)).round(
            1
        )
        return projected[::-1] if (_compute_signed_area(projected) > 0) == is_hole else projected

    return {
        code: [
            [project_ring(ring, index > 0) for index, ring in enumerate(polygon)]
            for polygon in area
        ]
        for code, area in ring_arrays_by_zip.items()
    }


def _plot_choropleth(
    polygons_by_zip: Mapping[int, list[Polygon]], count_by_zip: CountByZipCode
) -> PlotBlock:
    shapes, labels = [], []
    max_count, max_code = max((count_by_zip[code] or 0, code) for code in polygons_by_zip)
    for code, area in project_polygons(polygons_by_zip).items():
        outline = [[ring.tolist() for ring in polygon] for polygon in area]
        geometry = {"type": "MultiPolygon", "coordinates": outline}
        shapes.append({"type": "Feature", "geometry": geometry, "people": count_by_zip[code]})
        if count_by_zip[code]:
            largest_ring = max((polygon[0] for polygon in area), key=_compute_signed_area)
            x, y = _compute_centroid(largest_ring)
            labels.append({"zip": f"{code:05}", "x": x, "y": y})
    area_layer = alt.Chart({"values": shapes})
    fill = alt.Fill("people:Q", title="Super users (people)").scale(
        domain=[0, max_count], range=["#cfe6e1", ACCENT_COLOR], interpolate="lab"
    )
    label_layer = alt.Chart({"values": labels}).encode(longitude="x:Q", latitude="y:Q")
    layers = alt.layer(
        area_layer.mark_geoshape(fill="white", stroke=MUTED_COLOR, strokeWidth=0.4),
        area_layer.transform_filter("isValid(datum.people)")
        .mark_geoshape(stroke=MUTED_COLOR, strokeWidth=0.4)
        .encode(fill),
        label_layer.mark_point(
            shape=_LABEL_BACKGROUND_SVG_PATH, size=900, fill="white", opacity=0.85, stroke=None
        ),
        label_layer.mark_text(fontSize=10, color=TEXT_COLOR).encode(text="zip:N"),
    )
    return PlotBlock(
        f"ZIP code {max_code:05} has the most super users on the map: {max_count:,}",
        layers.project("identity").properties(width=_MAP_WIDTH_PIXELS, height=_MAP_HEIGHT_PIXELS),
        "North is up. The count is hidden in the white areas. An area with very few patients is "
        "left out.",
    )


def _compute_cross_products(ring: FloatArray) -> FloatArray:
    next_points = np.roll(ring, -1, axis=0)
    return ring[:, 0] * next_points[:, 1] - next_points[:, 0] * ring[:, 1]


def _compute_signed_area(ring: FloatArray) -> float:
    """Return the area of `ring`, with a sign that depends on its winding order."""
    return float(_compute_cross_products(ring).sum() / 2)


def _compute_centroid(ring: FloatArray) -> list[float]:
    moments = _compute_cross_products(ring) @ (ring + np.roll(ring, -1, axis=0))
    area = _compute_signed_area(ring)
    centroid = moments / (6 * area) if area else ring[0]
    return [float(coordinate) for coordinate in centroid]
