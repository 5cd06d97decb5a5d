"""User accounts. Passwords are hashed with Argon2, and one-time links with a keyed hash."""

import re
import secrets
import sqlite3
from functools import cache

from pwdlib import PasswordHash

from emsrisk_core.storage.sql.connection import SqlRepository
from schemas.errors import UserError
from schemas.users import User, UserRole

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 12, 256
LINK_LIFETIME_HOURS = 48
_USER_NAME_PATTERN = re.compile(r"\w[\w .@'-]{0,63}")
_PASSWORD_HASHER = PasswordHash.recommended()
_USER_QUERY = "SELECT name, role, disabled, password IS NOT NULL FROM users"


class UserRepository(SqlRepository):
    def list_users(self) -> list[User]:
        rows = self._sqlite.connection.execute(f"{_USER_QUERY} ORDER BY name")
        return [_parse_user(row) for row in rows]

    def find_user(self, name: str) -> User | None:
        query = f"{_USER_QUERY} WHERE name = ?"
        row = self._sqlite.connection.execute(query, [name.strip()]).fetchone()
        return _parse_user(row) if row else None

    def require_user(self, name: str) -> User:
        if user := self.find_user(name):
            return user
        raise UserError("There is no account with that name. `emsrisk users` lists them.")

    def create_user(self, name: str, role: UserRole, password: str | None = None) -> User:
        """Without a `password`, the account cannot sign in until a one-time link sets one."""
        if not _USER_NAME_PATTERN.fullmatch(name := name.strip()):
            raise UserError("A name is up to 64 letters, digits, spaces and the marks . @ ' -")
        password_hash = None if password is None else _hash_password(password)
        try:
            with self._sqlite.write_transaction() as connection:
                query = "INSERT INTO users (name, role, password) VALUES (?, ?, ?)"
                connection.execute(query, [name, role, password_hash])
        except sqlite3.IntegrityError:
            raise UserError("There is an account with that name already.") from None
        return self.require_user(name)

    def set_password(self, name: str, password: str) -> None:
        self._update_column(name, "password", _hash_password(password))

    def set_role(self, name: str, role: UserRole) -> None:
        self._update_column(name, "role", role)

    def set_disabled(self, name: str, is_disabled: bool) -> None:
        """Accounts are disabled instead of deleted, because the audit log refers to them."""
        self._update_column(name, "disabled", is_disabled)

    def authenticate_user(self, name: str, password: str) -> User | None:
        """Verify a dummy hash for an unknown `name`, so that timing does not reveal accounts."""
        query = "SELECT password FROM users WHERE name = ? AND NOT disabled"
        row = self._sqlite.connection.execute(query, [name.strip()]).fetchone()
        password_hash = row[0] if row else None
        is_valid = _PASSWORD_HASHER.verify(
            password[: MAX_PASSWORD_LENGTH + 1], password_hash or _get_dummy_hash()
        )
        return self.find_user(name) if is_valid and password_hash else None

    def has_supervisor(self) -> bool:
        users = self.list_users()
        return any(user.role is UserRole.SUPERVISOR and user.can_sign_in for user in users)

    def create_link(self, name: str | None) -> str:
        """Return a one-time password token. If `name` is None, it creates the first supervisor."""
        token = secrets.token_urlsafe(24)
        expires_at = self._clock() + LINK_LIFETIME_HOURS * 3_600
        with self._sqlite.write_transaction() as connection:
            connection.execute("DELETE FROM links WHERE user IS ? COLLATE NOCASE", [name])
            connection.execute(
                "INSERT INTO links (token, user, expires_at) VALUES (?, ?, ?)",
                [self._keyring.derive_token(token.encode()), name, expires_at],
            )
        return token

    def get_link_owner(self, token: str) -> str | None:
        """Return the account name for `token`, or None if it creates the first supervisor."""
        query = "SELECT user FROM links WHERE token = ? AND expires_at > ?"
        parameters = [self._keyring.derive_token(token.encode()), self._clock()]
        row = self._sqlite.connection.execute(query, parameters).fetchone()
        if not row or (row[0] is None and self.has_supervisor()):
            raise UserError("This link has been used or has expired. Ask for a new one.")
        name: str | None = row[0]
        if name and self.require_user(name).disabled:
            raise UserError("This account is disabled. Ask a supervisor to enable it.")
        return name

    def redeem_link(self, token: str, name: str, password: str) -> User:
        with self._sqlite.write_transaction() as connection:
            if owner := self.get_link_owner(token):
                self.set_password(owner, password)
            else:
                self.create_user(name, UserRole.SUPERVISOR, password)
                connection.execute("DELETE FROM links WHERE user IS NULL")
        return self.require_user(owner or name)

    def _update_column(self, name: str, column: str, value: object) -> None:
        """Any update also revokes the account's sessions and links."""
        name = self.require_user(name).name
        with self._sqlite.write_transaction() as connection:
            connection.execute(f"UPDATE users SET {column} = ? WHERE name = ?", [value, name])
            connection.execute("DELETE FROM sessions WHERE user = ?", [name])
            connection.execute("DELETE FROM links WHERE user = ?", [name])


def _parse_user(row: tuple[str, str, int, int]) -> User:
    name, role, is_disabled, has_password = row
    return User(name=name, role=UserRole(role), disabled=is_disabled, has_password=has_password)


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise UserError(
            f"Choose a password of {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters."
        )
    return _PASSWORD_HASHER.hash(password)


@cache
def _get_dummy_hash() -> str:
    return _PASSWORD_HASHER.hash(secrets.token_hex())
