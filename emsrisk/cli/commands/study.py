"""The `study` commands, which replicate published study designs on local data."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from emsrisk.cli.options import (
    ColumnMapOption,
    DayFirstOption,
    IdentityRuleOption,
    InputPathsArgument,
    JsonOption,
)
lazy from batch.datasets.file_source import FileSource
lazy from batch.datasets.loaded_files import require_patients
lazy from batch.studies.guilford.rendering import build_guilford_document
lazy from batch.studies.guilford.study import run_guilford_study
lazy from batch.studies.maine.rendering import build_maine_document
lazy from batch.studies.maine.study import run_maine_study
lazy from batch.studies.medicaid.rendering import build_medicaid_document
lazy from batch.studies.medicaid.study import run_medicaid_study
lazy from batch.studies.optional_dependencies import require_libraries
lazy from batch.studies.return72.rendering import build_return72_document
lazy from batch.studies.return72.study import run_return72_study
lazy from batch.training.config import TrainingConfig
lazy from emsrisk.cli.console import show_spinner
lazy from emsrisk.cli.study_io import load_study_population, write_study_result
lazy from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk_core.formats.tables.writer import check_output_path

HtmlOutputOption = Annotated[
    Path | None, Option("--out", metavar="X.html", help="Also write the results to this HTML file.")
]

commands = Typer()
study_commands = Typer(help="Replicate a published study on your data.", no_args_is_help=True)
commands.add_typer(study_commands, name="study")


@study_commands.command("guilford")
def run_guilford_command(
    input_paths: InputPathsArgument,
    output_path: HtmlOutputOption = None,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict new super users from a year of calls, as in the Guilford County report."""
    settings = load_settings()
    training_config = TrainingConfig.from_settings(settings)
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    population = load_study_population(source, settings, output_path)
    require_patients(population.files)
    with show_spinner("Tuning and testing"):
        result = run_guilford_study(population.dataset, training_config)
    document = build_guilford_document(result, _get_file_names(input_paths))
    write_study_result(result, document, output_path, as_json)


@study_commands.command("maine")
def run_maine_command(
    input_paths: InputPathsArgument,
    output_path: HtmlOutputOption = None,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict emergency department visits over six months, as in a study of Maine."""
    settings = load_settings()
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    population = load_study_population(source, settings, output_path)
    with show_spinner("Fitting and testing"):
        result = run_maine_study(population, settings.seed)
    document = build_maine_document(result, _get_file_names(input_paths))
    write_study_result(result, document, output_path, as_json)


@study_commands.command("medicaid")
def run_medicaid_command(
    input_paths: InputPathsArgument,
    output_path: HtmlOutputOption = None,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict acute care and cost over six months, as in a study of Medicaid members.

    Requires the `studies` extra.
    """
    require_libraries("xgboost")
    settings = load_settings()
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    population = load_study_population(source, settings, output_path)
    with show_spinner("Fitting and testing"):
        result = run_medicaid_study(population, settings.seed)
    document = build_medicaid_document(result, _get_file_names(input_paths))
    write_study_result(result, document, output_path, as_json)


@study_commands.command("return72")
def run_return72_command(
    input_paths: InputPathsArgument,
    output_path: HtmlOutputOption = None,
    second_site_paths: Annotated[
        list[Path] | None,
        Option(
            "--second-site",
            metavar="FILE",
            exists=True,
            help="Also test the model, without refitting, on another site's file. Repeatable.",
        ),
    ] = None,
    review_path: Annotated[
        Path | None,
        Option(
            "--review",
            metavar="X.xlsx|X.csv",
            help="Write the highest- and lowest-scored returns, with their ids, for chart review.",
        ),
    ] = None,
    column_mappings: ColumnMapOption = None,
    day_first: DayFirstOption = False,
    identity_rule: IdentityRuleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict a return with admission within 72 hours, as in a study of three hospitals.

    Requires the `studies` extra.
    """
    require_libraries("xgboost", "autograd")
    settings = load_settings()
    second_site_paths = second_site_paths or []
    if output_path:
        check_output_path(output_path, second_site_paths, [".html"])
    if review_path:
        check_output_path(review_path, [*input_paths, *second_site_paths])
    source = FileSource(input_paths, column_mappings, day_first, identity_rule)
    population = load_study_population(source, settings, output_path)
    second_site_population = None
    if second_site_paths:
        second_source = FileSource(second_site_paths, column_mappings, day_first, identity_rule)
        second_site_population = load_study_population(second_source, settings)
    with show_spinner("Clustering, fitting and testing"):
        result = run_return72_study(population, settings.seed, second_site_population, review_path)
    document = build_return72_document(
        result, _get_file_names(input_paths), _get_file_names(second_site_paths)
    )
    write_study_result(result, document, output_path, as_json)


def _get_file_names(paths: list[Path]) -> list[str]:
    return [path.name for path in paths]
