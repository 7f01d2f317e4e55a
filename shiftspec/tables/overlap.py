"""`fitted on`: an evaluation may share no row and no cluster with the rows that shaped a model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shiftspec.language.diagnostics import Diagnostic
from shiftspec.law.rows import Array
from shiftspec.tables import values
from shiftspec.tables.binding import Binding
from shiftspec.tables.reading import Data
from shiftspec.tables.streaming import raw_columns
from shiftspec.tables.table import plain_name

IDENTIFYING = 0.99  # rows can be recognised by their values if nearly all of them differ


def _places(binding: Binding, positions: Array) -> set[tuple[object, int]]:
    files = tuple(
        table.path.resolve() if table.path else id(getattr(table, "frame", table)) for table in binding.tables
    )
    return {(files, place) for place in positions.tolist()}


def _fingerprints(binding: Binding, names: Sequence[str], positions: Array) -> Any:
    raw = raw_columns(binding.tables, names, binding.design)
    texts = [pc.fill_null(values.keys([raw[name]]), "") for name in names]
    return pc.binary_join_element_wise(*texts, pa.scalar("\x1f", pa.large_string())).take(positions)


def _shared_rows(fit: Binding, other: Binding, data: Data) -> int:
    mine, theirs = (data.positions[binding.design.name] for binding in (fit, other))
    if same := len(_places(fit, mine) & _places(other, theirs)):
        return same
    names = [
        name
        for name in fit.tables[0].header
        if name.strip() and plain_name(name) in map(plain_name, other.tables[0].header)
    ]
    if len(names) < 2:
        return 0
    own, others = _fingerprints(fit, names, mine), _fingerprints(other, names, theirs)
    repeats = len(own) - pc.count_distinct(own).as_py()
    matches = int(pc.sum(pc.is_in(others, own)).as_py())
    # Rows alike by chance would also be alike within the fitting sample.
    by_chance = 2 * repeats * len(others) / len(own)
    return (
        matches
        if repeats <= (1 - IDENTIFYING) * len(own)
        and matches > by_chance + 4 * np.sqrt(by_chance) + 3 * (len(names) < 4)
        else 0
    )


def leaks(bindings: Sequence[Binding], data: Data) -> Iterator[Diagnostic]:
    drawn = {binding.design.name: binding for binding in bindings if binding.tables}
    for model in data.spec.models.values():
        fit = drawn.get(model.fitted_on or "")
        for name, other in drawn.items() if fit else ():
            if fit is not None and other is not fit and model.outcome in other.observed:
                keys = [data.cluster_keys.get(sample) for sample in (fit.design.name, name)]
                clusters = (
                    int(pc.sum(pc.is_in(*keys)).as_py()) if all(found is not None for found in keys) else 0
                )
                if (
                    shared := f"{clusters:,} clusters"
                    if clusters
                    else f"{rows:,} rows"
                    if (rows := _shared_rows(fit, other, data))
                    else ""
                ):
                    hint = (
                        "if equal ids are different people, tell them apart, as in `cluster site, patient_id`"
                        if clusters
                        else "evaluate on rows that were held out"
                    )
                    yield Diagnostic(
                        "fitted-on",
                        f"`{name}` shares {shared} with `{fit.design.name}`, "
                        f"on which `{model.name}` was fitted",
                        other.design.span,
                        hint,
                    )
