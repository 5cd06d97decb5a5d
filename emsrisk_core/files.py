"""Atomic, durable file writes with owner-only permissions."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from schemas.errors import UserError

TEMPORARY_FILE_PREFIX = ".draft-"


@contextmanager
def open_atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file with mode 0600 that replaces `path` if the block succeeds."""
    descriptor, temporary_name = tempfile.mkstemp(dir=path.parent, prefix=TEMPORARY_FILE_PREFIX)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(temporary_name).replace(path)
    finally:
        Path(temporary_name).unlink(missing_ok=True)


def write_file_atomically(path: Path, content: bytes) -> None:
    """Raise UserError if `path` cannot be written."""
    try:
        with open_atomic_file(path) as file:
            file.write(content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
