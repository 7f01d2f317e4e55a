"""Every sample of a spec, read and brought to one set of levels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from attrs import frozen

from shiftspec.findings import SampleSummary
from shiftspec.language.diagnostics import Diagnostic, fault, listing
from shiftspec.language.expr import (
    BLANK,
    Expr,
    Variable,
    base_variables,
    equals,
)
from shiftspec.language.printing import show
from shiftspec.language.resolve import resolve
from shiftspec.language.spec import Spec
from shiftspec.law.rows import UNKNOWN, Array, Rows, is_blank
from shiftspec.law.sample import Sample
from shiftspec.plan import Observation
from shiftspec.tables import values
from shiftspec.tables.binding import Binding
from shiftspec.tables.demands import unknown_when_blank
from shiftspec.tables.digest import Digest
from shiftspec.tables.levels import found_in, recoding, unseen_levels
from shiftspec.tables.streaming import Progress, digest_of


@frozen(eq=False)
class Data:
    spec: Spec  # resolved again, now that levels are known
    samples: Mapping[str, Sample]
    observations: tuple[Observation, ...]
    summaries: tuple[SampleSummary, ...]
    diagnostics: tuple[Diagnostic, ...]
    cluster_keys: Mapping[str, Any]
    positions: Mapping[str, Array]  # each row's place in its files, if rows were kept apart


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
            column = recoding(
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


def read(
    spec: Spec, bindings: Sequence[Binding], progress: Progress | None = None, may_shrink: bool = True
) -> Data:
    _check_vectors(bindings)
    digests = {b.design.name: digest_of(spec, b, progress, may_shrink) for b in bindings if b.tables}
    found = found_in(spec, bindings, digests)
    final = resolve(spec.syntax, spec.folder, found)
    unknown, notes = unknown_when_blank(final), list(unseen_levels(final, found))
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
