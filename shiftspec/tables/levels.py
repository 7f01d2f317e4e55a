"""What only the rows can say of a spec's variables: their levels, periods and quantiles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from shiftspec.language.diagnostics import Diagnostic, suggestion
from shiftspec.language.expr import (
    BLANK,
    Op,
    base_variables,
    walk,
)
from shiftspec.language.printing import EPOCH, show
from shiftspec.language.scope import level_number
from shiftspec.language.spec import Spec
from shiftspec.law.rows import UNKNOWN, Array, is_blank, weighted_quantiles
from shiftspec.tables.binding import Binding
from shiftspec.tables.demands import expressions_of, unknown_when_blank
from shiftspec.tables.digest import Digest


def recoding(labels: Sequence[str], into: list[str], blank: int = UNKNOWN) -> Array:
    places = {label.casefold(): code for code, label in enumerate(into)} | {
        label: code for code, label in enumerate(into)
    }
    for label in labels:
        if label not in places and label.casefold() not in places:
            places[label.casefold()] = len(into)
            into.append(label)
    return np.array([*(places.get(label, places.get(label.casefold())) for label in labels), blank], np.int16)


def _periods(unit: str, days: Array) -> tuple[tuple[str, int | None], ...]:
    starts: dict[str, int | None] = {}
    for day in (EPOCH + timedelta(days=int(d)) for d in np.unique(days[~np.isnan(days)])):
        label = {"month": f"{day:%Y-%m}", "year": f"{day:%Y}", "week": f"{day:%G-W%V}"}[unit]
        starts.setdefault(label, (day - EPOCH).days)
    return (*starts.items(), *[(BLANK, None)] * bool(np.isnan(days).any()))


def found_in(
    spec: Spec, bindings: Sequence[Binding], digests: Mapping[str, Digest]
) -> dict[str, tuple[Any, ...]]:
    """What only the rows could say: levels, blanks, periods and quantiles."""
    unknown, tables = unknown_when_blank(spec), [digest.joined_up()[0] for digest in digests.values()]
    labels: dict[str, list[str]] = {}
    blank = set()
    for digest, rows in zip(digests.values(), tables, strict=True):
        for variable, names in digest.labels.items():
            model = spec.models.get(variable.name)
            if is_blank(variable, rows[variable]).any() and variable not in unknown and model is None:
                blank.add(variable.name)
            if variable.type.open:
                seen = np.flatnonzero(np.bincount(rows[variable] + 1)[1:])
                recoding(
                    [names[code] for code in seen],
                    labels.setdefault(model.outcome.name if model else variable.name, []),
                )
    for model in spec.models.values():
        for binding in bindings if model.outcome.type.open and model.output.type.vector else ():
            recoding(list(binding.columns.get(model.output, ())), labels.setdefault(model.outcome.name, []))
    found: dict[str, tuple[Any, ...]] = {
        name: tuple(sorted(names, key=lambda n: (level_number(n) is None, level_number(n) or 0, n)))
        for name, names in labels.items()
    }
    found |= {name: (*found.get(name, ()), BLANK) for name in blank}
    for real, column in (
        (v, c[:1000])
        for rows in tables
        for v, c in rows.columns.items()
        if v.type.kind == "real" and c.ndim == 1
    ):
        if len(known := column[~np.isnan(column)]) and abs(known.mean()) > 1e4 * known.std() > 0:
            found.setdefault(f"origin of {show(real)}", (float(known.mean()),))
    for part in walk(expressions_of(spec)):
        having = [rows for rows in tables if isinstance(part, Op) and part.args and rows.has(part.args[0])]
        if isinstance(part, Op) and having and part.name in ("month", "week", "year"):
            found[show(part)] = _periods(
                part.name, np.concatenate([np.unique(rows[part.args[0]]) for rows in having])
            )
        elif isinstance(part, Op) and having and part.name == "bins" and len(part.args) == 2:
            count, column = len(part.type.levels), having[0].numbers(part.args[0])
            edges = weighted_quantiles(column, having[0].weight, np.arange(1, count) / count)
            found[show(part)] = tuple(edges[edges > np.nanmin(column, initial=math.inf)].tolist())
    return found


def unseen_levels(spec: Spec, found: Mapping[str, tuple[Any, ...]]) -> Iterator[Diagnostic]:
    for variable in base_variables(spec.variables.values()):
        seen = [label for label in found.get(variable.name, ()) if label != BLANK]
        for label in (label for label in variable.type.known_levels if seen and label not in seen):
            yield Diagnostic(
                "unseen-level",
                f"no row has `{variable.name} = {label}`",
                variable.span,
                suggestion(label, seen),
                "warning",
            )
