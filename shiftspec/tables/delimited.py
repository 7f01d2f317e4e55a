"""CSV and TSV. Every value is read as text: the spec, not a guess, gives its type."""

import csv
import gzip
import io
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from shiftspec.language.diagnostics import Span, SpecError, fault
from shiftspec.tables.table import Batch, Table, header_row, plain_name

HEAD_BYTES = 1 << 23
HEAD_ROWS = 60
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
csv.field_size_limit(HEAD_BYTES)


class DelimitedTable(Table):
    def __init__(self, path: Path, span: Span, wanted: set[str]) -> None:
        self.file, self.path, self.label, self.span = path, path, str(path), span
        with self.open("rb") as file:
            head = file.read(HEAD_BYTES)
        head = head[: head.rfind(b"\n")] if len(head) == HEAD_BYTES else head
        matches = from_bytes(
            head,
            cp_isolation=ENCODINGS,
            threshold=1,
            enable_fallback=False,
            preemptive_behaviour=False,
            language_threshold=2,
        )
        decoded = min(
            matches, key=lambda match: min(map(ENCODINGS.index, match.could_be_from_charset)), default=None
        )
        if decoded is None or "\0" in (text := str(decoded)[: HEAD_BYTES // 8]):
            raise fault(
                "damaged-file",
                f"{path} is not a text table",
                span,
                "save it as CSV, or name it .parquet or .xlsx if it is one",
            )
        self.encoding = decoded.encoding
        readings = {
            mark: list(
                islice(
                    csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True),
                    HEAD_ROWS,
                )
            )
            for mark in ",;\t|"
        }
        if not any(cell.strip() for row in readings[","] for cell in row):
            raise fault("empty-table", f"{path} is empty", span)

        def fit(mark: str) -> tuple[int, bool, int]:
            rows = readings[mark]
            header = rows[header_row(rows, wanted)]
            return (
                len(wanted & set(map(plain_name, header))),
                len(header) > 1,
                Counter(map(len, rows))[len(header)],
            )

        self.delimiter = max(readings, key=fit)
        self.decimal_comma = self.delimiter == ";"
        self.above = header_row(readings[self.delimiter], wanted)
        self.header = readings[self.delimiter][self.above]
        if len(self.header) == 1 and not wanted.isdisjoint([plain_name(self.header[0])]):
            self.delimiter = ";"  # a comma in a lone column can only be part of a value
        first_line = text.partition("\n")[0]
        self.is_plain = (
            self.encoding == "utf_8"
            and not self.above
            and ', "' not in text
            and text.count("\r") in (0, text.count("\n"))
            and bool(first_line)
        )

    def open(self, mode: str, **options: Any) -> IO[Any]:
        opener: Any = gzip.open if self.file.suffix == ".gz" else open
        opened: IO[Any] = opener(self.file, mode, **options)
        return opened

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows under the header that hold anything, each with the line that it starts on."""
        with self.open("rt", encoding=self.encoding, newline="") as file:
            reader, line = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True, strict=True), 1
            try:
                for place, record in enumerate(reader):
                    if place > self.above and self.holds_anything(record):
                        yield line, record
                    line = reader.line_num + 1
            except csv.Error as error:
                raise fault(
                    "damaged-file",
                    f"{self.label}, line {line}: a quotation is malformed ({error})",
                    self.span,
                ) from None
            except UnicodeError:
                raise fault(
                    "damaged-file",
                    f"{self.label} changes its text encoding after line {line}",
                    self.span,
                    "save it as UTF-8",
                ) from None

    def holds_anything(self, record: Sequence[str]) -> bool:
        return any(cell.strip() for cell in record)

    def place(self, row: int) -> str:
        return f"row {row + 1} (line {next(islice(self.records(), row, None))[0]})"

    @contextmanager
    def tidied(self) -> Iterator[Path]:
        """The same rows as plain UTF-8, each checked to be as long as the header."""
        width = len(self.header)
        needed = max(place for place, name in enumerate(self.header) if name.strip()) + 1
        with tempfile.TemporaryDirectory() as folder:
            with (Path(folder) / "rows.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=self.delimiter, lineterminator="\n")
                writer.writerow(range(width))
                for row, (line, record) in enumerate(self.records()):
                    if len(record) < needed or self.holds_anything(record[width:]):
                        raise fault(
                            "ragged-row",
                            f"{self.label}, row {row + 1} (line {line}) has {len(record)} values, "
                            f"and the header has {width}",
                            self.span,
                            "a value that contains the separator needs quotes",
                        )
                    writer.writerow([*record, *[""] * width][:width])
            yield Path(file.name)

    def scanned(self, path: Path, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        from shiftspec.tables.engine import connection, literal, scan

        names = [f"c{place}" for place in range(len(self.header))]
        with connection(self.label, self.span) as engine:
            relation = engine.read_csv(
                literal(path),
                header=True,
                auto_detect=False,
                columns=dict.fromkeys(names, "VARCHAR"),
                sep=self.delimiter,
                quotechar='"',
                escapechar='"',
                strict_mode=True,
                hive_partitioning=False,
                buffer_size=4 * HEAD_BYTES,
            )
            relation = relation.filter(
                f"coalesce({', '.join(f'nullif(trim({name}), {chr(39) * 2})' for name in names)}) is not null"
            )
            yield from scan(relation, {name: self.header.index(name) for name in columns}, rows)

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        done = 0
        if self.is_plain:
            try:
                for batch in self.scanned(self.file, columns, rows):
                    yield batch
                    done += len(batch[columns[0]])
                return
            except SpecError:
                pass  # the row-by-row reading below either copes or says exactly where the fault is
        with self.tidied() as path:
            for batch in self.scanned(path, columns, rows):
                length = len(batch[columns[0]])
                if length > done:
                    yield {name: values[done:] for name, values in batch.items()}
                done = max(0, done - length)
