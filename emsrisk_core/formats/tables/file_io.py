"""Opens plain or gzipped files, and converts read errors to UserError."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import chardet

from schemas.errors import UserError

MAX_LINE_CHARS = 1_000_000
SUPPORTED_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
READ_BLOCK_BYTES = 64 * 1024

type BinaryStream = gzip.GzipFile | io.BufferedReader


@contextmanager
def open_binary_file(path: Path) -> Iterator[BinaryStream]:
    try:
        with gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise UserError(
            f"{path.name} is truncated or is not a valid gzip file. Export or transfer it again."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@contextmanager
def open_text_file(path: Path) -> Iterator[TextIO]:
    with open_binary_file(path) as stream:
        if not (encoding := _detect_encoding(stream)):
            raise UserError(
                f"{path.name} is not a CSV or other text file. Save it again as CSV in UTF-8, or "
                "rename it with the suffix of its format, such as .xlsx or .parquet."
            )
        stream.seek(0)
        try:
            with io.TextIOWrapper(stream, encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise UserError(f"{path.name} has mixed encodings. Save it again in UTF-8.") from None


def _detect_encoding(stream: BinaryStream) -> str | None:
    # ASCII blocks do not identify the encoding, so the sample starts at the first non-ASCII block.
    blocks = iter(partial(stream.read, READ_BLOCK_BYTES), b"")
    sample = next((block for block in blocks if not block.isascii()), b"")
    sample += stream.read(READ_BLOCK_BYTES)
    if not sample:
        stream.seek(0)
        sample = stream.read(READ_BLOCK_BYTES)
    detection = chardet.detect(
        sample, include_encodings=SUPPORTED_ENCODINGS, no_match_encoding="cp1252"
    )
    return detection["encoding"]
