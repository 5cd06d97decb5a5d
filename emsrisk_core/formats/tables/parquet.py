"""Batched reader of Parquet files. The header has line number 0."""

from itertools import chain
from pathlib import Path
from typing import IO, cast

import polars as pl
import polars.selectors as cs

from emsrisk_core.formats.tables.cells import NumberedRows, format_cell
from emsrisk_core.formats.tables.file_io import open_binary_file
from schemas.errors import UserError

ROW_BATCH_SIZE = 20_000


def read_rows(path: Path) -> NumberedRows:
    with open_binary_file(path) as stream:
        try:
            lazy_frame = pl.scan_parquet(cast(IO[bytes], stream)).unnest(cs.struct(), separator=".")
            # Cast to text, so that a date outside Python's range rejects only its row.
            lazy_frame = lazy_frame.with_columns((cs.datetime() | cs.date()).cast(pl.String))
            yield 0, lazy_frame.collect_schema().names()
            offsets = range(0, lazy_frame.select(pl.len()).collect().item(), ROW_BATCH_SIZE)
            batches = (
                lazy_frame.slice(offset, ROW_BATCH_SIZE).collect().iter_rows() for offset in offsets
            )
            for line_number, values in enumerate(chain.from_iterable(batches), 1):
                yield line_number, list(map(format_cell, values))
        except pl.exceptions.PolarsError, pl.exceptions.PanicException:
            raise UserError(
                f"{path.name} is not a valid Parquet file. Export or transfer it again."
            ) from None
