"""Users of the web application, and their roles."""

from enum import StrEnum

from pydantic import BaseModel


class UserRole(StrEnum):
    WORKER = "worker"
    SUPERVISOR = "supervisor"
    ANALYST = "analyst"  # sees only aggregates


class User(BaseModel):
    name: str
    role: UserRole
    disabled: bool
    has_password: bool

    @property
    def can_sign_in(self) -> bool:
        return self.has_password and not self.disabled
