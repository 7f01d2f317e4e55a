"""A large Parquet file, counted into cells inside DuckDB.

The engine only groups raw values. Each cell's least and greatest then pass through the same digest as any
row, so that checks and tests are written once.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from shiftspec.language.expr import Const, Variable, base_variables, walk
from shiftspec.law.cells import COMMON, FEW_ROWS, TIES_ALLOWED, heaviest_bin
from shiftspec.law.rows import Rows, is_blank
from shiftspec.tables import values
from shiftspec.tables.digest import Digest, Recipe, digested
from shiftspec.tables.engine import connection, literal
from shiftspec.tables.formats import ParquetTable

ROWS_AT_ONCE = 8_000_000
MOST_CUTS = 40
KEPT_BITS = 11
SPLITTER = 2.0 ** (53 - KEPT_BITS) + 1  # rounds a float to so many (Veltkamp's method)


class NeedsRows(Exception):
    """Cells would lose something, or hold a fault whose row must be named."""


def _bin_keys(column: str, variable: Variable, cuts: Sequence[float], kind: str) -> list[str]:
    """The bins nest in those of `law.cells`, and none holds a cut."""
    number = f"{column}::double"
    size = f"(abs({number}) / (1 - {number}))" if variable.type.limits == (0, 1) else number
    scaled = f"({size} * '{SPLITTER!r}'::double)"
    rounded = f"({scaled} - ({scaled} - {size}))"
    sides = [f"({column} {sign} '{cut!r}'::{kind})::int" for cut in cuts for sign in (">", ">=")]
    return [rounded, f"{size} < {rounded}", f"isnan({number})", " + ".join(["0::int", *sides])]


def _cells(relation: Any, recipe: Recipe, places: Mapping[str, int], real: Variable | None) -> Any:
    """For each cell: the least value of each column, the greatest, the real one's mean, and the rows."""
    columns = {name: f"#{place + 1}" for name, place in places.items()}
    keys, ends, mean = dict(columns), [list(columns.values()) for _ in range(2)], "0::double"
    bins: list[str] = []
    if real is not None:
        name = recipe.columns[real][""]
        kind = relation.types[places[name]].id
        tests = walk(test for test in recipe.tests if real in base_variables([test]))
        cuts = sorted({float(part.value) for part in tests if isinstance(part, Const)})
        if kind not in ("float", "double", "integer", "bigint") or len(cuts) > MOST_CUTS:
            raise NeedsRows
        bins = _bin_keys(keys.pop(name), real, cuts, "float" if kind == "float" else "double")
        ends = [[f"{f}({c})" if n == name else c for n, c in columns.items()] for f in ("min", "max")]
        mean = f"avg({columns[name]})"
    named = (f"{part} as c{k}" for k, part in enumerate([*ends[0], *ends[1], mean, "count(*)"]))
    grouped = relation.aggregate(", ".join(named), ", ".join([*keys.values(), *bins]))
    return grouped.order("all").to_arrow_table().combine_chunks()


def _digest(cells: Any, recipe: Recipe, table: ParquetTable, real: Variable | None) -> Digest:
    *columns, means, counts = (column.chunk(0) for column in cells.columns)
    names, apart = recipe.headers, evolve(recipe, may_shrink=False)
    low, high = (
        digested(apart, {name: name for name in names}, table, [dict(zip(names, end, strict=True))])
        for end in (columns[: len(names)], columns[len(names) :])
    )
    if (+low.tally).keys() - {"rows", "read"} or not np.array_equal(low.positions, high.positions):
        raise NeedsRows
    count = values.as_numpy(counts, np.int64, 0).astype(np.float64)
    low.tally["read"] = round(count.sum())
    if not low.parts:
        return low
    kept, first, last = low.positions.pop(), low.parts[0][0], high.parts[0][0]
    found, count = dict(first.columns), count[kept]
    if real is not None:
        mixed = count * (first[real] < last[real]) / count.sum()
        # A heavy bin holds some common value, which needs cells of its own.
        heaviest = mixed.sum() * heaviest_bin(real, first[real], mixed, KEPT_BITS)
        tests = [test for test in recipe.tests if first.has(test)]
        if (
            (mixed**2).sum() > TIES_ALLOWED
            or heaviest > 6 * COMMON
            or not all(
                np.array_equal(*pair)
                for pair in [(is_blank(real, first[real]), is_blank(real, last[real]))]
                + [(first[test], last[test]) for test in tests]
            )
        ):
            raise NeedsRows
        found[real] = np.clip(values.as_numpy(means, np.float64, np.nan)[kept], first[real], last[real])
    low.parts, low.tally["rows"] = [(Rows(found, count), count, count)], round(count.sum())
    return low


def counted(recipe: Recipe, table: ParquetTable, actual: Mapping[str, str]) -> Iterator[Digest]:
    """One digest for each stretch of rows. Raises `NeedsRows` or `SpecError` if the rows must be read."""
    others = [variable for variable in recipe.columns if not variable.type.finite]
    real = next(iter(others), None)
    if not recipe.shrinks or recipe.lookups or recipe.design.weight or not recipe.columns:
        raise NeedsRows
    if any(variable.type.kind != "real" for variable in others) or len(recipe.headers) < len(recipe.columns):
        raise NeedsRows
    places = {name: table.header.index(actual[name]) for name in recipe.headers}
    with connection(table.label, table.span) as engine:
        whole = engine.read_parquet(literal(table.file), hive_partitioning=False, file_row_number=True)
        ((length,),) = whole.count("*").fetchall()
        if length <= 10 * FEW_ROWS:
            raise NeedsRows
        for start in range(0, length, ROWS_AT_ONCE):
            some = whole.filter(f"#{len(table.header) + 1} between {start} and {start + ROWS_AT_ONCE - 1}")
            if len(cells := _cells(some, recipe, places, real)) > ROWS_AT_ONCE / 8:
                raise NeedsRows
            yield _digest(cells, recipe, table, real)
