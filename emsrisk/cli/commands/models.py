"""Commands that train models and manage model versions."""

from typing import Annotated

from typer import Argument, Context, Typer

from emsrisk.cli.options import JsonOption
lazy from batch.jobs.model_versions import list_model_versions, roll_back_model
lazy from batch.jobs.nightly import run_nightly_job
lazy from batch.report.publishing import refresh_report
lazy from emsrisk.cli.console import show_fields, show_rows, show_spinner
lazy from emsrisk.cli.context import open_database

commands = Typer()
model_version_commands = Typer()
commands.add_typer(model_version_commands, name="models")


@commands.command("nightly")
def run_nightly_command(as_json: JsonOption = False) -> None:
    """Run the nightly job now: retrain, update the thresholds and rescore all patients.

    Running workers load the result without a restart.
    """
    with show_spinner("Connecting") as set_label:
        db = open_database()
        result = run_nightly_job(db, set_label)
        set_label("Refreshing the report")
        refresh_report(db)
    show_fields(result, as_json)


@model_version_commands.callback(invoke_without_command=True)
def run_list_models_command(context: Context, as_json: JsonOption = False) -> None:
    """List the model versions, or roll back to one."""
    if context.invoked_subcommand:
        return
    show_rows(
        list_model_versions(open_database()),
        as_json,
        "No model has been trained. `emsrisk nightly` trains one.",
        lambda summary: {
            "version": summary.version + (" (live)" if summary.current else ""),
            "data": f"{summary.trained_from:%Y-%m-%d} to {summary.trained_as_of:%Y-%m-%d}",
            "last_action": summary.events[-1].action,
            "reason": summary.events[-1].why,
        },
    )


@model_version_commands.command("rollback")
def run_rollback_command(
    version: Annotated[
        str | None,
        Argument(help="A version from `emsrisk models`. Default: the previous live version."),
    ] = None,
) -> None:
    """Make an earlier model version live, and recompute the thresholds for it."""
    print(f"{roll_back_model(open_database(), version)} is live.")
