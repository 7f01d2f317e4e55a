"""Parquet files, spreadsheets and data frames."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shiftspec.language.diagnostics import Span, fault
from shiftspec.tables.table import Batch, Table, header_row, plain_name


class ParquetTable(Table):
    def __init__(self, path: Path, span: Span, wanted: set[str]) -> None:
        from shiftspec.tables.engine import connection, literal

        self.file, self.path, self.label, self.span = path, path, str(path), span
        with connection(self.label, span) as engine:
            self.header = engine.read_parquet(literal(path), hive_partitioning=False).columns

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        from shiftspec.tables.engine import connection, literal, scan

        with connection(self.label, self.span) as engine:
            relation = engine.read_parquet(literal(self.file), hive_partitioning=False)
            for batch in scan(relation, {name: self.header.index(name) for name in columns}, rows):
                yield {name: self.in_its_zone(name, values) for name, values in batch.items()}

    def in_its_zone(self, name: str, values: Any) -> Any:
        """DuckDB drops the time zone that the file names, and with it the local date."""
        if not getattr(values.type, "tz", None):
            return values
        from pyarrow import parquet, timestamp

        stored = parquet.read_schema(self.file).types[self.header.index(name)]
        return values.cast(timestamp(values.type.unit, stored.tz))


def _cell_text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


class SheetTable(Table):
    """The one sheet that has the wanted columns."""

    def __init__(self, path: Path, span: Span, wanted: set[str]) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        self.path, self.label = path, str(path)
        try:
            with CalamineWorkbook.from_path(path) as book:
                sheets = {
                    name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
                }
        except CalamineError as error:
            raise fault("damaged-file", f"cannot read {path}: {error}", span) from None
        heads = {
            name: [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=60)]
            for name, sheet in sheets.items()
        }
        above = {name: header_row(rows, wanted) for name, rows in heads.items() if rows}
        matches = {name: len(wanted & set(map(plain_name, heads[name][row]))) for name, row in above.items()}
        best = [name for name in matches if matches[name] == max(matches.values())]
        if not best:
            raise fault("empty-table", f"{path} is empty", span)
        if len(best) > 1 and matches[best[0]]:
            raise fault(
                "which-sheet",
                f"{path} has the wanted columns on {len(best)} sheets: {', '.join(best)}",
                span,
                "save each sheet as its own file",
            )
        self.sheet, self.above, self.header = sheets[best[0]], above[best[0]], heads[best[0]][above[best[0]]]

    def records(self) -> list[tuple[int, list[Any]]]:
        rows = enumerate(self.sheet.to_python(skip_empty_area=False), 1)
        return [
            (line, row)
            for line, row in rows
            if line > self.above + 1 and any(str(cell).strip() for cell in row)
        ]

    def place(self, row: int) -> str:
        return f"row {row + 1} (line {self.records()[row][0]} of the sheet)"

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        import pyarrow as pa

        records = self.records()
        places = {name: self.header.index(name) for name in columns}
        yield {
            name: pa.array([_cell_text(record[place]) for _, record in records], pa.string())
            for name, place in places.items()
        }


class FrameTable(Table):
    """A pandas, polars or Arrow table, or a mapping of columns. It is only read."""

    def __init__(self, label: str, frame: Any, span: Span) -> None:
        self.frame = frame.collect() if type(frame).__name__ == "LazyFrame" else frame
        names = (
            self.frame
            if isinstance(frame, Mapping)
            else self.frame.column_names
            if hasattr(type(self.frame), "column_names")
            else getattr(self.frame, "columns", None)
        )
        if names is None:
            raise fault(
                "wrong-call",
                f"{label} is a {type(frame).__name__}",
                span,
                "pass a pandas, polars, Arrow or Spark table, or a path",
            )
        self.label, self.span, self.names = label, span, list(names)
        self.header = [str(name) for name in self.names]

    def column(self, name: str) -> Any:
        import pyarrow as pa

        values = self.frame[self.names[self.header.index(name)]]
        if isinstance(values, pa.ChunkedArray | pa.Array):
            return values
        try:
            return (
                values.to_arrow() if hasattr(type(values), "to_arrow") else pa.array(values, from_pandas=True)
            )
        except (pa.ArrowException, OverflowError):  # a mix of numbers and text
            return pa.array([None if value is None else _cell_text(value) for value in values], pa.string())

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        import pyarrow as pa

        whole = {name: self.column(name) for name in columns}
        if len({len(values) for values in whole.values()}) > 1:
            raise fault("ragged-row", f"the columns of {self.label} differ in length", self.span)
        for start in range(0, len(whole[columns[0]]), rows):
            parts = {name: values[start : start + rows] for name, values in whole.items()}
            yield {
                name: part.combine_chunks() if isinstance(part, pa.ChunkedArray) else part
                for name, part in parts.items()
            }
