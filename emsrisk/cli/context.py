"""The database connection and the operator identity that commands use."""

from getpass import getuser

from emsrisk.runtime.settings_loader import load_settings
lazy from emsrisk.runtime.discovery import connect_database
lazy from emsrisk_core.storage.database import Database


def get_operator_name() -> str:
    """Return the actor name that the journal and the audit log record for this OS user."""
    return f"{getuser()} (command line)"


def open_database() -> Database:
    return connect_database(load_settings())
