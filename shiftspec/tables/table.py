"""What every kind of table offers, and how a spec's paths and frames become tables."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from shiftspec.language.diagnostics import Span, choices, fault, suggestion

Batch: TypeAlias = Mapping[str, Any]  # Arrow arrays, by column name
T = TypeVar("T")
BATCH_VALUES = 2_000_000


def plain_name(header: str) -> str:
    """Case and stray spaces do not tell columns apart."""
    return " ".join(header.replace("\ufeff", "").split()).casefold()


class Table(ABC):
    label: str
    header: Sequence[str]
    path: Path | None = None
    decimal_comma = False

    @abstractmethod
    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        """About `rows` rows at a time."""

    def place(self, row: int) -> str:
        """Where a row, counted from 0, is to be found."""
        return f"row {row + 1}"

    def each_part(
        self,
        columns: Sequence[str],
        rows: int,
        digest: Callable[["Table", Iterable[Batch]], T],
        shrinks: bool,
    ) -> list[T]:
        """Digest the table in whatever parts its engine keeps it.

        `shrinks`: a digest is far smaller than its rows.
        """
        return [digest(self, self.batches(columns, rows))]

    @cached_property
    def spellings(self) -> Mapping[str, list[str]]:
        found: dict[str, list[str]] = {}
        for header in self.header:
            found.setdefault(plain_name(header), []).append(header)
        return found

    def find(self, name: str, span: Span) -> str | None:
        same = self.spellings.get(plain_name(name), [])
        if len(same) > 1:
            raise fault(
                "repeated-column",
                f"{self.label} has {len(same)} columns called `{name}`",
                span,
                "rename or remove all but one",
            )
        return next(iter(same), None)

    def require(self, name: str, span: Span) -> str:
        if (found := self.find(name, span)) is None:
            raise fault(
                "missing-column",
                f"{self.label} has no column `{name}`",
                span,
                choices(name, [h for h in self.header if h]),
            )
        return found


def tables_at(
    pattern: str, folder: Path, span: Span, wanted: Iterable[str] = (), engine: str = "duckdb"
) -> list[Table]:
    """`wanted` are column names that help to find a header under a title."""
    from shiftspec.tables.delimited import DelimitedTable
    from shiftspec.tables.formats import ParquetTable, SheetTable

    try:
        literal = folder / pattern
        paths = (
            [literal]
            if literal.is_file()
            else sorted(
                p
                for name in glob.glob(pattern, root_dir=folder, recursive=True)
                if (p := folder / name).is_file()
            )
        )
        if not paths:
            near = (
                [str(Path(pattern).with_name(p.name)) for p in literal.parent.iterdir()]
                if literal.parent.is_dir() and not literal.is_dir()
                else []
            )
            hint = (
                f'to read every file in it, write "{pattern.rstrip("/")}/*"'
                if literal.is_dir()
                else suggestion(pattern, near[:2000], "paths are relative to the spec")
            )
            raise fault("missing-file", f"there is no file {literal}", span, hint)
        tables: list[Table] = []
        for path in paths:
            suffix = path.suffix.lower()
            kind = (
                ParquetTable
                if suffix in (".parquet", ".pq")
                else SheetTable
                if suffix in (".xlsx", ".xlsm", ".xls", ".ods")
                else DelimitedTable
            )
            tables.append(kind(path, span, {plain_name(name) for name in wanted}))
    except (OSError, ValueError, EOFError) as error:
        raise fault(
            "unreadable-file", f"cannot read {pattern}: {getattr(error, 'strerror', None) or error}", span
        ) from None
    if engine == "spark":
        from shiftspec.tables.spark import on_spark

        return [on_spark(table, span) for table in tables]
    return tables


def table_of_frame(name: str, frame: Any, span: Span) -> Table:
    if type(frame).__module__.startswith("pyspark"):
        from shiftspec.tables.spark import SparkTable

        return SparkTable(f"the table given for `{name}`", frame, span)
    from shiftspec.tables.formats import FrameTable

    return FrameTable(f"the table given for `{name}`", frame, span)


def header_row(rows: Sequence[Sequence[str]], wanted: Iterable[str]) -> int:
    """The first row that names the most wanted columns; failing that, the first that is about as full
    as any.
    """
    names = set(wanted)
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return max(
        range(len(rows)),
        key=lambda k: (
            len(names & set(map(plain_name, rows[k]))),
            filled[k] >= max(filled) - (max(filled) > 3),
            -k,
        ),
    )
