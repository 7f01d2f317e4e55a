"""DuckDB, which scans files. It is given names as values, never as SQL, and may not fetch extensions."""

import glob
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from shiftspec.language.diagnostics import Span, fault
from shiftspec.tables.table import Batch


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "temp_directory": "",
        }
    )


def literal(path: Path) -> str:
    return glob.escape(str(path.absolute()))


@contextmanager
def connection(label: str, span: Span) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with _database().cursor() as cursor:
            yield cursor
    except (duckdb.Error, OSError) as error:
        if isinstance(error, duckdb.InterruptException):
            raise KeyboardInterrupt from None
        raise fault(
            "damaged-file",
            f"cannot read {label}: {str(error).splitlines()[0].partition('Error: ')[2] or error}",
            span,
        ) from None


def scan(relation: Any, positions: Mapping[str, int], rows: int) -> Iterator[Batch]:
    chosen = relation.project(", ".join(f"#{position + 1}" for position in positions.values()))
    for count, batch in enumerate(chosen.to_arrow_reader(rows)):
        if count == 1:
            _database.cache_clear()  # only closing it gives back the buffers of a long scan
        yield dict(zip(positions, batch.columns, strict=True))
