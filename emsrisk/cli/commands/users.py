"""Commands that manage the accounts of the web application."""

import sys
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from emsrisk.cli.options import JsonOption
lazy from emsrisk.cli.console import show_rows
lazy from emsrisk.cli.context import get_operator_name, open_database
lazy from emsrisk_core.storage.database import Database
lazy from schemas.users import UserRole

RoleName = Literal["worker", "supervisor", "analyst"]
UsernameArgument = Annotated[str, Argument(metavar="name", help="The account's username.")]
PasswordStdinOption = Annotated[
    bool,
    Option(
        "--password-stdin", help="Read the password from standard input instead of printing a link."
    ),
]

commands = Typer()
user_commands = Typer()
commands.add_typer(user_commands, name="users")


@user_commands.callback(invoke_without_command=True)
def run_list_users_command(context: Context, as_json: JsonOption = False) -> None:
    """List or manage the accounts of the web application."""
    if not context.invoked_subcommand:
        users = open_database().users.list_users()
        show_rows(users, as_json, "There are no accounts. `emsrisk users add` creates one.")


@user_commands.command("add")
def run_add_user_command(
    username: UsernameArgument,
    role: Annotated[RoleName, Option(help="The account's role.")] = "worker",
    use_stdin: PasswordStdinOption = False,
) -> None:
    """Create an account, and print a one-time link that sets its password."""
    db = _open_audited_database("added a user")
    user = db.users.create_user(username, UserRole(role), _read_password() if use_stdin else None)
    if not use_stdin:
        _print_password_link(db, user.name)


@user_commands.command("reset")
def run_reset_password_command(
    username: UsernameArgument, use_stdin: PasswordStdinOption = False
) -> None:
    """Print a one-time link that sets a new password, and clear any sign-in lockout."""
    db = _open_audited_database("reset a password")
    if use_stdin:
        db.users.set_password(username, _read_password())
    else:
        _print_password_link(db, db.users.require_user(username).name)
    db.login_sessions.reset_attempts(username)


@user_commands.command("role")
def run_set_role_command(
    username: UsernameArgument, role: Annotated[RoleName, Argument(help="The new role.")]
) -> None:
    """Change an account's role."""
    _open_audited_database("changed a role").users.set_role(username, UserRole(role))


@user_commands.command("disable")
def run_disable_user_command(username: UsernameArgument) -> None:
    """End an account's sessions, and block further sign-ins."""
    _open_audited_database("disabled a user").users.set_disabled(username, True)


@user_commands.command("enable")
def run_enable_user_command(username: UsernameArgument) -> None:
    """Allow a disabled account to sign in again."""
    _open_audited_database("enabled a user").users.set_disabled(username, False)


def _open_audited_database(action: str) -> Database:
    """Open the database, and record `action` in the audit log."""
    db = open_database()
    db.audit.record_access(get_operator_name(), action)
    return db


def _read_password() -> str:
    return sys.stdin.readline().rstrip("\r\n")


def _print_password_link(db: Database, username: str) -> None:
    print(f"{db.settings.web.public_url or ''}/welcome/{db.users.create_link(username)}")
