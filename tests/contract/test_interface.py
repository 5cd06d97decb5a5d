"""Command, option and setting names, and the published JSON Schemas."""

import json
import re
import shutil
from pathlib import Path

from tests.contract.driver import map_concurrently
from tests.contract.snapshots import assert_matches_snapshot

SETTINGS_PATH = Path(__file__).with_name("settings.toml")


def parse_help(text):
    """Return the names in each panel of a `--help` text, without the descriptions."""
    entries_by_panel = {}
    panel_name = None
    for line in text.splitlines():
        if match := re.match(r"╭─ (\w+)", line):
            panel_name = match[1].lower()
        elif match := re.match(r"│ (\*?) {0,5}(\S.*)", line):
            name, *cells = re.split(r" {2,}", match[2])
            if panel_name == "commands":
                name, cells = name.split()[0], []
            details = " ".join(cells)
            tokens = [
                name,
                *(cell for cell in cells if cell.startswith("--")),
                *re.findall(r"<\w+(?:\|\w+)+>|\[default: [^]]*]|\[required]", details),
            ]
            entries_by_panel.setdefault(panel_name, []).append(" ".join(tokens))
    # Only the order of positional arguments is significant.
    return {
        name: entries if name == "arguments" else sorted(entries)
        for name, entries in entries_by_panel.items()
    }


def remove_descriptions(schema):
    if isinstance(schema, list):
        return [remove_descriptions(item) for item in schema]
    if isinstance(schema, dict):
        return {
            key: remove_descriptions(value)
            for key, value in schema.items()
            if not (key == "description" and isinstance(value, str))
        }
    return schema


def test_command_tree_matches_snapshot(installation):
    def read_help(command):
        return parse_help(installation.run_command(*command.split()[1:], "--help").stdout)

    help_by_command = {}
    pending_commands = ["emsrisk"]
    while pending_commands:
        command_help_pairs = zip(
            pending_commands, map_concurrently(read_help, pending_commands), strict=True
        )
        pending_commands = []
        for command, entries_by_panel in command_help_pairs:
            help_by_command[command] = entries_by_panel
            pending_commands += [
                f"{command} {name}" for name in entries_by_panel.get("commands", ())
            ]
    assert_matches_snapshot("command_tree", help_by_command)


def test_json_schemas_match_snapshot(installation):
    schema_names = ["event", "alert", "encounter", "member"]
    outputs_by_command = installation.run_json_concurrently(
        *(f"schema {name}" for name in schema_names)
    )
    assert_matches_snapshot("schemas", remove_descriptions(outputs_by_command))
    assert json.loads(installation.run_command("schema").stdout) == {
        "event": outputs_by_command["schema event"],
        "alert": outputs_by_command["schema alert"],
    }


def test_every_released_setting_is_accepted(installation):
    shutil.copy(SETTINGS_PATH, installation.directory / "emsrisk.toml")
    assert_matches_snapshot("status_stopped", installation.run_json("status"))


def test_unknown_and_invalid_settings_are_reported_by_name(installation):
    """Negative control for the previous test. Also covers redis_url without connecting to it."""
    settings_text = 'unknown_key = 1\nredis_url = "invalid"\n[team]\nunknown_key = 1\n'
    (installation.directory / "emsrisk.toml").write_text(settings_text)
    installation.environment["EMSRISK_TEAM__WORKERS"] = "invalid"
    message = installation.run_command("status", expected_status=1).stderr
    for name in (" unknown_key", "team.unknown_key", "team.workers", "redis://"):
        assert name in message
