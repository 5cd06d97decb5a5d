"""Login sessions, and the rate limit on sign-in attempts."""

import secrets

from emsrisk_core.storage.sql.connection import SqlRepository

IDLE_TIMEOUT_MINUTES = 30
MAX_SESSION_HOURS = 12
THROTTLE_WINDOW_MINUTES = 15
_MAX_ATTEMPTS_PER_NAME = 5
_MAX_ATTEMPTS_PER_ADDRESS = 50  # higher, because an office can share one IP address
_ACTIVITY_UPDATE_INTERVAL_SECONDS = 60


class LoginSessionRepository(SqlRepository):
    def create_session(self, user: str) -> str:
        """Return the new session's token. Only its keyed hash is stored."""
        token, now = secrets.token_urlsafe(32), self._clock()
        with self._sqlite.write_transaction() as connection:
            idle_cutoff = now - IDLE_TIMEOUT_MINUTES * 60
            connection.execute("DELETE FROM sessions WHERE used_at < ?", [idle_cutoff])
            connection.execute(
                "INSERT INTO sessions (token, user, began_at, used_at) VALUES (?, ?, ?, ?)",
                [self._hash_token(token), user, now, now],
            )
        return token

    def get_user_name(self, token: str, *, extend_session: bool) -> str | None:
        """Return None for an unknown or expired `token`. Polling must not `extend_session`."""
        now, token_hash = self._clock(), self._hash_token(token)
        row = self._sqlite.connection.execute(
            "SELECT user, used_at FROM sessions WHERE token = ? AND used_at > ? AND began_at > ?",
            [token_hash, now - IDLE_TIMEOUT_MINUTES * 60, now - MAX_SESSION_HOURS * 3_600],
        ).fetchone()
        if row and extend_session and now - row[1] > _ACTIVITY_UPDATE_INTERVAL_SECONDS:
            with self._sqlite.write_transaction() as connection:
                query = "UPDATE sessions SET used_at = ? WHERE token = ?"
                connection.execute(query, [now, token_hash])
        return row[0] if row else None

    def delete_session(self, token: str) -> None:
        with self._sqlite.write_transaction() as connection:
            connection.execute("DELETE FROM sessions WHERE token = ?", [self._hash_token(token)])

    def derive_csrf_token(self, session_token: str) -> str:
        return self._hash_token(f"form:{session_token}")

    def register_attempt(self, name: str, address: str) -> bool:
        """Return False if the rate limit is reached.

        The attempt is counted before the password is verified, which limits parallel attempts.
        """
        now, limits_by_key = self._clock(), self._get_attempt_limits(name, address)
        with self._sqlite.write_transaction() as connection:
            window_start = now - THROTTLE_WINDOW_MINUTES * 60
            connection.execute("DELETE FROM sign_in_attempts WHERE at < ?", [window_start])
            count_query = "SELECT count(*) FROM sign_in_attempts WHERE who = ?"
            for key, limit in limits_by_key.items():
                if connection.execute(count_query, [key]).fetchone()[0] >= limit:
                    return False
            rows = [(key, now) for key in limits_by_key]
            connection.executemany("INSERT INTO sign_in_attempts (who, at) VALUES (?, ?)", rows)
        return True

    def reset_attempts(self, name: str, address: str = "") -> None:
        """Delete all attempts for `name`, and the last attempt from `address`, which succeeded."""
        with self._sqlite.write_transaction() as connection:
            connection.execute(
                "DELETE FROM sign_in_attempts WHERE who = ? OR rowid = "
                "(SELECT max(rowid) FROM sign_in_attempts WHERE who = ?)",
                list(self._get_attempt_limits(name, address)),
            )

    def _get_attempt_limits(self, name: str, address: str) -> dict[str, int]:
        return {
            self._hash_token(f"name:{name.strip().casefold()}"): _MAX_ATTEMPTS_PER_NAME,
            self._hash_token(f"address:{address}"): _MAX_ATTEMPTS_PER_ADDRESS,
        }

    def _hash_token(self, token: str) -> str:
        return self._keyring.derive_token(token.encode())
