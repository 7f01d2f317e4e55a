"""Every sample of a spec, read and brought to one set of levels."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve, frozen

from shiftspec.findings import SampleSummary
from shiftspec.language.diagnostics import Diagnostic, fault, listing, suggestion
from shiftspec.language.expr import (
    BLANK,
    Expr,
    Mean,
    Op,
    Variable,
    base_variables,
    equals,
    operands,
    terms,
    tests_in,
    walk,
)
from shiftspec.language.printing import EPOCH, show
from shiftspec.language.resolve import resolve
from shiftspec.language.scope import level_number
from shiftspec.language.spec import Design, Factor, Invariance, Join, MissingAtRandom, Spec
from shiftspec.law.cells import FEW_ROWS
from shiftspec.law.rows import UNKNOWN, Array, Rows, is_blank, weighted_quantiles
from shiftspec.law.sample import Sample
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Observation, variables_of
from shiftspec.tables import values
from shiftspec.tables.binding import Binding
from shiftspec.tables.digest import Digest, Lookup, Recipe, digested
from shiftspec.tables.table import BATCH_VALUES, Table

Progress = Callable[[str], None]


@frozen(eq=False)
class Data:
    spec: Spec  # resolved again, now that levels are known
    samples: Mapping[str, Sample]
    observations: tuple[Observation, ...]
    summaries: tuple[SampleSummary, ...]
    diagnostics: tuple[Diagnostic, ...]
    cluster_keys: Mapping[str, Any]
    positions: Mapping[str, Array]  # each row's place in its files, if rows were kept apart


def expressions_of(spec: Spec) -> list[Expr]:
    """Everything that is ever computed from a row."""
    found: list[Expr] = [
        e
        for assumption in spec.assumptions
        for e in variables_of(assumption)
        if not isinstance(e, Variable) or e.definition
    ]
    for claim in spec.claims:
        found += [
            *claim.where,
            *claim.by,
            *(
                claim.subject.variables
                if isinstance(claim.subject, Factor)
                else [expanded(claim.subject, spec.models)]
            ),
        ]
    found += [
        expanded(m.adaptation.quantity, spec.models)
        for m in spec.models.values()
        if m.adaptation and m.adaptation.quantity
    ]
    for domain in spec.domains:
        found += [
            *(expanded(fact.quantity, spec.models) for fact in domain.facts),
            *(line.condition for line in domain.supports),
        ]
        found += [] if domain.split is None else [domain.split]
    return [
        *found,
        *(v for v in spec.variables.values() if v.definition),
        *(m.decision() for m in spec.models.values() if m.threshold is not None),
    ]


def tests_of(spec: Spec) -> list[Op]:
    return tests_in(expressions_of(spec))


def unknown_when_blank(spec: Spec) -> set[Variable]:
    """Outcomes, and whatever a claim measures that no assumption conditions on.

    Elsewhere blank is one more value.
    """
    measured = [
        term.of
        for claim in spec.claims
        if not isinstance(claim.subject, Factor)
        for term in terms(claim.subject)
        if isinstance(term, Mean)
    ]
    parts = walk(
        measured, lambda part: () if isinstance(part, Op) and part.name == "missing" else operands(part)
    )
    covariates = base_variables(
        [
            *(e for a in spec.assumptions if isinstance(a.body, Invariance) for e in a.body.factor.given),
            *(v for model in spec.models.values() for v in (model.output, *(model.output.inputs or ()))),
        ]
    )
    explained = [a.body.variable for a in spec.assumptions if isinstance(a.body, MissingAtRandom)]
    return {
        *base_variables([*explained, *(model.outcome for model in spec.models.values())]),
        *(
            part
            for part in parts
            if isinstance(part, Variable) and not part.definition and part not in covariates
        ),
    }


def _digests(recipe: Recipe, tables: Sequence[Table], progress: Progress | None) -> Iterator[Digest]:
    for table in tables:
        actual = {
            name: table.require(name, recipe.design.span) for name in recipe.headers or table.header[:1]
        }
        rows = max(BATCH_VALUES // max(2, len(actual)), *(len(lookup.keys) for lookup in recipe.lookups), 1)
        local = type(table).each_part is Table.each_part and progress is not None
        told = evolve(recipe, progress=partial(_tell, progress, table.label)) if local else recipe
        yield from table.each_part(
            list(dict.fromkeys(actual.values())), rows, partial(digested, told, actual), recipe.shrinks
        )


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
            v: _recoding(labels, whole.labels[v])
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


def _recoding(labels: Sequence[str], into: list[str], blank: int = UNKNOWN) -> Array:
    places = {label.casefold(): code for code, label in enumerate(into)} | {
        label: code for code, label in enumerate(into)
    }
    for label in labels:
        if label not in places and label.casefold() not in places:
            places[label.casefold()] = len(into)
            into.append(label)
    return np.array([*(places.get(label, places.get(label.casefold())) for label in labels), blank], np.int16)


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


def _digest_of(spec: Spec, binding: Binding, progress: Progress | None, may_shrink: bool) -> Digest:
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


def _periods(unit: str, days: Array) -> tuple[tuple[str, int | None], ...]:
    starts: dict[str, int | None] = {}
    for day in (EPOCH + timedelta(days=int(d)) for d in np.unique(days[~np.isnan(days)])):
        label = {"month": f"{day:%Y-%m}", "year": f"{day:%Y}", "week": f"{day:%G-W%V}"}[unit]
        starts.setdefault(label, (day - EPOCH).days)
    return (*starts.items(), *[(BLANK, None)] * bool(np.isnan(days).any()))


def _found(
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
                _recoding(
                    [names[code] for code in seen],
                    labels.setdefault(model.outcome.name if model else variable.name, []),
                )
    for model in spec.models.values():
        for binding in bindings if model.outcome.type.open and model.output.type.vector else ():
            _recoding(list(binding.columns.get(model.output, ())), labels.setdefault(model.outcome.name, []))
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


def _sample(spec: Spec, binding: Binding, digest: Digest) -> tuple[Sample, Any]:
    rows, count, squares = digest.joined_up()
    domain = next(d for d in spec.domains if d.name == binding.domain.name)
    design = next(d for d in domain.samples if d.name == binding.design.name)
    final = {
        v: v
        for v in (
            *base_variables(e for e in (domain.split, design.filter) if e is not None),
            *spec.variables.values(),
        )
    }
    columns: dict[Expr, Array] = {}
    for old in digest.labels:
        variable, column, levels = final[old], rows[old], final[old].type.levels
        if variable.type.finite:
            column = _recoding(
                digest.labels[old], list(levels), levels.index(BLANK) if BLANK in levels else UNKNOWN
            )[column]
        elif levels:
            places = {label.casefold(): place for place, label in enumerate(binding.columns[old])}
            for label in (label for label in levels if label.casefold() not in places):
                raise fault(
                    "missing-column",
                    f"{binding.tables[0].label} has no column of `{variable.name}` for the class `{label}`",
                    variable.span,
                )
            column = column[:, [places[label.casefold()] for label in levels]]
        columns[variable] = column
    total = float(rows.weight.sum())
    if total <= 0:
        raise fault(
            "bad-value",
            f"{binding.tables[0].label}, column `{design.weight}`: every weight is 0",
            design.span,
        )
    scale = float(count.sum()) / total
    weight, squares = (rows.weight, squares) if scale == 1 else (rows.weight * scale, squares * scale**2)
    encoded = pa.concat_arrays(digest.clusters).dictionary_encode() if digest.clusters else None
    cluster = None if encoded is None else values.as_numpy(encoded.indices, np.int32, 0)
    return Sample(design.name, Rows(columns, weight), count, squares, cluster), encoded and encoded.dictionary


def _outcome_counts(spec: Spec, sample: Sample) -> Iterator[tuple[str, int]]:
    for outcome in dict.fromkeys(model.outcome for model in spec.models.values()):
        if outcome.type.finite and outcome in sample.rows.columns:
            counts = np.bincount(sample.rows[outcome] + 1, sample.count)[1:]
            yield from ((show(equals(outcome, code)), round(count)) for code, count in enumerate(counts))


def _check_vectors(bindings: Sequence[Binding]) -> None:
    seen: dict[Variable, tuple[Binding, set[str]]] = {}
    for binding in bindings:
        for variable, parts in binding.columns.items():
            first, names = seen.setdefault(variable, (binding, {name.casefold() for name in parts}))
            if differing := names ^ {name.casefold() for name in parts}:
                raise fault(
                    "missing-column",
                    f"the columns of `{variable.name}` differ between {first.tables[0].label} and "
                    f"{binding.tables[0].label}: {listing(sorted(differing))}",
                    variable.span,
                )


def _unseen_levels(spec: Spec, found: Mapping[str, tuple[Any, ...]]) -> Iterator[Diagnostic]:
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


def read(
    spec: Spec, bindings: Sequence[Binding], progress: Progress | None = None, may_shrink: bool = True
) -> Data:
    _check_vectors(bindings)
    digests = {b.design.name: _digest_of(spec, b, progress, may_shrink) for b in bindings if b.tables}
    found = _found(spec, bindings, digests)
    final = resolve(spec.syntax, spec.folder, found)
    unknown, notes = unknown_when_blank(final), list(_unseen_levels(final, found))
    samples, cluster_keys, positions, observations, summaries = {}, {}, {}, [], []
    for binding in bindings:
        name = binding.design.name
        observed, selected = (
            tuple(final.variables[v.name] for v in listed)
            for listed in (binding.observed, binding.design.selected_on)
        )
        blanks: dict[Variable, int] = {}
        if name in digests:
            tally = digests[name].tally
            del tally["read"]
            positions[name] = np.concatenate([np.arange(0), *digests[name].positions])
            sample, cluster_keys[name] = _sample(final, binding, digests.pop(name))
            samples[name] = sample
            blanks = {
                v: count
                for v in observed
                if v in sample.rows.columns
                and (count := round(sample.count[is_blank(v, sample.rows[v])].sum()))
            }
            observed = tuple(v for v in observed if v not in unknown or blanks.get(v, 0) < sample.size)
            clusters = None if sample.cluster is None else len(cluster_keys[name])
            summaries.append(
                SampleSummary(
                    name,
                    tally.pop("rows"),
                    tuple(
                        str(t.path)
                        for t in (*binding.tables, *(t for _, ts in binding.joined for t in ts))
                        if t.path
                    ),
                    clusters,
                    {v.name: count for v, count in blanks.items()},
                    dict(_outcome_counts(final, sample)),
                )
            )
            notes += [
                Diagnostic("rows-unused", f"{count:,} rows {what}", binding.design.span, severity="warning")
                for what, count in tally.items()
                if count
            ]
            for variable in (v for v in selected if v in blanks and v in unknown):
                raise fault(
                    "bad-value",
                    f"`{name}` is selected on `{variable.name}`, which is blank in {blanks[variable]:,} rows",
                    binding.design.span,
                )
        if observed:
            observations.append(
                Observation(
                    name,
                    binding.domain.role,
                    observed,
                    selected,
                    tuple(v for v in observed if v in blanks and v in unknown),
                )
            )
    return Data(final, samples, tuple(observations), tuple(summaries), tuple(notes), cluster_keys, positions)
