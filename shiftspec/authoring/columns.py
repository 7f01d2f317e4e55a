"""What a table's columns look like, from its first rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

from shiftspec.language.diagnostics import NOWHERE, fault
from shiftspec.language.scope import canonical_level
from shiftspec.law.rows import Array
from shiftspec.tables import values
from shiftspec.tables.table import plain_name, tables_at

ROWS_READ = 200_000
FEW_CODES = 7


@frozen(eq=False, slots=False)
class Column:
    header: str
    raw: Any
    decimal_comma: bool

    @cached_property
    def numbers(self) -> Array | None:
        with suppress(values.BadValue):
            return values.numbers(self.raw, (), self.decimal_comma)
        return None

    @cached_property
    def counts(self) -> Mapping[str, int]:
        """Of each value but blank. A number's are counted only while they could be codes."""
        if self.numbers is not None:
            found, counts = np.unique(self.numbers[~np.isnan(self.numbers)], return_counts=True)
            return dict(zip((f"{value:.15g}" for value in found[:5000]), counts.tolist(), strict=False))
        texts, which = values.distinct_texts(self.raw)
        tally: dict[str, int] = {}
        for text, count in zip(texts, np.bincount(which).tolist(), strict=True):
            if not values.is_blank(text, ()):
                tally[canonical_level(text)] = tally.get(canonical_level(text), 0) + count
        return tally

    @property
    def filled(self) -> int:
        return sum(self.counts.values()) if self.numbers is None else int((~np.isnan(self.numbers)).sum())

    @property
    def is_whole(self) -> bool:
        return self.numbers is not None and bool((np.nan_to_num(self.numbers) % 1 == 0).all())

    @property
    def is_probability(self) -> bool:
        return (
            self.numbers is not None
            and not self.is_whole
            and 0 <= np.nanmin(self.numbers) <= np.nanmax(self.numbers) <= 1
        )

    @cached_property
    def is_date(self) -> bool:
        with suppress(values.BadValue):
            return self.numbers is None and values.DateReader(())(self.raw[:500]) is not None
        return False


def kind_of(columns: Sequence[Column]) -> str:
    """The type that suits a column in every table that has it."""
    levels = {level.casefold() for column in columns for level in column.counts}
    if levels and any(levels <= pair for pair in ({"0", "1"}, {"no", "yes"}, {"false", "true"})):
        return "binary"
    if all(column.is_date for column in columns):
        return "date"
    numeric = all(column.numbers is not None for column in columns)
    return (
        "real"
        if numeric and (len(levels) > FEW_CODES or not all(column.is_whole for column in columns))
        else "category"
    )


def columns_of(path: str) -> dict[str, Column]:
    table = tables_at(path, Path(), NOWHERE)[0]
    headers = [table.require(name, NOWHERE) for name in table.header if name.strip()]
    batches = table.batches(headers, max(1000, min(ROWS_READ, 10**7 // len(headers))))
    first = next(batches, None)
    if first is None or not len(first[headers[0]]):
        raise fault("empty-table", f"{path} has no rows")
    usable = (name for name in headers if not values.is_nested(first[name]))
    return {plain_name(name): Column(name.strip(), first[name], table.decimal_comma) for name in usable}
