"""Tables on Spark. Each partition is digested where it lives, by the same code as a local file."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shiftspec.language.diagnostics import Span, SpecError, fault
from shiftspec.tables.delimited import DelimitedTable
from shiftspec.tables.formats import ParquetTable
from shiftspec.tables.table import BATCH_VALUES, Batch, T, Table

MOST_COLLECTED = 5_000_000


class _Partition(Table):
    def __init__(self, label: str, decimal_comma: bool) -> None:
        self.label, self.header, self.decimal_comma = label, [], decimal_comma

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        return iter(())

    def place(self, row: int) -> str:
        return f"row {row + 1} of one partition"


class SparkTable(Table):
    def __init__(self, label: str, frame: Any, span: Span, header: Sequence[str] | None = None) -> None:
        self.label, self.span, self.header = label, span, list(header or frame.columns)
        self.frame = frame.toDF(*(f"c{place}" for place in range(len(self.header))))

    def selected(self, columns: Sequence[str]) -> Any:
        return self.frame.select(*(f"c{self.header.index(name)}" for name in columns))

    def collectable(self, columns: Sequence[str]) -> Any:
        """In the same order, and in parts small enough for a driver with Spark's default memory."""
        from pyspark.sql import functions

        if (length := self.frame.count()) > MOST_COLLECTED:
            raise fault(
                "too-large",
                f"{self.label} has over {MOST_COLLECTED:,} rows, and this spec needs them one by one",
                self.span,
                "only specs with finite variables, one real score and no clusters are counted inside Spark",
            )
        if (parts := length * len(columns) // BATCH_VALUES) < 2:
            return self.selected(columns)
        placed = self.selected(columns).withColumn("place", functions.monotonically_increasing_id())
        return placed.repartitionByRange(parts, "place").sortWithinPartitions("place").drop("place")

    @contextmanager
    def reporting_faults(self) -> Iterator[None]:
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException

        try:
            yield
        except (PySparkException, Py4JError, ConnectionError) as error:
            why = re.sub(r"\n\s+(at |\.\.\. ).*", "", str(error)).strip().rpartition("\n")[2][:200]
            raise fault("damaged-file", f"Spark cannot read {self.label}: {why}", self.span) from None

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        with self.reporting_faults():
            whole = self.collectable(columns).toArrow()
        for batch in whole.combine_chunks().to_batches(rows):
            yield dict(zip(columns, batch.columns, strict=True))

    def each_part(
        self, columns: Sequence[str], rows: int, digest: Callable[[Table, Iterable[Batch]], T], shrinks: bool
    ) -> list[T]:
        partition, names = _Partition(self.label, self.decimal_comma), list(columns)

        def in_executor(batches: Iterable[Any]) -> Iterator[Any]:
            import pyarrow as pa

            try:
                result: object = digest(
                    partition, (dict(zip(names, batch.columns, strict=True)) for batch in batches)
                )
            except SpecError as error:
                result = error
            yield pa.record_batch({"digest": [pickle.dumps(result)]})

        with self.reporting_faults():
            frame = self.selected(columns) if shrinks else self.collectable(columns)
            digests = frame.mapInArrow(in_executor, "digest binary").toLocalIterator(shrinks)
            parts = [pickle.loads(row.digest) for row in digests]
        for part in parts:
            if isinstance(part, SpecError):
                raise part
        return parts


def on_spark(table: Table, span: Span) -> Table:
    """Spreadsheets and untidy text files are small by nature, and stay where they are."""
    try:
        from pyspark.sql import SparkSession, functions
    except ImportError:
        raise fault(
            "wrong-call", "Spark is not installed", hint="install shiftspec with its `spark` extra"
        ) from None
    session = SparkSession.builder.getOrCreate()
    if isinstance(table, ParquetTable):
        frame = session.read.parquet(_literal(table.file))
    elif isinstance(table, DelimitedTable) and table.is_plain:
        schema = ", ".join(f"c{place} string" for place in range(len(table.header)))
        frame = session.read.option("columnPruning", False).csv(
            _literal(table.file),
            schema,
            table.delimiter,
            header=True,
            escape='"',
            mode="FAILFAST",
            multiLine=True,
        )
        frame = frame.where(functions.trim(functions.concat_ws("", *frame.columns)) != "")
    else:
        return table
    moved = SparkTable(table.label, frame, span, table.header)
    moved.path, moved.decimal_comma = table.path, table.decimal_comma
    return moved


def _literal(path: Any) -> str:
    return "file://" + "".join(f"\\{c}" if c in "*?[]{}\\" else c for c in str(path.absolute()))
