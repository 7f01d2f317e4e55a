"""One sample's files and joins, read into one digest."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from shiftspec.language.diagnostics import SpecError, fault, listing
from shiftspec.language.expr import (
    base_variables,
    tests_in,
)
from shiftspec.language.printing import show
from shiftspec.language.spec import Design, Join, Spec
from shiftspec.law.cells import FEW_ROWS
from shiftspec.law.rows import Rows
from shiftspec.tables import values
from shiftspec.tables.binding import Binding
from shiftspec.tables.demands import expressions_of
from shiftspec.tables.digest import Digest, Lookup, Recipe, digested
from shiftspec.tables.formats import ParquetTable
from shiftspec.tables.levels import recoding
from shiftspec.tables.table import BATCH_VALUES, Table

Progress = Callable[[str], None]


def _digests(recipe: Recipe, tables: Sequence[Table], progress: Progress | None) -> Iterator[Digest]:
    for table in tables:
        actual = {
            name: table.require(name, recipe.design.span) for name in recipe.headers or table.header[:1]
        }
        if isinstance(table, ParquetTable) and (whole := _from_counts(recipe, table, actual, progress)):
            yield whole
            continue
        rows = max(BATCH_VALUES // max(2, len(actual)), *(len(lookup.keys) for lookup in recipe.lookups), 1)
        local = type(table).each_part is Table.each_part and progress is not None
        told = evolve(recipe, progress=partial(_tell, progress, table.label)) if local else recipe
        yield from table.each_part(
            list(dict.fromkeys(actual.values())), rows, partial(digested, told, actual), recipe.shrinks
        )


def _from_counts(
    recipe: Recipe, table: ParquetTable, actual: Mapping[str, str], progress: Progress | None
) -> Digest | None:
    from shiftspec.tables.counting import NeedsRows, counted

    whole = None
    try:
        for part in counted(recipe, table, actual):
            whole = _merged([whole, part]) if whole else part
            if whole.tally["rows"] > FEW_ROWS:
                whole.compress(recipe.tests)
            _tell(progress, table.label, whole.tally["read"])
    except (NeedsRows, SpecError):
        return None
    return whole if whole and whole.tally["rows"] > FEW_ROWS else None


def _tell(progress: Progress | None, label: str, rows: int) -> None:
    if progress:
        progress(f"reading {label}: {rows:,} rows")


def raw_columns(tables: Sequence[Table], names: Sequence[str], design: Design) -> dict[str, Any]:
    parts: dict[str, list[Any]] = {name: [pa.nulls(0, pa.large_string())] for name in names}
    for table in tables if names else ():
        actual = {name: table.require(name, design.span) for name in names}
        for batch in table.batches(list(dict.fromkeys(actual.values())), BATCH_VALUES):
            for name, header in actual.items():
                parts[name].append(values.simple(batch[header]).cast(pa.large_string()))
    return {name: pa.concat_arrays(arrays) for name, arrays in parts.items()}


def _merged(digests: Sequence[Digest]) -> Digest:
    """Parts read apart have numbered their levels apart."""
    whole = Digest(labels={variable: list(labels) for variable, labels in digests[0].labels.items()})
    for digest in digests:
        recode = {
            v: recoding(labels, whole.labels[v])
            for v, labels in digest.labels.items()
            if labels != whole.labels[v]
        }
        while digest.parts:
            rows, count, squares = digest.parts.pop(0)
            whole.parts.append(
                (
                    Rows(
                        {v: recode[v][c] if v in recode else c for v, c in rows.columns.items()}, rows.weight
                    ),
                    count,
                    squares,
                )
            )
        whole.clusters += digest.clusters
        whole.positions += [positions + whole.tally["read"] for positions in digest.positions]
        whole.tally += digest.tally
        whole.matched |= {
            label: found | whole.matched.get(label, False) for label, found in digest.matched.items()
        }
    return whole


def _lookup(binding: Binding, join: Join, tables: Sequence[Table]) -> Lookup:
    design = Design(binding.design.name, join.span, blanks=binding.design.blanks)
    mine = {
        v: parts
        for v, parts in binding.columns.items()
        if binding.holder(next(iter(parts.values()))) is tables[0]
    }
    others = [
        name
        for name in (*binding.design.cluster, binding.design.weight)
        if name and binding.holder(name) is tables[0]
    ]
    raw = raw_columns(tables, [*join.keys, *others], design)
    keys = values.keys([raw[key] for key in join.keys])
    if not len(keys):
        raise fault("empty-table", f"{tables[0].label} has no rows", join.span)
    first = values.as_numpy(pc.index_in(keys, keys, skip_nulls=True), np.int32, -1)
    if (repeated := first != np.arange(len(keys))).any():
        row = int(repeated.argmax())
        place = tables[0].place(row) if len(tables) == 1 else f"row {row + 1} of all the files"
        problem = (
            "the key is blank"
            if first[row] < 0
            else f"the key `{keys[row].as_py()}` is repeated from row {first[row] + 1}"
        )
        raise fault(
            "repeated-key",
            f"{tables[0].label}, column {listing(f'`{key}`' for key in join.keys)}, {place}: {problem}",
            join.span,
        )
    digest = _merged(
        list(_digests(Recipe(design, mine, measured=frozenset(mine), may_shrink=False), tables, None))
    )
    return Lookup(
        tables[0].label,
        join.keys,
        keys,
        digest.joined_up()[0],
        digest.labels,
        {name: raw[name] for name in others},
    )


def digest_of(spec: Spec, binding: Binding, progress: Progress | None, may_shrink: bool) -> Digest:
    lookups = [_lookup(binding, join, tables) for join, tables in binding.joined]
    own = {
        v: parts for v, parts in binding.columns.items() if not any(v in lookup.labels for lookup in lookups)
    }
    exprs = expressions_of(spec)
    tests = [test for test in tests_in(exprs) if test.name not in ("month", "week", "year")]
    recipe = Recipe(
        binding.design,
        own,
        list(spec.models.values()),
        tests,
        frozenset(base_variables(exprs)),
        lookups,
        may_shrink=may_shrink,
    )
    digests = list(_digests(recipe, binding.tables, progress))
    if not any(digest.parts for digest in digests):
        design = binding.design
        hint = "check the spelling of its levels" if design.filter is not None else ""
        raise fault(
            "empty-table",
            f"{binding.tables[0].label} has no "
            f"rows{f' where {show(design.filter)}' if design.filter else ''}",
            design.span,
            hint,
        )
    digest = _merged(digests)
    if recipe.shrinks and len(digests) > 1 and digest.tally["rows"] > FEW_ROWS:
        digest.compress(tests)
    for (join, _), lookup in zip(binding.joined, lookups, strict=True):
        if not digest.matched[lookup.label].any():
            raise fault(
                "no-match",
                f"no row of {lookup.label} matches {binding.tables[0].label} on {listing(join.keys)}",
                join.span,
            )
        if binding.design.filter is None:
            digest.tally[f"of {lookup.label} match no row, and are not used"] += int(
                (~digest.matched[lookup.label]).sum()
            )
    return digest
